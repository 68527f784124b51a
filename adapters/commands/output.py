"""What one run of a command writes, as its task's answer, progress and files."""

import asyncio
import base64
import codecs
import itertools
import os
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from anyio.abc import ByteReceiveStream

from a2a_wire.errors import Oversized, Unreadable
from a2a_wire.media_types import type_of_file
from a2a_wire.types import Artifact, Part
from adapters.local.tasks import LocalTask

_MOST_FILES = 1000
_QUOTED = 2000
_GATHER_SECONDS = 0.02
"""The pause after a short read, so that a command that prints a line at a time does not make an event of each."""


class Output:
    """Raises `Oversized` once it comes to more than `most` bytes in all."""

    def __init__(self, task: LocalTask, most: int) -> None:
        self._task = task
        self._most = most
        self._bytes = 0
        self.has_answer = False
        self.last_errors = ""
        """The end of its standard error."""

    async def read_answer(self, stdout: ByteReceiveStream) -> None:
        async for text in self._texts(stdout):
            self.has_answer = True
            self._task.write(Part(text=text))

    async def read_progress(self, stderr: ByteReceiveStream) -> None:
        async for text in self._texts(stderr):
            self.last_errors = (self.last_errors + text)[-_QUOTED:]
            if text.strip():
                self._task.progress(text.strip()[-_QUOTED:])

    async def add_files(self, folder: Path) -> None:
        try:
            artifacts = await asyncio.to_thread(self._read_files, folder)
        except OSError as error:
            raise Unreadable(f"A file that the command made cannot be read: {error.strerror}.") from None
        for artifact in artifacts:
            self.has_answer = True
            self._task.add_artifact(artifact)

    def _read_files(self, folder: Path) -> list[Artifact]:
        paths = sorted(itertools.islice(_files_in(folder), _MOST_FILES + 1))
        if len(paths) > _MOST_FILES:
            raise Oversized(f"The command made more than {_MOST_FILES:,} files. Have it make one archive.")
        artifacts = []
        for number, path in enumerate(paths, 1):
            with path.open("rb") as file:
                self._count(os.fstat(file.fileno()).st_size)
                raw = base64.b64encode(file.read()).decode()
            name = bytes(path.relative_to(folder)).decode(errors="replace")
            part = Part(raw=raw, filename=name, media_type=type_of_file(path))
            artifacts.append(Artifact(artifact_id=f"file-{number}", name=name, parts=[part]))
        return artifacts

    async def _texts(self, pipe: ByteReceiveStream) -> AsyncIterator[str]:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        async for block in pipe:
            self._count(len(block))
            if text := decoder.decode(block):
                yield text
            await asyncio.sleep(_GATHER_SECONDS if len(block) < 32 * 1024 else 0)
        if text := decoder.decode(b"", final=True):
            yield text

    def _count(self, size: int) -> None:
        self._bytes += size
        if self._bytes > self._most:
            raise Oversized(f"The command wrote more than its `output_bytes`, {self._most:,}.")


def _files_in(folder: Path) -> Iterator[Path]:
    """No link is followed: one in an archive that a caller sent could lead to any of the gateway's files."""
    waiting = [folder]
    while waiting:
        if (path := waiting.pop()).is_symlink():
            continue
        if path.is_dir():
            waiting += path.iterdir()
        elif path.is_file():
            yield path
