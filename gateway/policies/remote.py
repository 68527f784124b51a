"""Asks a policy's `url`, in the form of OPA's data API."""

import asyncio
from typing import Any, Literal, Self

import aiohttp
from pydantic import BaseModel, ValidationError, model_validator
from pydantic_core import to_json

from a2a_wire.types import Part
from foundation.egress import EgressDenied
from foundation.outbound import HttpClient
from gateway.policies.settings import PolicySettings

_SPARE_BYTES = 1024 * 1024
"""An answer may be this much larger than twice the question."""


class NoRuling(Exception):
    """The policy gave no usable answer. The text says why, and quotes nothing."""


class Ruling(BaseModel):
    action: Literal["allow", "deny", "hold", "rewrite"]
    reason: str = ""
    parts: list[Part] | None = None

    @model_validator(mode="after")
    def _has_parts_to_rewrite(self) -> Self:
        if self.action == "rewrite" and not self.parts:
            raise ValueError("a rewrite needs parts")
        return self


class _RulingReply(BaseModel):
    result: Ruling


async def ask(http: HttpClient, policy: PolicySettings, question: dict[str, Any]) -> Ruling:
    assert policy.url is not None
    body, reply, headers = to_json({"input": question}), bytearray(), {"Content-Type": "application/json"}
    try:
        async with (
            asyncio.timeout(policy.timeout_seconds),
            await http.request("POST", policy.url, headers=headers, body=body) as response,
        ):
            if response.status != 200:
                raise NoRuling(f"Its URL answered {response.status}.")
            async for block in response.content.iter_any():
                reply += block
                if len(reply) > 2 * len(body) + _SPARE_BYTES:
                    raise NoRuling("Its answer is too large.")
        return _RulingReply.model_validate_json(reply).result
    except EgressDenied:
        raise NoRuling("The egress guard refuses its URL.") from None
    except TimeoutError:
        raise NoRuling(f"Its URL did not answer within {policy.timeout_seconds:g} seconds.") from None
    except (aiohttp.ClientError, OSError):
        raise NoRuling("Its URL cannot be reached.") from None
    except ValidationError:
        raise NoRuling("Its answer has no `result` with a valid `action` and, for a rewrite, `parts`.") from None
