"""Follows docs/tutorial.md as a reader does: saves its files, types its commands, and compares what they print.

Only the ports are changed. The installation, which is the page's one `sh` block, is not repeated.
"""

import contextlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.support.loopback import free_port
from tests.support.programs import ROOT
from tests.support.server import clean_environment
from tests.support.waiting import PATIENCE, wait_for

SERVERS = ("python supplier.py", "waybill serve")
PLACEHOLDERS = {"TASK_ID": r"[0-9a-f-]{36}", "THE_KEY": r"wb_\S+"}
"""What the page shows in capitals. The reader copies each from the output in which it first appears."""


class Reader:
    def __init__(self, folder, port):
        self.folder = folder
        self.variables = clean_environment(
            PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            PYTHONPATH=str(ROOT),
            WAYBILL_DATA_DIR=str(folder / "data"),
            WAYBILL_PORT=str(port),
            WAYBILL_EGRESS__PUBLIC="false",
        )
        self.copied = {}
        self.processes = {}

    def type(self, command, shown):
        for placeholder, value in self.copied.items():
            command = command.replace(placeholder, value)
        if command.startswith("export "):
            name, _, value = command.removeprefix("export ").partition("=")
            self.variables[name] = value
            return
        log = self.folder / "output.txt"
        log.unlink(missing_ok=True)
        self.stop(command)
        with log.open("w") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            process = subprocess.Popen(shlex.split(command), cwd=self.folder, env=self.variables, **streams)
        self.processes[command] = process
        if command in SERVERS:
            wait_for(lambda: process.poll() is not None or _found(shown, log.read_text()), f"`{command}` to start")
            assert process.poll() is None, log.read_text()
        else:
            assert process.wait(PATIENCE) == (3 if "[input-required]" in shown else 0), log.read_text()
        found = _found(shown, log.read_text())
        assert found, f"`{command}` should print:\n{shown}\nIt printed:\n{log.read_text()}"
        self.copied |= found.groupdict()

    def stop(self, command):
        if process := self.processes.pop(command, None):
            process.terminate()
            process.wait(PATIENCE)

    def close(self):
        for command in list(self.processes):
            self.stop(command)


def _found(shown, printed):
    """Finds the lines that the page shows, in order. `…` stands for any text."""
    lines = [".*".join(re.escape(piece.strip()) for piece in line.split("…")) for line in shown.splitlines()]
    pattern = "(?s:.*?)".join(lines)
    for placeholder, form in PLACEHOLDERS.items():
        pattern = pattern.replace(placeholder, f"(?P<{placeholder}>{form})")
    return re.search(pattern, printed)


def test_the_tutorial_does_what_it_shows(tmp_path):
    port = free_port()
    page = (ROOT / "docs/tutorial.md").read_text().replace("8700", "{gateway}").replace("9999", str(free_port()))
    page = page.replace("{gateway}", str(port))
    blocks = re.findall(r"(?:as `([\w.]+)`:\n\n)?^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert [kind for name, kind, _ in blocks if not name and kind != "console"] == ["sh"], "A block would not be run."
    with contextlib.closing(Reader(tmp_path, port)) as reader:
        for name, kind, text in blocks:
            if name:
                (tmp_path / name).write_text(text)
            elif kind == "console":
                for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                    reader.type(*step.split("\n", 1))
        assert reader.copied.keys() == PLACEHOLDERS.keys()
