"""Starts an example in its own environment and a temporary home, with none of the user's keys, proxies or settings."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from waybill.terminal import Failure

HARNESS = Path(__file__).resolve().parent
EXAMPLES = HARNESS.parent
ENVIRONMENTS = EXAMPLES.parents[1] / ".venv-frameworks"
INTERPRETERS = {".py": "python", ".cjs": "node", ".sh": "sh"}
PATIENCE = 300


@dataclass(frozen=True)
class Program:
    process: subprocess.Popen[bytes]
    home: Path

    @property
    def output(self) -> str:
        return (self.home / "stdout").read_text(encoding="utf-8", errors="replace")

    @property
    def errors(self) -> str:
        return (self.home / "stderr").read_text(encoding="utf-8", errors="replace")

    def finish(self) -> None:
        try:
            if code := self.process.wait(PATIENCE):
                raise Failure(f"It exited with {code}.")
        except subprocess.TimeoutExpired:
            raise Failure(f"It did not end within {PATIENCE} s.") from None

    def wait_for_port(self, port: int) -> None:
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return
            time.sleep(0.1)
        raise Failure("It did not start to listen.")


@contextlib.contextmanager
def start(
    script: Path, arguments: Sequence[str], variables: Mapping[str, str], files: Mapping[str, str] | None = None
) -> Iterator[Program]:
    """Runs in `~/project`, where the paths in `files` start. A `Failure` in the block gains the program's output."""
    with tempfile.TemporaryDirectory(prefix="waybill-example-") as folder:
        home, project = Path(folder), Path(folder, "project")
        project.mkdir()
        for name, text in (files or {}).items():
            path = project / name.replace("~", folder)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        with (home / "stdout").open("wb") as stdout, (home / "stderr").open("wb") as stderr:
            process = subprocess.Popen(
                [INTERPRETERS[script.suffix], script, *arguments],
                cwd=project,
                env={**variables_in(folder, script), **variables},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                process_group=0,
            )
        program = Program(process, home)
        try:
            yield program
        except Failure as failure:
            raise Failure(f"{failure}\n{program.output[-4000:]}{program.errors[-4000:]}") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@contextlib.contextmanager
def serve(script: Path, variables: Mapping[str, str]) -> Iterator[tuple[Program, str]]:
    """Starts a script that takes a port, and gives its URL once it listens."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with start(script, [str(port)], variables) as program:
        program.wait_for_port(port)
        yield program, f"http://127.0.0.1:{port}"


def variables_in(home: str, script: Path) -> dict[str, str]:
    return {"HOME": home, "TMPDIR": home, **_environment(script.parent.name), **_offline()}


def _environment(name: str) -> dict[str, str]:
    """The example's own packages come first on PATH, then Waybill's, which the harness's scripts run with."""
    own, node = ENVIRONMENTS / name, shutil.which("node")
    path = [own / "bin", own / "node_modules/.bin", Path(sys.executable).parent, *([Path(node).parent] if node else [])]
    return {
        "PATH": os.pathsep.join([*map(str, path), os.defpath]),
        "PYTHONPATH": str(HARNESS / "guard"),
        "PYTHONUTF8": "1",
        "PYTHONUNBUFFERED": "1",
        "NODE_PATH": str(own / "node_modules"),
        "NODE_OPTIONS": f'--require "{HARNESS / "guard/loopback.cjs"}"',
    }


def _offline() -> dict[str, str]:
    lines = (EXAMPLES / "offline.env").read_text(encoding="utf-8").splitlines()
    return dict(line.split("=", 1) for line in lines if line and not line.startswith("#"))
