"""Starts `waybill` as a fork of a process that has imported it already, which is most of what a start costs."""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_LOADED_ON_USE = ["adapters.tools.endpoint", "conformance.suite", "httpx2", "psycopg", "waybill.client"]
_CONTEXT.set_forkserver_preload([__name__, "waybill.cli", "waybill.server.worker", *_LOADED_ON_USE])


def can_fork(arguments, env):
    """Other variables may be read on import, and workers are started by multiprocessing themselves."""
    return all(name.startswith("WAYBILL_") for name in env) and "--workers" not in arguments


def run_forked(arguments, *, cwd, env, timeout):
    """As `subprocess.run`, with no input, and with its output captured as text."""
    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        process = ForkedProcess(arguments, cwd=cwd, env=env, stdout=out, stderr=err)
        try:
            return subprocess.CompletedProcess(arguments, process.wait(timeout), out.read_text(), err.read_text())
        finally:
            process.kill()


class ForkedProcess:
    """As much of `subprocess.Popen` as the tests use. `stdout` and `stderr` are the paths of files."""

    def __init__(self, arguments, *, cwd, env, stdout, stderr):
        self._process = _CONTEXT.Process(target=_run, args=(arguments, cwd, env, stdout, stderr))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("waybill", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(arguments, cwd, env, stdout, stderr):
    from waybill.cli import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for path, stream in (stdout, sys.stdout), (stderr, sys.stderr):
        with path.open("a") as output:
            os.dup2(output.fileno(), stream.fileno())
    sys.argv = ["waybill", *arguments]
    main()
