"""Reads a chat completion request into turns of A2A parts. Fields that tune a model are ignored. No I/O."""

import base64
from dataclasses import dataclass
from typing import Annotated, Any, Final, Literal, NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit

from pydantic import BeforeValidator, Field, ValidationError

from a2a_wire.documents import quote, standard_base64
from a2a_wire.errors import InvalidParams
from a2a_wire.server.validation import MAX_PARTS
from a2a_wire.types import Part
from adapters.parts import type_by_name
from foundation.api import Problem
from foundation.validation import BoundedModel
from gateway.rules.file_urls import is_upload, upload_url

_AUDIO_TYPES: Final = {"mp3": "audio/mpeg"}


class _ImageUrl(BoundedModel):
    url: str


class _Audio(BoundedModel):
    data: str
    format: str


class _Attachment(BoundedModel):
    file_data: str | None = None
    file_id: str | None = None
    filename: str | None = None


class _Block(BoundedModel):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: _ImageUrl | str | None = None
    input_audio: _Audio | None = None
    file: _Attachment | None = None


def _as_blocks(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else [] if content is None else content


class _ChatMessage(BoundedModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[list[_Block], BeforeValidator(_as_blocks)] = Field(default_factory=list)


class _StreamOptions(BoundedModel):
    include_usage: bool | None = None


class _ChatBody(BoundedModel):
    model: str
    messages: Annotated[list[_ChatMessage], Field(max_length=MAX_PARTS)]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    n: int | None = None
    user: str | None = None
    safety_identifier: str | None = None


class ChatTurn(NamedTuple):
    role: str
    parts: list[Part]


@dataclass(frozen=True)
class ChatRequest:
    model: str
    earlier: list[ChatTurn]
    """Up to the last reply, without system prompts and empty messages."""
    latest: list[ChatTurn]
    """The user's messages since then. There is at least one."""
    system: str
    user: str
    """Whom the client says that it speaks for. It keeps their conversations apart, and grants nothing."""
    stream: bool
    include_usage: bool


def read_chat_request(document: Any, base_url: str) -> ChatRequest:
    """Raises `InvalidParams`."""
    try:
        body = _ChatBody.model_validate(document)
    except ValidationError as error:
        raise InvalidParams(f"{Problem.invalid(error).detail}.") from None
    if body.n not in (None, 1):
        raise InvalidParams("n must be 1: a request is one task. Send a request for each answer.")
    if sum(len(message.content) for message in body.messages) > MAX_PARTS:
        raise InvalidParams(f"The messages may hold at most {MAX_PARTS:,} parts in all.")
    said = [
        ChatTurn(message.role, _parts(message.content, f"messages.{number}.content", base_url))
        for number, message in enumerate(body.messages)
    ]
    prompts = [turn for turn in said if turn.role in ("system", "developer")]
    spoken = [turn for turn in said if turn.role not in ("system", "developer")]
    # A client may add an empty message for the reply that is to come, or keep one for a reply that failed.
    turns = [turn for turn in spoken if turn.parts or turn.role == "user"]
    if not turns or turns[-1].role != "user" or not turns[-1].parts:
        raise InvalidParams("The last of the messages must be the user's, and hold some text or a file.")
    turns = [turn for turn in turns if turn.parts]
    replied = max((number + 1 for number, turn in enumerate(turns) if turn.role != "user"), default=0)
    return ChatRequest(
        model=body.model,
        earlier=turns[:replied],
        latest=turns[replied:],
        system="\n\n".join(part.text for turn in prompts for part in turn.parts if part.text),
        user=body.safety_identifier or body.user or "",
        stream=bool(body.stream),
        include_usage=bool(body.stream_options and body.stream_options.include_usage),
    )


def _parts(blocks: list[_Block], path: str, base_url: str) -> list[Part]:
    parts = [_part(block, f"{path}.{number}", base_url) for number, block in enumerate(blocks)]
    return [part for part in parts if part.text is None or part.text.strip()]


def _part(block: _Block, path: str, base_url: str) -> Part:
    match block:
        case _Block(type="text", text=str(text)) | _Block(type="refusal", refusal=str(text)):
            return Part(text=text)
        case _Block(type="image_url", image_url=str(url) | _ImageUrl(url=url)):
            picture = _file_at(url.strip(), "", path)
            is_unmarked = picture.url and not picture.media_type.startswith("image/")
            return picture.replace(media_type="image/*") if is_unmarked else picture
        case _Block(type="input_audio", input_audio=_Audio(data=data, format=kind)):
            return Part(raw=_base64(data, path), media_type=_AUDIO_TYPES.get(kind, f"audio/{kind}"))
        case _Block(type="file", file=_Attachment(file_data=str(data), filename=name)) if ":" in data[:8]:
            return _file_at(data.strip(), name or "", path)
        case _Block(type="file", file=_Attachment(file_data=str(data), filename=name)):
            return Part(raw=_base64(data, path), filename=name or "", media_type=type_by_name(name or ""))
        case _Block(type="file", file=_Attachment(file_id=str(file_id), filename=name)):
            if not is_upload(file_id):
                raise InvalidParams(f"{path}: a file_id is the `id` that POST /api/v1/files gives.")
            return Part(url=upload_url(base_url, file_id), filename=name or "", media_type=type_by_name(name or ""))
    raise InvalidParams(
        f"{path} has the type {quote(block.type)} and nothing that can be read. "
        "A part is `text`, `image_url`, `input_audio` or `file`, and has a field of the same name."
    )


def _file_at(url: str, name: str, path: str) -> Part:
    """A web address is passed on for the agent to fetch."""
    if url[:8].lower().startswith(("http://", "https://")):
        try:
            return Part(url=url, filename=name, media_type=type_by_name(name or urlsplit(url).path))
        except ValueError:
            raise InvalidParams(f"{path} holds a URL that cannot be read.") from None
    head, comma, data = url.partition(",")
    if not (comma and head.lower().startswith("data:")):
        raise InvalidParams(f"{path} must hold an http, https or data URL.")
    media_type, *options = head[5:].lower().split(";")
    content = unquote_to_bytes(data)
    raw = _base64(content.decode("latin-1"), path) if "base64" in options else base64.b64encode(content).decode()
    return Part(raw=raw, filename=name, media_type=media_type or type_by_name(name))


def _base64(text: str, path: str) -> str:
    if (standard := standard_base64(text)) is None:
        raise InvalidParams(f"{path} holds a file that is not in base64.")
    return standard
