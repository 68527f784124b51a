"""`waybill mcp --root FOLDER`: lets a host's model send and save files by path, inside one folder.

It stands between the host and the MCP server, which may be on another machine and never sees a path.
"""

import asyncio
import base64
import contextlib
import os
import stat
from collections.abc import AsyncIterator, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import anyio
from mcp import types
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage
from pydantic import Field, ValidationError

from a2a_wire.errors import InvalidParams
from a2a_wire.media_types import type_of_file
from adapters.tools.arguments import Arguments, explain
from adapters.tools.results import refusal
from adapters.tools.schemas import schema_of
from gateway.rules.file_urls import INLINE_BYTES

_SAVE = "save_file"


class SaveFile(Arguments):
    url: str = Field(description="A waybill:// address from a result.")
    path: str = Field(description="Where to write it. No file is replaced.")


class FileStore(Protocol):
    """A gateway's files, for those too large for a message. Its methods block, and raise `InvalidParams`."""

    def upload(self, file: BinaryIO, name: str, media_type: str) -> str:
        """Gives the file's URL."""

    def download(self, url: str) -> Iterator[bytes] | None:
        """`None` if the URL is not one of the gateway's."""


class RootFolder:
    def __init__(self, path: Path, store: FileStore | None = None) -> None:
        """A gateway with no port has no `store`, since no agent could fetch a file from it."""
        self.path = Path(os.path.realpath(path))
        self.store = store

    def attach(self, files: list[Any]) -> list[Any]:
        """A tool's `files`, each with its content in place of its `path`, or its URL once there is no room for more."""
        room, attached = INLINE_BYTES, []
        for file in files:
            if isinstance(file, dict) and isinstance(path := file.get("path"), str) and path:
                if any(file.get(source) for source in ("base64", "text", "url")):
                    raise InvalidParams("A file with a path takes no text, base64 or url.")
                kind = type_of_file(path)
                file = {name: value for name, value in file.items() if name != "path"} | {
                    "name": file.get("name") or Path(path).name,
                    "media_type": file.get("media_type") or kind,
                }
                if isinstance(content := self._read(path, room, kind), str):
                    file["url"] = content
                else:
                    room -= len(content)
                    file |= {"base64": base64.b64encode(content).decode()} if content else {"text": ""}
            attached.append(file)
        return attached

    def write(self, path: str, blocks: Iterable[bytes]) -> int:
        """Gives the file's size. If the blocks fail, no file is left."""
        try:
            with self._open(path, create=True) as file:
                file.writelines(blocks)
                return file.tell()
        except FileExistsError:
            raise InvalidParams(f"{path} exists, and is not replaced. Choose another path.") from None
        except OSError as error:
            raise InvalidParams(f"Cannot write {path}: {error.strerror}.") from None

    def _read(self, path: str, room: int, media_type: str) -> bytes | str:
        """The file's content, or the URL of its upload if it is larger than `room`."""
        try:
            with self._open(path, create=False) as file:
                if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                    raise InvalidParams(f"{path} is not an ordinary file.")
                if len(content := file.read(room + 1)) <= room:
                    return content
                if self.store:
                    file.seek(0)
                    return self.store.upload(file, Path(path).name, media_type)
        except OSError as error:
            raise InvalidParams(f"Cannot read {path}: {error.strerror}.") from None
        raise InvalidParams(f"With {path}, the files pass {INLINE_BYTES:,} bytes. Give a url that the agent can fetch.")

    @contextlib.contextmanager
    def _open(self, path: str, *, create: bool) -> Iterator[BinaryIO]:
        """Resolves links, and then opens each step without following any, so that none can be swapped in between."""
        try:
            *folders, name = Path(os.path.realpath(self.path / path)).relative_to(self.path).parts
        except ValueError:
            raise InvalidParams(f"{path!r} is not a file inside {self.path}, the only folder allowed.") from None
        with contextlib.ExitStack() as stack:
            at = os.open(self.path, os.O_DIRECTORY)
            stack.callback(os.close, at)
            for folder in folders:
                if create:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(folder, dir_fd=at)
                at = os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=at)
                stack.callback(os.close, at)

            def opener(name: str, flags: int) -> int:  # Without O_NONBLOCK, opening a pipe would wait for a writer.
                return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666, dir_fd=at)

            with open(name, "xb", opener=opener) if create else open(name, "rb", opener=opener) as file:
                try:
                    yield file
                except BaseException:
                    if create:
                        os.unlink(name, dir_fd=at)
                    raise


