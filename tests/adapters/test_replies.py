"""How a caller's message is read as a tool's arguments, or as the answer to an MCP server's form."""

import pytest
from mcp import types

from a2a_wire.errors import InvalidParams
from a2a_wire.types import Message, Part, Role
from adapters.servers.mapping import choose, reply


def answering(fields, *parts):
    message = Message(message_id="1", role=Role.USER, parts=[Part(**part) for part in parts])
    schema = {"type": "object", "properties": fields}
    return reply(message, types.ElicitRequestFormParams(message="Well?", requested_schema=schema))


@pytest.mark.parametrize(
    ("parts", "action"),
    [
        ([{"text": " Yes"}], "accept"),
        ([{"text": "{}"}], "accept"),
        ([{"data": {}}], "accept"),
        ([{"text": "no"}], "decline"),
        ([{"text": "no"}, {"data": {}}], "decline"),
    ],
)
def test_only_a_plain_yes_confirms(parts, action):
    assert answering({}, *parts).action == action


def test_other_words_confirm_nothing_even_beside_an_empty_object():
    with pytest.raises(InvalidParams, match="yes or no"):
        answering({}, {"text": "not that one"}, {"data": {}})


@pytest.mark.parametrize("part", [{"data": {"coats": 2}}, {"data": {"coats": 2.0}}, {"text": "2"}])
def test_a_whole_number_is_an_integer_however_it_came(part):
    assert repr(answering({"coats": {"type": "integer"}}, part).content) == "{'coats': 2}"


@pytest.mark.parametrize("value", [2.5, True, "2"])
def test_nothing_else_is_an_integer(value):
    with pytest.raises(InvalidParams, match="coats must be of type integer"):
        answering({"coats": {"type": "integer"}}, {"data": {"coats": value}})


def test_a_tool_gets_integers_where_it_asks_for_them_and_nowhere_else():
    fields = {"rows": {"type": "array", "items": {"type": "integer"}}, "scale": {"type": "number"}}
    tools = {"plot": types.Tool(name="plot", input_schema={"type": "object", "properties": fields})}
    call = {"tool": "plot", "arguments": {"rows": [1.0, 1.5], "scale": 2.0, "other": 3.0}}
    choice = choose(Message(message_id="1", role=Role.USER, parts=[Part(data=call)]), tools, None)
    assert repr(choice.arguments) == "{'rows': [1, 1.5], 'scale': 2.0, 'other': 3.0}"
