"""A running server, as the benchmarks see it."""

import contextlib
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field

import psutil

from tests.support.loopback import free_port
from tests.support.programs import ROOT
from tests.support.server import clean_environment
from tests.support.waiting import wait_for


class NotInstalled(Exception):
    pass


@dataclass(frozen=True)
class Target:
    url: str
    """Takes A2A 1.0 over JSON-RPC."""
    pid: int
    headers: dict = field(default_factory=dict)
    ready_seconds: float = 0
    streams: bool = True
    database_pid: int | None = None
    workers: int = 1
    tasks_url: str = ""

    def cpu_seconds(self):
        return cpu_seconds(self.pid)

    def memory(self):
        """Resident bytes."""
        return sum(process.memory_info().rss for process in _process_tree(self.pid))


def cpu_seconds(pid):
    """User and system time of a process, its threads and its children."""
    return sum(sum(process.cpu_times()[:4]) for process in _process_tree(pid))


@contextlib.contextmanager
def run_server(command, port, *, env=None, cwd=ROOT):
    """Yields the process once it listens, and the seconds that took. Its output is shown only if it fails to."""
    began = time.monotonic()
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, cwd=cwd, env=clean_environment(**env or {}), stdout=log, stderr=log) as process,
    ):

        def listening():
            if process.poll() is not None:
                log.seek(0)
                raise RuntimeError(f"{command[0]} exited with {process.returncode}:\n{log.read()}")
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_for(listening, command[0], seconds=300)
            yield process, time.monotonic() - began
        finally:
            for member in _process_tree(process.pid):
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()


@contextlib.contextmanager
def run_module(module, *arguments):
    """Runs a server of ours that takes its port as the first argument."""
    port = free_port()
    with run_server([sys.executable, "-m", module, str(port), *arguments], port) as (process, ready_seconds):
        yield Target(f"http://127.0.0.1:{port}/", process.pid, ready_seconds=ready_seconds)


def _process_tree(pid):
    try:
        process = psutil.Process(pid)
    except psutil.NoSuchProcess:
        return []
    return [process, *process.children(recursive=True)]
