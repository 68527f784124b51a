"""Extends uvicorn's HTTP connection so that it is safe to expose without a proxy."""

import asyncio
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from foundation.api import Problem
from waybill.server.waiting_connections import IDLE, STRANGERS, WaitingConnections

HEAD_BYTES = 64 * 1024
HEAD_SECONDS = 75
PROGRESS_BYTES = 1024


class _JoinsHead:
    """Stands for the transport of one response. Sends its head with its first bytes, and drops a stalled client."""

    __slots__ = ("_connection", "_head", "_transport")

    def __init__(self, connection: HttpToolsProtocol) -> None:
        self._connection = connection
        self._transport = connection.transport
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
            self._connection.loop.call_soon(self._flush)
        elif self._head:
            head, self._head = self._head, b""
            self._transport.writelines((head, data))
        else:
            self._transport.write(data)

    def close(self) -> None:
        self._flush()
        if self._connection.flow.write_paused and not self._connection.cycle.response_complete:
            self._transport.abort()  # The client has stalled, and a close would wait for it to take the rest.
        else:
            self._transport.close()

    def _flush(self) -> None:
        if self._head and not self._transport.is_closing():
            self._transport.write(self._head)
        self._head = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class HttpConnection(HttpToolsProtocol):
    """Bounds the size of a request's head and the wait for it, and drops a request whose body has stalled.

    It also declines an offer to upgrade. Java's HTTP client makes one on every http:// request, and the parser would
    take the body for the start of HTTP/2.
    """

    # With these in its dictionary too, that would be too large to share its keys with other connections'.
    __slots__ = (
        "_body_bytes",
        "_body_deadline",
        "_body_seconds",
        "_head_bytes",
        "_head_deadline",
        "_in_head",
        "_waiting",
    )

    def __init__(self, waiting: WaitingConnections, body_seconds: float, **options: Any) -> None:
        super().__init__(**options)
        self._waiting = waiting
        self._body_seconds = body_seconds
        self._in_head = True
        self._head_bytes = self._body_bytes = 0
        self._head_deadline: asyncio.TimerHandle | None = None
        self._body_deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_head()
        self._waiting.add(transport, STRANGERS)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        self._waiting.discard(self.transport)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        if self._in_head:
            self._head_bytes += len(data)
        self._body_bytes += len(data)
        try:
            self._parse(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.send_400_response("This is not a valid HTTP/1.1 request. Check the scheme and the port.")
            return
        if self._head_bytes > HEAD_BYTES:
            self.send_400_response("The request's line and headers are too large.")
        elif self.cycle is None or self.cycle.response_complete:
            self._await_head()
            self._waiting.add(self.transport, STRANGERS)
        elif not self._in_head and self._body_deadline is None:
            self._await_body()
            self._waiting.add(self.transport, self._credential())

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle.response_complete and not self.transport.is_closing():
            self._waiting.add(self.transport, IDLE if self._in_head else STRANGERS)

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            self._in_head, self._head_bytes = False, 0
            self._stop_waiting()
            super().on_headers_complete()
            self.cycle.transport = cast(asyncio.Transport, _JoinsHead(self))

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            self._in_head = True
            self._stop_waiting()
            self._waiting.discard(self.transport)
            super().on_message_complete()

    def _parse(self, data: bytes) -> None:
        while True:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as offer:
                kept = [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
                if len(kept) == len(self.headers):  # CONNECT
                    raise
                line = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
                data = b"\r\n".join([line, *kept, b"", data[offer.args[0] :]])
                self.parser = httptools.HttpRequestParser(self)

    def _await_head(self) -> None:
        if self._head_deadline is None:
            self._head_deadline = self.loop.call_later(HEAD_SECONDS, self.transport.close)

    def _credential(self) -> bytes:
        """It need not be checked here: a request with a bad one is answered at once, and then is a stranger's."""
        headers = dict(self.headers)
        return headers.get(b"authorization") or headers.get(b"cookie") or STRANGERS

    def _await_body(self) -> None:
        self._body_bytes = PROGRESS_BYTES if self._is_held_up() else 0
        self._body_deadline = self.loop.call_later(self._body_seconds, self._check_progress)

    def _is_held_up(self) -> bool:
        """Whether it is the server that is not reading, as while the request waits for room."""
        return self.flow.read_paused or (self.cycle.waiting_for_100_continue and not self.cycle.response_started)

    def _check_progress(self) -> None:
        if self._body_bytes >= PROGRESS_BYTES or self._is_held_up():
            self._await_body()
            return
        if not self.cycle.response_started:
            detail = "The request's body stopped arriving (`limits.body_seconds`). Send it again."
            response = Problem(408, detail, headers={"Connection": "close"}).response()
            head = [b"HTTP/1.1 408 Request Timeout", *(b"%s: %s" % header for header in response.raw_headers)]
            self.transport.write(b"\r\n".join([*head, b"", response.body]))
        self.transport.close()

    def _stop_waiting(self) -> None:
        if self._body_deadline is not None:
            self._body_deadline.cancel()
            self._body_deadline = None
        if self._head_deadline is not None:
            self._head_deadline.cancel()
            self._head_deadline = None
