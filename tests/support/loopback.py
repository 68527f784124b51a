"""Ports and servers on loopback."""

import asyncio
import contextlib
import random
import socket
import threading

import uvicorn

from tests.support.waiting import PATIENCE, wait_for

_ports = iter(random.SystemRandom().sample(range(15000, 32000), 17000))


def free_port():
    """A port below the range that the kernel hands out, so that it stays free while its server restarts."""
    for port in _ports:
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("No port is free.")


class Served:
    """An ASGI app on a thread of its own, so that sync and async tests can both call it. A context manager."""

    def __init__(self, app, *, port=None, **uvicorn_options):
        self.port = port or free_port()
        self.url = f"{'https' if 'ssl_certfile' in uvicorn_options else 'http'}://127.0.0.1:{self.port}"
        self._config = uvicorn.Config(
            app, port=self.port, log_config=None, access_log=False, timeout_keep_alive=600, **uvicorn_options
        )
        self._thread = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._server = uvicorn.Server(self._config)
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)
        self._thread.start()
        wait_for(lambda: self._server.started or not self._thread.is_alive(), f"a server at {self.url}")
        assert self._server.started, f"The server at {self.url} did not start."
        return self

    def cut_connections(self):
        """Drops every open connection, and goes on serving."""

        async def cut():
            for connection in list(self._server.server_state.connections):
                connection.transport.abort()

        asyncio.run_coroutine_threadsafe(cut(), self._loop).result(PATIENCE)

    def stop(self):
        if self._thread is not None:
            self.cut_connections()
            self._server.should_exit = self._server.force_exit = True
            self._thread.join(PATIENCE)
            self._thread = None

    async def _serve(self):
        self._loop = asyncio.get_running_loop()
        await self._server.serve()
