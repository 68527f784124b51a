"""Saves the files of a message in a folder, for a program to read."""

import asyncio
import contextlib
import re
import subprocess
import tempfile
from collections import Counter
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
        await asyncio.shield(asyncio.to_thread(_delete, folder))


class InputFolder:
    def __init__(self, path: Path, open_link: OpenLink) -> None:
        self._path = path
        self._open_link = open_link
        self._repeats: Counter[str] = Counter()
        self._downloaded: dict[str, Path] = {}
        """By URL, so that a message cannot fill the disk by naming one upload many times."""

    async def save(self, file: Part) -> Path | None:
        """`None` for a URL that is not the gateway's, which is never fetched. Raises `Unreadable`."""
        path, url = self._free_path(safe_name(file)), file.url or ""
        try:
            if (content := content_of(file)) is not None:
                await asyncio.to_thread(path.write_bytes, content)
            elif url in self._downloaded:
                await asyncio.to_thread(path.hardlink_to, self._downloaded[url])
            elif download := await self._open_link(url):
                await download.save(path)
                self._downloaded[url] = path
            else:
                return None
        except Problem as problem:
            raise Unreadable(f"The file {path.name} cannot be read. {problem.detail}") from None
        except OSError as error:
            raise Unreadable(f"The gateway cannot save {path.name} for the program: {error.strerror}.") from None
        return path

    def _free_path(self, name: str) -> Path:
        wanted = path = self._path / name
        while path.exists():
            self._repeats[name] += 1
            path = wanted.with_name(f"{wanted.stem}-{self._repeats[name] + 1}{wanted.suffix}")
        return path


def safe_name(file: Part) -> str:
    """Holds no path, and nothing that a shell or an option parser would act on if a script forgot to quote it."""
    name = re.sub(r"[^\w.+-]", "_", re.split(r"[/\\]", file.filename)[-1]).lstrip(".-+")
    if not name:
        return "file" + (guess_extension(file.media_type) or "")
    return cut(Path(name).stem, 150) + cut(Path(name).suffix, 50)


def _delete(folder: tempfile.TemporaryDirectory[str]) -> None:
    try:
        folder.cleanup()
    except RecursionError:  # Python 3.11 cannot delete a thousand folders inside one another.
        subprocess.run(["rm", "-rf", folder.name], check=False)
