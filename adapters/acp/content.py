"""A message as a prompt, and an ACP agent's content, plans and diffs as parts. No I/O."""

import difflib
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import TypeAlias

from acp import schema

from a2a_wire.documents import standard_base64
from a2a_wire.errors import Unreadable
from a2a_wire.types import Part
from adapters.parts import as_text
from gateway.answer import is_file

ContentBlock: TypeAlias = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)

_MARKS = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]"}


def inline_block(part: Part, takes: schema.PromptCapabilities) -> ContentBlock | None:
    """`None` for a file that must be given as a link, which every agent takes."""
    if not is_file(part):
        return schema.TextContentBlock(type="text", text=as_text(part) or "")
    if part.raw and part.media_type.lower().startswith("image/") and takes.image:
        return schema.ImageContentBlock(type="image", data=part.raw, mime_type=part.media_type)
    if part.raw and part.media_type.lower().startswith("audio/") and takes.audio:
        return schema.AudioContentBlock(type="audio", data=part.raw, mime_type=part.media_type)
    return None


def part_of(block: ContentBlock) -> Part:
    match block:
        case schema.TextContentBlock():
            return Part(text=block.text)
        case schema.ImageContentBlock() | schema.AudioContentBlock():
            return Part(raw=_base64(block.data), media_type=block.mime_type)
        case schema.ResourceContentBlock():
            return Part(url=block.uri, filename=block.name, media_type=block.mime_type or "")
    resource = block.resource
    name, kind = PurePosixPath(resource.uri).name, resource.mime_type or ""
    if isinstance(resource, schema.TextResourceContents):
        return Part(text=resource.text, filename=name, media_type=kind)
    return Part(raw=_base64(resource.blob), filename=name, media_type=kind)


def plan_text(entries: Sequence[schema.PlanEntry]) -> str:
    return "\n".join(["Plan:", *(f"{_MARKS[entry.status]} {entry.content}" for entry in entries)])


def diffs_in(call: schema.ToolCallUpdate) -> list[schema.FileEditToolCallContent]:
    return [each for each in call.content or () if isinstance(each, schema.FileEditToolCallContent)]


def diff_part(edit: schema.FileEditToolCallContent, cwd: str) -> Part:
    """A unified diff, with its path from `cwd`. It is slow for a large file."""
    path = edit.path.removeprefix(cwd.rstrip("/") + "/")
    before = "/dev/null" if edit.old_text is None else path
    lines = difflib.unified_diff(_lines(edit.old_text or ""), _lines(edit.new_text), before, path)
    text = "".join(each if each.endswith("\n") else f"{each}\n\\ No newline at end of file\n" for each in lines)
    name = f"{PurePosixPath(path).name}.diff"
    return Part(text=text, filename=name, media_type="text/x-diff", metadata={"path": path})


def _lines(text: str) -> list[str]:
    *whole, rest = text.split("\n")
    return [f"{each}\n" for each in whole] + ([rest] if rest else [])


def _base64(text: str) -> str:
    if (standard := standard_base64(text)) is None:
        raise Unreadable("The ACP agent sent a file that is not in base64.")
    return standard
