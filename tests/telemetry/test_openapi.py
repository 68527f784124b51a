"""The OpenAPI document, held against a validator and against what the server really answers."""

import jsonschema
import pytest
from openapi_spec_validator import OpenAPIV31SpecValidator


@pytest.fixture(scope="module")
def document(server):
    return server.api("GET", "/openapi.json", key="")


def check(value, schema, document):
    jsonschema.validate(value, {**schema, "components": document["components"]}, jsonschema.Draft202012Validator)


def test_a_validator_accepts_it(document, server):
    OpenAPIV31SpecValidator(document).validate()
    assert document["servers"] == [{"url": server.url}]


def test_real_answers_fit_their_schemas(document, server, sdk_agent):
    name = server.register(sdk_agent)
    values = {"name": name, "task_id": server.send(name, "hello")["id"]}
    fitted = set()
    for path, operations in document["paths"].items():
        content = operations.get("get", {}).get("responses", {}).get("200", {}).get("content", {})
        if schema := content.get("application/json", {}).get("schema"):
            answer = server.request("GET", path.format(**values))
            if answer.is_success:
                fitted.add(path.removeprefix("/api/v1"))
            else:
                schema = document["components"]["responses"]["Problem"]["content"][answer.headers["content-type"]]
                schema = schema["schema"]
            check(answer.json(), schema, document)
    assert {"/agents", "/agents/{name}", "/tasks", "/tasks/{task_id}/export", "/keys", "/audit"} <= fitted


def test_a_body_is_described_as_the_server_reads_it(document, server):
    operation = document["paths"]["/api/v1/keys"]["post"]
    asked, given = (
        each["content"]["application/json"]["schema"]
        for each in (operation["requestBody"], operation["responses"]["201"])
    )
    good, bad = {"caller": "described", "role": "approver"}, {"caller": "described", "role": "king"}

    check(good, asked, document)
    check(server.api("POST", "/keys", good), given, document)
    with pytest.raises(jsonschema.ValidationError):
        check(bad, asked, document)
    assert server.request("POST", "/api/v1/keys", json=bad).status_code == 400
    assert operation["security"] == [{"key": ["admin"]}]


def test_query_parameters_are_named_as_they_are_sent(document):
    parameters = document["paths"]["/api/v1/tasks"]["get"]["parameters"]
    assert {"contextId", "limit", "state"} <= {each["name"] for each in parameters if each["in"] == "query"}
