"""Reads what a chat endpoint answers: a stream's chunks, a whole completion or an error. No I/O."""

from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from a2a_wire.documents import quote
from a2a_wire.errors import Unreadable


class _Said(BaseModel):
    content: str | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    delta: _Said | None = None
    message: _Said | None = None
    finish_reason: str | None = None


class _TokenCounts(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None


class _CompletionBody(BaseModel):
    choices: list[_Choice] | None = None
    usage: _TokenCounts | None = None
    error: Any = None


class ChatChunk(NamedTuple):
    text: str = ""
    refusal: str = ""
    finish_reason: str | None = None
    tokens: int | None = None
    """The request's total, prompt included."""
    error: str | None = None


def read_chunk(data: bytes) -> ChatChunk:
    """Raises `Unreadable`."""
    try:
        body = _CompletionBody.model_validate_json(data)
    except ValidationError:
        raise Unreadable(f"The chat endpoint sent something that is not a completion: {quote(data)}") from None
    if body.error:
        said = body.error.get("message") if isinstance(body.error, dict) else body.error
        return ChatChunk(error=said if isinstance(said, str) else quote(body.error))
    choice, usage = body.choices[0] if body.choices else _Choice(), body.usage
    said = choice.delta or choice.message or _Said()
    tokens = usage and (usage.total_tokens or (usage.prompt_tokens or 0) + (usage.completion_tokens or 0))
    finish_reason = choice.finish_reason or ("stop" if choice.message and not choice.delta else None)
    return ChatChunk(said.content or "", said.refusal or "", finish_reason, tokens or None)
