"""Ends an example that looks up or calls anything but loopback, so that a new kind of telemetry is noticed.

Python imports this at start, from PYTHONPATH. It sees the `socket` module only, not a compiled library's own sockets.
"""

import os
import sys
import traceback
from typing import Any

LOOPBACK = (None, "localhost", "127.0.0.1", "::1")


def watch(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if (host.decode() if isinstance(host, bytes) else host) not in LOOPBACK:
        traceback.print_stack()
        print(f"Stopped before it reached {host}. Turn that off in offline.env.", file=sys.stderr, flush=True)
        os._exit(1)  # Telemetry would swallow an exception.


sys.addaudithook(watch)
