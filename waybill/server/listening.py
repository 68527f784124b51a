"""Binds the ports first, so that a start that cannot work fails at once."""

import errno
import os
import socket
from importlib.util import find_spec

from waybill.settings import Settings

BACKLOG = 4096


class StartFailure(Exception):
    """The server cannot start. The text says why and what to do."""


def listen(settings: Settings) -> socket.socket:
    """The HTTP socket. Connections made before the server is ready wait in its backlog."""
    if settings.grpc_port:
        if not find_spec("grpc"):
            raise StartFailure("`grpc_port` needs the grpc extra. Install Waybill again with `[grpc]`.")
        _bind(settings.host, settings.grpc_port, "--grpc-port").close()  # gRPC would share a taken port in silence.
    return _bind(settings.host, settings.port, "--port")


def _bind(host: str, port: int, flag: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        address = socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)[0][4]
        return socket.create_server(address, family=family, backlog=BACKLOG, dualstack_ipv6=host == "::")
    except (socket.gaierror, ValueError):
        raise StartFailure(f"--host {host} is not an address of this machine. Try 127.0.0.1 or 0.0.0.0.") from None
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise StartFailure(
                f"Port {port} is in use. Stop what is using it, or choose another with {flag}."
            ) from None
        reason = os.strerror(error.errno or 0)
        raise StartFailure(f"Cannot listen on {host} port {port}: {reason}. Check --host and {flag}.") from None
