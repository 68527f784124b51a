"""Finds a configured program, and starts it under the watchdog with none of the gateway's variables but `PATH`."""

import asyncio
import codecs
import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import anyio
from anyio.abc import Process
from pydantic import SecretStr

from a2a_wire.errors import NotDelivered

_WATCHDOG = str(Path(__file__).with_name("watchdog.py"))
_STOP_SECONDS = 3
"""Longer than the watchdog takes to end a program that ignores SIGTERM."""


class Child:
    def __init__(self, process: Process, status: asyncio.StreamReader) -> None:
        assert process.stdin and process.stdout
        self.stdin, self.stdout, self.stderr = process.stdin, process.stdout, process.stderr
        self._status = asyncio.create_task(_read(status))

    async def wait(self) -> int | None:
        """Waits until its process group has ended. The status is negative for a signal, and `None` if unknown."""
        status = await asyncio.shield(self._status)
        return int(status) if status else None

    @property
    def has_ended(self) -> bool:
        return self._status.done()


@dataclass(frozen=True)
class Program:
    command: list[str] = field(repr=False)
    env: dict[str, str] = field(repr=False)
    cwd: Path

    @classmethod
    def find(cls, command: Sequence[str], env: Mapping[str, SecretStr], cwd: str | None) -> Self:
        """Raises `NotDelivered` if it cannot be run."""
        name, *arguments = command
        variables = {"PATH": os.environ.get("PATH", os.defpath)} | {n: v.get_secret_value() for n, v in env.items()}
        folder = Path(cwd or ".").expanduser().absolute()
        if not folder.is_dir():
            raise NotDelivered(f"Its `cwd`, {folder}, is not a folder.")
        found = shutil.which(folder / Path(name).expanduser() if "/" in name else name, path=variables["PATH"])
        if found is None and "/" in name:
            raise NotDelivered(f"The program {name} cannot be run from {folder}. Check its path, and `chmod +x` it.")
        if found is None:
            raise NotDelivered(f"The program {name} is not on PATH, or cannot be run. Give its full path.")
        if sys.platform != "win32":
            _check_first_line(Path(found))
        return cls([str(found), *arguments], variables, folder)

    def watched(self, status: int | None = None, scratch: Path | None = None) -> list[str]:
        """Its command under the watchdog, to be started as the leader of a new process group."""
        options = [str(os.getpid()), ",".join(self.env), "" if status is None else str(status), str(scratch or "")]
        return [sys.executable, "-I", "-S", _WATCHDOG, *options, *self.command]

    @contextlib.asynccontextmanager
    async def start(self, *, read_stderr: bool = False, scratch: Path | None = None) -> AsyncIterator[Child]:
        """Its process group ends with the block. `scratch` is a folder to delete if the gateway is killed.

        Unless it is read, standard error goes to the gateway's.
        """
        if sys.platform == "win32":
            raise NotDelivered("This kind of agent needs process groups, which Windows lacks. Run the gateway in WSL.")
        async with contextlib.AsyncExitStack() as stack:
            try:
                ours, theirs = socket.socketpair()
                with theirs:
                    status, writer = await asyncio.open_connection(sock=ours)
                    stack.callback(writer.close)
                    process = await anyio.open_process(
                        self.watched(theirs.fileno(), scratch),
                        stderr=subprocess.PIPE if read_stderr else None,
                        cwd=self.cwd,
                        env=self.env,
                        start_new_session=True,
                        pass_fds=[theirs.fileno()],
                    )
            except OSError as error:
                raise NotDelivered(f"The program cannot be started: {error.strerror}.") from None
            child = Child(process, status)
            stack.push_async_callback(process.aclose)
            stack.push_async_callback(_stop, child, process.pid)
            writer.write(b"!")  # Only now, so that a start that is cancelled leaves nothing running.
            yield child


def ending(status: int | None) -> str:
    """Completes a sentence that begins with the program."""
    if status is None:
        return "could not be run, or was killed"
    return f"exited with status {status}" if status >= 0 else f"was ended by signal {-status}"


def _check_first_line(path: Path) -> None:
    """The system's own errors for a script that was saved on Windows name no cause."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        first = file.readline(512)
        if first.startswith(codecs.BOM_UTF8):
            raise NotDelivered(f"The script {path.name} begins with a byte order mark. Save it without.")
        if first.startswith(b"#!") and first.endswith(b"\r\n"):
            raise NotDelivered(f"The script {path.name} has Windows line endings. Save it with LF.")


async def _read(status: asyncio.StreamReader) -> bytes:
    try:
        return await status.read()
    except ConnectionError:
        return b""


async def _stop(child: Child, group: int) -> None:
    try:
        if not child.has_ended:
            _signal(group, signal.SIGTERM)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(child.wait(), _STOP_SECONDS)
    finally:
        _signal(group, signal.SIGKILL)  # In case the watchdog itself was killed.


def _signal(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for a group of zombies.
        os.killpg(group, number)
