"""Starts `waybill` as a fork of a process that has imported it already, which is most of what a start costs."""

import multiprocessing
import os
import signal
import subprocess
import sys

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, "waybill.cli", "waybill.server.worker"])


class ForkedProcess:
    """As much of `subprocess.Popen` as the tests use. Its output goes to the file `log`."""

    def __init__(self, arguments, *, cwd, env, log):
        self._process = _CONTEXT.Process(target=_run, args=(arguments, cwd, env, log))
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


def _run(arguments, cwd, env, log):
    from waybill.cli import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    with log.open("a") as output:
        for stream in sys.stdout, sys.stderr:
            os.dup2(output.fileno(), stream.fileno())
    sys.argv = ["waybill", *arguments]
    main()
