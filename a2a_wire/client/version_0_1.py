"""Recognises an agent that speaks A2A 0.1 though its card says otherwise, so that it can be refused by name."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Final, TypeAlias

import aiohttp
from pydantic_core import from_json, to_json

from a2a_wire.client.responses import BROKEN, read_short
from a2a_wire.error_forms import FORMS
from a2a_wire.errors import InvalidRequest, MethodNotFound

Post: TypeAlias = Callable[..., Awaitable[aiohttp.ClientResponse]]
"""Posts `headers` and `body` to the agent's endpoint."""

SPEAKS_0_1: Final = (
    "The agent speaks A2A 0.1 (tasks/send), which is not supported, whatever its card says. Upgrade it to 0.3 or 1.0."
)
_REPLY_BYTES: Final = 1 << 16
_UNKNOWN_METHOD: Final = FORMS[MethodNotFound].code


def is_0_1_message(document: Any) -> bool:
    """Whether an error's body is a bare message from before 0.2. python-a2a answers any later call with one."""
    match document:
        case {"jsonrpc": _} | {"messageId": _}:
            return False
        case {"role": str(), "parts": [{"type": str()}, *_]} | {"role": str(), "content": {"type": "error"}}:
            return True
    return False


async def knows_only_0_1(post: Post, seconds: float) -> bool:
    """Whether the agent knows `tasks/send` and not `message/send`. Neither is given a message, so no work starts."""
    try:
        async with asyncio.timeout(seconds):
            older = await _error_code(post, "tasks/send")
            # A server that gives every call the same error has said nothing about either method.
            return older != _UNKNOWN_METHOD and await _error_code(post, "message/send") in (
                {_UNKNOWN_METHOD, FORMS[InvalidRequest].code} - {older}
            )
    except BROKEN:
        return False


async def _error_code(post: Post, method: str) -> int | None:
    request = to_json({"jsonrpc": "2.0", "id": 1, "method": method, "params": {}})
    async with await post(headers={"content-type": "application/json"}, body=request) as response:
        body = await read_short(response, _REPLY_BYTES)
    try:
        return int(from_json(body)["error"]["code"])
    except (ValueError, TypeError, KeyError, OverflowError):
        return None
