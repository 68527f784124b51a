"""The `waybill://` resources: a task's full text, data and files, for what is too large for a result. No I/O."""

import base64
import json
import mimetypes
import re
from typing import Final, NamedTuple, Self

from mcp.types import BlobResourceContents, ResourceTemplate, TextResourceContents

from a2a_wire.errors import InvalidParams
from a2a_wire.media_types import bare_type
from a2a_wire.types import Part
from adapters.tools.output import TaskOutput
from gateway.answer import media_type_of

SCHEME: Final = "waybill://"
_TEXT_TYPE = re.compile(r"text/.+|.+[/+](x-)?(json|jsonl|ndjson|xml|yaml|toml|csv|javascript|sql|sh)")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_URI = re.compile(r"waybill://tasks/([\w.-]{1,128})/(text|data|files/\d{1,9})", re.ASCII)


class ResourceAddress(NamedTuple):
    task_id: str
    what: str
    """`text`, `data` or `files/N`."""

    @classmethod
    def parse(cls, uri: str) -> Self:
        if match := _URI.fullmatch(uri):
            return cls(match[1], match[2])
        raise InvalidParams("There is no such resource. Use a link from a tool's result.")

    @staticmethod
    def fits(uri: str) -> bool:
        return _URI.fullmatch(uri) is not None

    @property
    def uri(self) -> str:
        return f"{SCHEME}tasks/{self.task_id}/{self.what}"

    def part(self, output: TaskOutput) -> Part:
        """The resource as a file, which is how one agent's result is passed to another."""
        if self.what == "text":
            return Part(raw=base64.b64encode(output.text.encode()).decode(), media_type="text/plain")
        if self.what == "data":
            return Part(raw=base64.b64encode(compact(output.data).encode()).decode(), media_type="application/json")
        index = int(self.what.removeprefix("files/"))
        if index >= len(output.files):
            raise InvalidParams(f"The task has no file {index}. Call get_task for its links.")
        return output.files[index]

    def contents(self, file: Part) -> TextResourceContents | BlobResourceContents:
        """`file` is what `part` gives."""
        if (text := text_of(file)) is not None:
            return TextResourceContents(uri=self.uri, mime_type=media_type_of(file), text=text)
        if file.raw is None:
            return TextResourceContents(uri=self.uri, mime_type="text/uri-list", text=file.url or "")
        return BlobResourceContents(uri=self.uri, mime_type=media_type_of(file), blob=file.raw)


def text_of(file: Part) -> str | None:
    """The content of a file that is UTF-8 text. One of no stated type is judged by its name, or else its content."""
    kind = bare_type(media_type_of(file))
    if kind == "application/octet-stream" and file.filename:
        kind = mimetypes.guess_type(file.filename)[0] or ""
    if file.raw is None or (kind and not _TEXT_TYPE.fullmatch(kind)):
        return file.text
    try:
        text = base64.b64decode(file.raw).decode()
    except UnicodeDecodeError:
        return None
    return text if kind or not _CONTROL.search(text) else None


def templates() -> list[ResourceTemplate]:
    return [
        ResourceTemplate(name=name, uri_template=ResourceAddress("{task_id}", what).uri, description=description)
        for name, what, description in [
            ("task-text", "text", "All the text of one of your tasks."),
            ("task-data", "data", "All the data of one of your tasks."),
            ("task-file", "files/{index}", "A file from one of your tasks, counting from 0."),
        ]
    ]


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
