"""However many wrong values a request holds, validating it makes only a few errors."""

import importlib
import pkgutil

import pytest
from pydantic import ValidationError

from a2a_wire.operations import REQUESTS
from a2a_wire.server.validation import MAX_PARTS
from foundation.api import Streamable
from foundation.validation import MAX_ERRORS, BoundedModel
from tests.support.cards import v1_card
from tests.support.server import Server, user_message

MANY = 300
UNUSED_ADDRESS = {
    "supportedInterfaces": [{"url": "http://127.0.0.1:1", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}]
}
JUNK = [
    [None] * MANY,
    {f"k{n}": None for n in range(MANY)},
    [{f"k{n}": [None] * 3 for n in range(MANY)}] * 30,
    {f"k{n}": [None] * MANY for n in range(3)},
    [{"k": [None] * MANY}],
]


def subclasses(model):
    for subclass in model.__subclasses__():
        yield subclass
        yield from subclasses(subclass)


def input_models():
    for package in ("foundation.access", "registry", "gateway", "adapters"):
        for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            importlib.import_module(module.name)
    return {*subclasses(BoundedModel), *REQUESTS.values()} - {*subclasses(Streamable)}  # Those are only written.


def count_errors(model, given):
    try:
        model.model_validate(given)
    except ValidationError as error:
        return error.error_count()
    except Exception as error:  # ARD's requests raise a Problem, made from the errors of the models within them.
        if not hasattr(error, "detail"):
            raise
    return 0


def test_no_field_of_any_input_model_makes_an_error_for_each_wrong_item():
    counts = {
        (model.__name__, name): max(count_errors(model, {name: junk} if name else junk) for junk in JUNK)
        for model in input_models()
        for name in ("", *model.model_fields)
    }
    assert counts["SearchQuery", "filter"] > 0
    assert counts["NewKey", ""] >= MAX_ERRORS
    assert {place: count for place, count in counts.items() if count > 5 * MAX_ERRORS} == {}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("validation")) as server:
        yield server


def test_a_large_search_is_refused_unread_without_a_key_and_by_its_first_fault_with_one(gateway):
    body = {"query": {"text": "x", "filter": {"a": [0] * 20_000}}}
    assert gateway.request("POST", "/ard/search", key="", json=body).status_code == 413
    refusal = gateway.request("POST", "/ard/search", json=body).json()
    assert refusal["detail"] == "query.filter.a.0: Input should be a valid string"


def test_a_message_with_too_many_parts_is_refused(gateway):
    gateway.api("POST", "/agents", {"name": "parts", "card": v1_card() | UNUSED_ADDRESS})
    message = user_message("", parts=[{"text": ""}] * (MAX_PARTS + 1))
    assert "at most 10,000 parts" in gateway.rpc("parts", "SendMessage", {"message": message})["error"]["message"]


def test_mcp_takes_many_values_in_a_tools_arguments_and_nowhere_else(gateway):
    def post(params):
        body = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": opening | params}
        return gateway.request("POST", "/mcp", json=body, headers={"accept": "application/json, text/event-stream"})

    client = {"name": "host", "version": "1"}
    opening = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    assert post({"clientInfo": client | {"icons": [0] * 10_000}}).status_code == 413
    assert post({"arguments": {"data": [0] * 10_000}}).status_code == 200
