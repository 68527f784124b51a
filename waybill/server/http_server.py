"""uvicorn's server, configured for Waybill, with the steps of a stop that drops no connection."""

import asyncio
import contextlib
import socket
import ssl
from functools import partial
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp

from foundation.open_files import open_file_limit
from waybill.embedded_server import EmbeddedServer
from waybill.server.connection import HttpConnection
from waybill.server.listening import BACKLOG
from waybill.server.waiting_connections import WaitingConnections
from waybill.settings import Settings

_IDLE_SECONDS = 1


class HttpServer(EmbeddedServer):
    def __init__(
        self, settings: Settings, application: ASGIApp, listener: socket.socket, tls: ssl.SSLContext | None
    ) -> None:
        self._limits = settings.limits
        self._waiting = WaitingConnections(settings.limits.unfinished_requests, most_files=open_file_limit() // 2)
        self._listener = listener
        config = uvicorn.Config(
            application,
            http=self._new_connection,  # type: ignore[arg-type]
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,  # A URL may carry a secret. The audit log says who called what.
            server_header=False,
            backlog=BACKLOG,
            proxy_headers=bool(settings.trusted_proxies),
            forwarded_allow_ips=[str(network) for network in settings.trusted_proxies],
            ssl_context_factory=(lambda *_: tls) if tls else None,
            timeout_keep_alive=75,  # Longer than a load balancer's usual 60 s, so that it is the one to close.
        )
        super().__init__(config)

    async def serve_until_closed(self) -> None:
        await self.serve([self._listener])

    def reload(self, settings: Settings) -> None:
        self._waiting.most_unfinished = settings.limits.unfinished_requests

    @property
    def is_answering(self) -> bool:
        """Whether a request waits for the start of its response."""
        return any(each.cycle and not each.cycle.response_started for each in self._connections())

    async def stop_accepting(self) -> None:
        """Refuses new connections, so that a proxy goes to another node, and gives each open one a last request.

        A proxy cannot repeat a POST whose connection was closed under it. So an idle connection gets a moment in
        which to be used, and is then closed by its response's `Connection: close`.
        """
        while not self.started:
            await asyncio.sleep(0.01)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_IDLE_SECONDS):
                await asyncio.gather(*map(self._adopt, self._close_listener()))
                while any(each.cycle is None or each.cycle.response_complete for each in self._retire()):
                    await asyncio.sleep(0.02)
        for connection in self._connections():
            connection.shutdown()

    def close(self, seconds: float) -> None:
        """Makes `serve_until_closed` return. The responses that are still being written get this long."""
        self.config.timeout_graceful_shutdown = seconds  # type: ignore[assignment]
        self.should_exit = True

    def _new_connection(self, **options: Any) -> HttpConnection:
        return HttpConnection(self._waiting, self._limits.body_seconds, **options)

    def _close_listener(self) -> list[socket.socket]:
        """Gives the connections that were still in its backlog, which closing it would reset."""
        accepted = []
        with self._listener.dup() as last, contextlib.suppress(OSError):
            for server in self.servers:
                server.close()
            self._listener.close()
            last.setblocking(False)
            while True:
                accepted.append(last.accept()[0])
        return accepted

    async def _adopt(self, accepted: socket.socket) -> None:
        protocol = partial(self._new_connection, config=self.config, server_state=self.server_state, app_state={})
        with contextlib.suppress(OSError):
            await asyncio.get_running_loop().connect_accepted_socket(protocol, accepted, ssl=self.config.ssl)

    def _retire(self) -> list[HttpConnection]:
        for connection in (connections := self._connections()):
            connection.retire(within=0)
        return connections

    def _connections(self) -> list[HttpConnection]:
        return cast(list[HttpConnection], list(self.server_state.connections))