@contextlib.asynccontextmanager
async def host_streams(root: RootFolder | None) -> AsyncIterator[tuple[Any, Any]]:
    """The host's messages on standard input, and the stream for those to it."""
    async with stdio_server() as (incoming, outgoing):
        if root is None:
            yield incoming, outgoing
            return
        to_server, requests = anyio.create_memory_object_stream[SessionMessage | Exception]()
        replies, from_server = anyio.create_memory_object_stream[SessionMessage]()
        paths = _PathTranslator(root)

        async def carry_requests() -> None:
            async with to_server:
                async for item in incoming:
                    if isinstance(item, SessionMessage) and isinstance(item.message, types.JSONRPCRequest):
                        message = await paths.from_host(item.message)
                        stream = to_server if isinstance(message, types.JSONRPCRequest) else outgoing
                        await stream.send(SessionMessage(message))
                    else:
                        await to_server.send(item)

        async def carry_replies() -> None:
            async with outgoing, from_server:
                async for item in from_server:
                    await outgoing.send(SessionMessage(await paths.to_host(item.message)))

        async with asyncio.TaskGroup() as group, replies, requests:
            reading = group.create_task(carry_requests())
            group.create_task(carry_replies())
            yield requests, replies
            reading.cancel()


class _PathTranslator:
    """Turns a `path` into content, and a call of `save_file` into a `resources/read` under the same id."""

    def __init__(self, root: RootFolder) -> None:
        self._root = root
        self._listings: set[types.RequestId | None] = set()
        self._saves: dict[types.RequestId | None, SaveFile] = {}

    async def from_host(self, request: types.JSONRPCRequest) -> types.JSONRPCRequest | types.JSONRPCResponse:
        """The request to pass on, or its refusal."""
        params = request.params or {}
        arguments = params.get("arguments") if request.method == "tools/call" else None
        if request.method == "tools/list":
            self._listings.add(request.id)
        try:
            if request.method == "tools/call" and params.get("name") == _SAVE:
                save = self._saves[request.id] = SaveFile.model_validate(arguments or {})
                read = {"uri": save.url} | {key: params[key] for key in params.keys() & {"_meta"}}
                return request.model_copy(update={"method": "resources/read", "params": read})
            if isinstance(arguments, dict) and isinstance(arguments.get("files"), list):
                arguments["files"] = await asyncio.to_thread(self._root.attach, arguments["files"])
        except ValidationError as error:
            return _response(request.id, refusal(explain(error)))
        except InvalidParams as error:
            return _response(request.id, refusal(error.message))
        return request

    async def to_host(self, message: types.JSONRPCMessage) -> types.JSONRPCMessage:
        if not isinstance(message, types.JSONRPCResponse | types.JSONRPCError) or message.id is None:
            return message
        if save := self._saves.pop(message.id, None):
            return _response(message.id, await self._save(save, message))
        if message.id in self._listings and isinstance(message, types.JSONRPCResponse):
            message.result["tools"] = self._with_paths(message.result["tools"])
        self._listings.discard(message.id)
        return message

    async def _save(self, save: SaveFile, read: types.JSONRPCResponse | types.JSONRPCError) -> types.CallToolResult:
        if isinstance(read, types.JSONRPCError):
            return refusal(read.error.message)
        held = read.result["contents"][0]
        blocks: Iterable[bytes] | None
        if held.get("mimeType") != "text/uri-list":
            blocks = [base64.b64decode(held["blob"]) if "blob" in held else held["text"].encode()]
        elif not (blocks := self._root.store.download(held.get("text", "")) if self._root.store else None):
            return refusal(f"The file is too large to save here, or is on another server. It is at {held.get('text')}")
        try:
            size = await asyncio.to_thread(self._root.write, save.path, blocks)
        except InvalidParams as error:
            return refusal(error.message)
        saved = f"Saved {self._root.path / save.path} ({size:,} bytes)."
        return types.CallToolResult(content=[types.TextContent(text=saved)])

    def _with_paths(self, tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
        where = f"inside {self._root.path}"
        for tool in tools:
            if files := tool["inputSchema"].get("properties", {}).get("files"):
                files["description"] = f"Each has text, base64, url, or a path {where}."
                files["items"]["properties"]["path"] = {"type": "string"}
        description = f"Write a task's file, text or data to a path {where}."
        return [*tools, {"name": _SAVE, "description": description, "inputSchema": schema_of(SaveFile)}]


def _response(request_id: types.RequestId, result: types.CallToolResult) -> types.JSONRPCResponse:
    written = result.model_dump(mode="json", by_alias=True, exclude_none=True)
    return types.JSONRPCResponse(jsonrpc="2.0", id=request_id, result=written)
