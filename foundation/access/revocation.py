"""A credential that is revoked or expires loses what it has open, on every route."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from foundation.api import Problem
from foundation.background import Background

_GRACE_SECONDS = 0.25  # Lets a quick request finish, such as the one that revokes its own key.


class _Exchange:
    """One request's response, which can be ended from outside. The application then sees its client leave."""

    __slots__ = ("credential_id", "cut", "open", "send", "started")

    def __init__(self, send: Send) -> None:
        self.send = send
        self.credential_id: str | None = None
        self.started = self.cut = False
        self.open = True

    async def relay(self, message: Message) -> None:
        if self.cut:
            raise ConnectionResetError("The credential has ended.")
        if not self.started:
            self.started = True
            self.open = not any(name == b"content-length" for name, _ in message.get("headers", ()))
        elif not message.get("more_body"):
            self.open = False
        await self.send(message)

    async def end(self) -> None:
        if not self.open:
            return
        self.open, self.cut = False, True
        body = b""
        if not self.started:
            challenge = {"WWW-Authenticate": 'Bearer error="invalid_token"'}
            refusal = Problem(401, "The credential was revoked or has expired.", headers=challenge).response()
            body = bytes(refusal.body)
            await self.send({"type": "http.response.start", "status": 401, "headers": refusal.raw_headers})
        await self.send({"type": "http.response.body", "body": body})


class Revocations:
    def __init__(self, background: Background) -> None:
        self._background = background
        self._listeners: list[Callable[[str], None]] = []
        self._current: ContextVar[_Exchange | None] = ContextVar("exchange", default=None)
        self._exchanges: dict[str, set[_Exchange]] = {}

    def listen(self, listener: Callable[[str], None]) -> None:
        self._listeners.append(listener)

    def hold(self, credential_id: str) -> None:
        """Ties the HTTP request that is being served, if there is one, to its credential."""
        if (exchange := self._current.get()) and exchange.open and exchange.credential_id is None:
            exchange.credential_id = credential_id
            self._exchanges.setdefault(credential_id, set()).add(exchange)

    def announce(self, credential_id: str) -> None:
        for listener in self._listeners:
            listener(credential_id)
        if held := self._exchanges.get(credential_id):
            self._background.spawn(_end(list(held)))

    def middleware(self, app: ASGIApp) -> ASGIApp:
        async def serve(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] != "http":
                return await app(scope, receive, send)
            exchange = _Exchange(send)
            token = self._current.set(exchange)
            try:
                await app(scope, receive, exchange.relay)
            except Exception:
                if not exchange.cut:
                    raise
            finally:
                self._current.reset(token)
                self._release(exchange)
            return None

        return serve

    def _release(self, exchange: _Exchange) -> None:
        exchange.open = False
        if exchange.credential_id is not None:
            held = self._exchanges[exchange.credential_id]
            held.discard(exchange)
            if not held:
                del self._exchanges[exchange.credential_id]


async def _end(held: list[_Exchange]) -> None:
    await asyncio.sleep(_GRACE_SECONDS)
    await asyncio.gather(*(exchange.end() for exchange in held), return_exceptions=True)
