"""Saves the files of a message in a folder, for a program to read."""

import asyncio
import contextlib
import re
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from mimetypes import guess_extension
from pathlib import Path
from typing import TypeAlias

from a2a_wire.errors import Unreadable
from a2a_wire.types import Part
from adapters.excerpts import cut
from foundation.api import Problem
from gateway.answer import content_of
from gateway.files.download import Download

OpenLink: TypeAlias = Callable[[str], Awaitable[Download | None]]
"""Opens one of the gateway's signed links. Gives `None` for any other URL."""


@contextlib.asynccontextmanager
async def temporary_folder(parent: Path | None = None) -> AsyncIterator[Path]:
    """Only the gateway's user can open it, and it is deleted with the block."""
    folder = tempfile.TemporaryDirectory(prefix="waybill-", dir=parent, ignore_cleanup_errors=True)
    try:
        yield Path(folder.name)
    finally:
        await asyncio.shield(asyncio.to_thread(folder.cleanup))


async def save(file: Part, folder: Path, open_link: OpenLink) -> Path | None:
    """`None` for a URL that is not the gateway's, which is never fetched. Raises `Unreadable`."""
    path = _free_path(folder, safe_name(file))
    try:
        if (content := content_of(file)) is not None:
            await asyncio.to_thread(path.write_bytes, content)
        elif download := await open_link(file.url or ""):
            await download.save(path)
        else:
            return None
    except Problem as problem:
        raise Unreadable(f"The file {path.name} cannot be read. {problem.detail}") from None
    except OSError as error:
        raise Unreadable(f"The gateway cannot save the file {path.name} for the program: {error.strerror}.") from None
    return path


def safe_name(file: Part) -> str:
    """Holds no path, and nothing that a shell or an option parser would act on if a script forgot to quote it."""
    name = re.sub(r"[^\w.+-]", "_", re.split(r"[/\\]", file.filename)[-1]).lstrip(".-+")
    if not name:
        return "file" + (guess_extension(file.media_type) or "")
    return cut(Path(name).stem, 150) + cut(Path(name).suffix, 50)


def _free_path(folder: Path, name: str) -> Path:
    path, count = folder / name, 1
    while path.exists():
        count += 1
        path = folder / f"{Path(name).stem}-{count}{Path(name).suffix}"
    return path
