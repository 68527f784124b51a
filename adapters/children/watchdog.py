"""Runs a command, and ends its process group once it has exited or the gateway has gone, even by SIGKILL.

    python -I -S watchdog.py GATEWAY_PID NAME,NAME,... STATUS_FD FOLDER COMMAND...

It is started as the leader of a process group, and gives the command only the variables named. Closing standard input
is not enough: many programs keep running without it. It imports nothing but the standard library.

STATUS_FD and FOLDER may be empty. The first is a socket: the command starts once a byte has come from it, and its exit
status is written there, since the watchdog ends with the group. FOLDER is deleted if the gateway has gone.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading

_POLL_SECONDS = 0.2
_GRACE_SECONDS = 1.5


def main(gateway: str, names: str, status: str, folder: str, *command: str) -> None:
    told_to_stop: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: told_to_stop.append(number))
    if status and not os.read(int(status), 1):
        return
    try:
        child = subprocess.Popen(command, env={name: os.environ[name] for name in names.split(",") if name})
    except OSError as error:
        name = command[0].rpartition("/")[2]  # A caller may see this.
        sys.exit(f"Cannot run {name}: {error.strerror}. If it is a script, check its first line, such as #!/bin/sh.")
    try:
        os.close(0)  # The pipes are the child's alone, so that each side sees the other close them.
        os.close(1)
        waiting = threading.Thread(target=child.wait)
        waiting.start()
        while waiting.is_alive() and os.getppid() == int(gateway) and not told_to_stop:
            waiting.join(_POLL_SECONDS)
        os.killpg(0, signal.SIGTERM)
        waiting.join(_GRACE_SECONDS)
        if status and child.returncode is not None:
            with contextlib.suppress(OSError):
                os.write(int(status), b"%d" % child.returncode)
        if folder and os.getppid() != int(gateway):
            import shutil

            shutil.rmtree(folder, ignore_errors=True)
    finally:
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(*sys.argv[1:])
