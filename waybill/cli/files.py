"""Files on the command line: attaching them to a message, and saving those of an answer."""

import base64
import contextlib
import hashlib
import itertools
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

import typer

from a2a_wire.errors import InvalidParams
from a2a_wire.media_types import type_of_file
from a2a_wire.types import Part
from gateway.answer import content_of
from waybill.client import GatewayClient, Refused, file_path_in
from waybill.terminal import Failure, one_line, warn

_BLOCK_BYTES = 1024 * 1024


def file_parts(client: GatewayClient, paths: list[Path], room: int) -> list[Part]:
    """Files go inline while they fit in `room` bytes together, and the others are uploaded."""
    parts = []
    with contextlib.ExitStack() as stack:
        try:
            files = [stack.enter_context(path.open("rb")) for path in paths]  # No upload is wasted on a wrong name.
            for path, file in zip(paths, files, strict=True):
                name, media_type = typer.format_filename(path.name), type_of_file(path)
                if len(head := file.read(max(0, room) + 1)) <= room:
                    room -= len(head)
                    parts.append(Part(raw=base64.b64encode(head).decode(), filename=name, media_type=media_type))
                else:
                    rest = iter(partial(file.read, _BLOCK_BYTES), b"")
                    parts.append(_upload(client, itertools.chain([head], rest), _size(file), name, media_type))
        except OSError as error:
            raise Failure(f"Cannot read {error.filename or 'a file'}: {error.strerror}.") from None
    return parts


def uploaded(client: GatewayClient, part: Part) -> Part:
    """The part with its inline bytes, if it has any, moved to the file store."""
    if part.raw is None:
        return part
    content = base64.b64decode(part.raw)
    return _upload(client, [content], len(content), part.filename, part.media_type)


def saver(client: GatewayClient, folder: Path | None) -> Callable[[Part], Path | None] | None:
    return partial(_save, client, folder) if folder else None


class GatewayFiles:
    """The `FileStore` of `waybill mcp --root`."""

    def __init__(self, client: GatewayClient) -> None:
        self._client = client

    def upload(self, file: BinaryIO, name: str, media_type: str) -> str:
        with _as_refusal():
            blocks = iter(partial(file.read, _BLOCK_BYTES), b"")
            return _upload(self._client, blocks, _size(file), name, media_type).url or ""

    def download(self, url: str) -> Iterator[bytes] | None:
        return self._blocks(path) if (path := file_path_in(url)) else None

    def _blocks(self, path: str) -> Iterator[bytes]:
        with _as_refusal(), self._client.open("GET", path) as response:
            yield from _checked(response.iter_bytes(), response.headers.get("Repr-Digest", ""))


@contextlib.contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        raise InvalidParams(str(failure)) from None


def _save(client: GatewayClient, folder: Path, part: Part) -> Path | None:
    """`None` if the part is neither inline nor at this gateway. No other server is called, whatever the URL says."""
    if (content := content_of(part)) is not None:
        return _write([content], part.filename, folder)
    if (path := file_path_in(part.url)) is None:
        return None
    try:
        with client.open("GET", path) as response:
            return _write(
                _checked(response.iter_bytes(), response.headers.get("Repr-Digest", "")), part.filename, folder
            )
    except Refused as refusal:
        if refusal.status != 404:
            raise
        warn(f"{one_line(part.filename) or 'A file'} was not saved. {one_line(refusal)}")
        return None


def _size(file: BinaryIO) -> int | None:
    """A pipe has none."""
    status = os.fstat(file.fileno())
    return status.st_size if stat.S_ISREG(status.st_mode) and status.st_size else None


def _upload(client: GatewayClient, blocks: Iterable[bytes], size: int | None, name: str, media_type: str) -> Part:
    digest = hashlib.sha256()

    def counted() -> Iterator[bytes]:
        """A file that grows meanwhile is sent as it was."""
        left = size
        for block in blocks:
            digest.update(block := block[:left])
            yield block
            if left is not None and (left := left - len(block)) == 0:
                return
        if left:
            raise Failure(f"{name} got shorter while it was being sent. Try again.")

    headers = {"Content-Type": media_type} | ({} if size is None else {"Content-Length": str(size)})
    query = {"name": one_line(name)}
    stored = client.request("POST", "/api/v1/files", content=counted(), query=query, headers=headers)
    if stored["sha256"] != digest.hexdigest():
        raise Failure(f"{name} was altered on its way to the gateway. Try again.")
    return Part(url=stored["url"], filename=name, media_type=media_type)


def _checked(blocks: Iterable[bytes], declared: str) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
        yield block
    if "sha-256=" in declared and base64.b64encode(digest.digest()).decode() not in declared:
        raise Failure("A file did not match its checksum, and was not saved. Try again.")


def _write(blocks: Iterable[bytes], filename: str, folder: Path) -> Path:
    """The agent chose the name, so it can neither leave the folder, hide the file, nor replace one."""
    last = re.split(r"[/\\]", filename)[-1]
    name = Path(re.sub(r"[^\w.-]+", "_", last)[-60:].strip(".-") or "file")
    path = folder / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        numbers = itertools.count(2)
        while path.exists():
            path = folder / f"{name.stem}-{next(numbers)}{name.suffix}"
        file = path.open("xb")
        try:
            with file:
                file.writelines(blocks)
        except BaseException:
            path.unlink()
            raise
    except OSError as error:
        raise Failure(f"Cannot write {path}: {error.strerror}.") from None
    return path
