"""A conversation's A2A messages as the `messages` of a chat completion request. No I/O."""

import base64
from collections.abc import Sequence

from a2a_wire.documents import Document
from a2a_wire.errors import ContentTypeNotSupported
from a2a_wire.media_types import bare_type
from a2a_wire.types import Message, Part, Role
from adapters.excerpts import line
from adapters.parts import PICTURE_TYPES, as_text, type_by_name
from gateway.answer import media_type_of

_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3"}
INPUT_MODES = ("text/plain", "application/json", *PICTURE_TYPES, *_AUDIO_FORMATS, "application/pdf")


def check_parts(message: Message) -> None:
    for part in message.parts:
        if part.url is not None and not _type_of(part).startswith("image/"):
            raise ContentTypeNotSupported(
                f"A chat endpoint takes only a picture by its URL, and {_name_of(part)} is not marked as one. "
                "Send the file's content or a smaller upload, or give it a `mediaType` such as image/png."
            )
        if part.raw is not None and not (_is_text(_type_of(part)) or _type_of(part) in INPUT_MODES):
            raise ContentTypeNotSupported(
                f"A chat endpoint takes text, pictures, WAV, MP3 and PDF, and {_name_of(part)} is "
                f"{line(_type_of(part), 80)}. Convert it, or give it its right `mediaType`."
            )


def chat_messages(system: str | None, earlier: Sequence[Message], message: Message) -> list[Document]:
    """An earlier turn's links have expired with its task, so those files are only named."""
    turns = [(each.role, [part if part.url is None else _mention(part) for part in each.parts]) for each in earlier] + [
        (Role.USER, message.parts)
    ]
    prompt = [{"role": "system", "content": system}] if system else []
    return prompt + [
        {"role": "user" if role is Role.USER else "assistant", "content": _content(parts)} for role, parts in turns
    ]


def _content(parts: Sequence[Part]) -> str | list[Document]:
    """Plain text where that will do, since not every endpoint takes a list."""
    blocks = [_block(part) for part in parts]
    return "\n".join(block["text"] for block in blocks) if all("text" in block for block in blocks) else blocks


def _block(part: Part) -> Document:
    media_type = _type_of(part)
    if (text := _text_of(part)) is not None:
        return {"type": "text", "text": f"{_name_of(part)}:\n{text}" if part.filename else text}
    url = part.url or f"data:{media_type};base64,{part.raw}"
    if media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    if media_type in _AUDIO_FORMATS:
        return {"type": "input_audio", "input_audio": {"data": part.raw, "format": _AUDIO_FORMATS[media_type]}}
    return {"type": "file", "file": {"filename": part.filename or "file", "file_data": url}}


def _text_of(part: Part) -> str | None:
    if part.raw is not None and _is_text(_type_of(part)):
        content = base64.b64decode(part.raw)
        encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
        return content.decode(encoding, errors="replace")
    return as_text(part)


def _is_text(media_type: str) -> bool:
    return media_type.startswith("text/") or media_type.endswith(("/json", "+json", "/xml", "+xml", "/yaml", "/toml"))


def _mention(part: Part) -> Part:
    return Part(text=f"[attached: {_name_of(part)}]")


def _name_of(part: Part) -> str:
    return line(part.filename, 120) or "a file"


def _type_of(part: Part) -> str:
    by_name = None if part.media_type else type_by_name(part.filename)
    return by_name or bare_type(media_type_of(part))
