"""The OpenAPI document, made from the endpoints' own signatures and models."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from http import HTTPStatus
from importlib.metadata import version
from typing import Any, TypeAlias, get_type_hints

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue, models_json_schema
from starlette.responses import Response

from foundation.api import CALLERS, PUBLIC, Endpoint

Schemas: TypeAlias = Mapping[tuple[Any, JsonSchemaMode], JsonSchemaValue]
"""By model, and by whether it is read or written."""

_DESCRIPTION = (
    "The routes that manage a gateway and find its agents. "
    "An agent itself is called over A2A at /agents/{name}/, as its card describes, or over MCP at /mcp."
)

_PUBLISHED_NAMES = {
    "AgentChange": "AgentOptions",
    "CallerRole": "Role",
    "ConformanceRunRequest": "TrialRequest",
    "ConformanceRunView": "TrialView",
    "KeyList": "foundation__access__endpoints__KeyList",
    "KeyView": "foundation__access__endpoints__KeyView",
    "PersonsAnswer": "Answer",
    "SigningKeyList": "registry__signing__KeyList",
    "SigningKeyView": "registry__signing__KeyView",
    "SpecViolation": "Departure",
}
"""The schemas whose names differ from their classes'. Generated clients depend on these, so they never change."""


class _PublishedSchemas(GenerateJsonSchema):
    def normalize_name(self, name: str) -> str:
        return super().normalize_name(_PUBLISHED_NAMES.get(name, name))


class ProblemDetails(BaseModel):
    """RFC 9457. `detail` says what happened and what to do next."""

    type: str
    title: str
    status: int
    detail: str


def openapi_endpoint(endpoints: Sequence[Endpoint], base_url: str) -> Endpoint:
    @cache
    def document() -> dict[str, Any]:
        return _describe([*endpoints, own], base_url)

    async def show() -> dict[str, Any]:
        """Gives the OpenAPI document of these routes."""
        return document()

    own = Endpoint("GET", "/api/v1/openapi.json", show, PUBLIC)
    return own


def _describe(endpoints: Sequence[Endpoint], base_url: str) -> dict[str, Any]:
    models: list[tuple[type[BaseModel], JsonSchemaMode]] = [(ProblemDetails, "serialization")]
    models += [(model, "validation") for each in endpoints for model in (each.body, each.query) if model]
    models += [(each.response, "serialization") for each in endpoints if each.response]
    references, found = models_json_schema(
        list(dict.fromkeys(models)), ref_template="#/components/schemas/{model}", schema_generator=_PublishedSchemas
    )
    definitions = found["$defs"]
    for name in definitions.keys() & _PUBLISHED_NAMES.values():
        definitions[name]["title"] = name.rpartition("__")[2]
    schemas = {key: definitions[reference["$ref"].rpartition("/")[2]] for key, reference in references.items()}

    paths: dict[str, dict[str, Any]] = defaultdict(dict)
    for endpoint in endpoints:
        paths[endpoint.path][endpoint.method.lower()] = _operation(endpoint, references, schemas)
    problem = {"application/problem+json": {"schema": references[ProblemDetails, "serialization"]}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Waybill", "version": version("a2a-waybill"), "description": _DESCRIPTION},
        "servers": [{"url": base_url}],
        "paths": paths,
        "components": {
            "schemas": definitions,
            "responses": {"Problem": {"description": "A refusal or a failure.", "content": problem}},
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer", "description": "A key or a token."}},
        },
    }


def _operation(endpoint: Endpoint, references: Schemas, schemas: Schemas) -> dict[str, Any]:
    path = endpoint.path.removeprefix("/api/v1")
    operation: dict[str, Any] = {
        "operationId": "_".join([endpoint.method.lower(), *re.findall(r"[a-z]+", path.replace("{", "by_"))]),
        "summary": endpoint.summary,
        "security": _security(endpoint),
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in re.findall(r"\{(\w+)\}", path)
        ],
        "responses": {
            str(endpoint.status): {"description": HTTPStatus(endpoint.status).phrase, **_answer(endpoint, references)},
            "default": {"$ref": "#/components/responses/Problem"},
        },
    }
    if endpoint.query:
        query = schemas[endpoint.query, "validation"]
        operation["parameters"] += [
            {"name": name, "in": "query", "required": name in query.get("required", ()), "schema": schema}
            for name, schema in query["properties"].items()
        ]
    if endpoint.body:
        operation["requestBody"] = {
            "required": "required" in schemas[endpoint.body, "validation"],
            "content": {"application/json": {"schema": references[endpoint.body, "validation"]}},
        }
    return operation


def _security(endpoint: Endpoint) -> list[dict[str, list[str]]]:
    """Any one entry of the list is enough, and an empty one stands for no credential."""
    if endpoint.roles is PUBLIC:
        return [{}, {"key": []}]
    return [{"key": []}] if endpoint.roles == CALLERS else [{"key": [role]} for role in sorted(endpoint.roles)]


def _answer(endpoint: Endpoint, references: Schemas) -> dict[str, Any]:
    if endpoint.status == HTTPStatus.NO_CONTENT:
        return {}
    if endpoint.response:
        return {"content": {"application/json": {"schema": references[endpoint.response, "serialization"]}}}
    is_raw = get_type_hints(endpoint.handler)["return"] is Response
    return {"content": {"*/*" if is_raw else "application/json": {}}}
