"""`/v1/models` and `/v1/chat/completions`. A2A 0.3's own `/v1` paths are below an agent's URL, so they cannot clash."""

import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic_core import to_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope, Send

from a2a_wire.agent import Call
from a2a_wire.errors import AgentNotFound
from a2a_wire.headers import event_id, gather, read_trace
from a2a_wire.server.body import RequestLimits, read_body, read_json
from a2a_wire.server.disconnects import while_connected
from a2a_wire.server.dispatch import as_a2a_error
from a2a_wire.server.replies import at_clients_pace
from a2a_wire.server.sse import EventStream, frame
from adapters.completions.completion import ChatCompletion
from adapters.completions.conversations import ChatRecord, RequestEnd, RetrySigns
from adapters.completions.failures import ChatFailure
from adapters.completions.fingerprints import Fingerprints
from adapters.completions.replies import ReplyWriter
from adapters.completions.request import ChatRequest, read_chat_request
from adapters.completions.store import ChatStore
from adapters.excerpts import line
from foundation.callers import Caller
from foundation.database import StoreUnavailable
from gateway.delegation.terms import MICRO
from gateway.outages import outage_as_error
from gateway.resolver import AgentResolver
from registry.records import AgentRecord

_KEEP_ALIVE_SECONDS = 15


@dataclass
class ChatApi:
    resolver: AgentResolver
    store: ChatStore
    limits: RequestLimits
    fingerprint_key: bytes
    base_url: str
    blocking_calls: int = 0
    """How many clients wait for a whole reply. A graceful stop gives them time."""

    def routes(self) -> list[BaseRoute]:
        return [
            Route("/v1/models", self._models),
            Route("/v1/models/{name}", self._models),
            Route("/v1/chat/completions", _PlainAsgi(self._complete), methods=["POST"]),
        ]

    async def _models(self, request: Request) -> Response:
        registry = self.resolver.registry
        try:
            caller = (await self.resolver(request.headers)).caller
            if name := request.path_params.get("name"):
                return _json_response(to_json(_model(self._find(name, caller))))
        except Exception as error:
            return _refusal(_as_failure(error))
        models = [_model(agent) for agent in registry.registered() if registry.offers(caller, agent)]
        return _json_response(to_json({"object": "list", "data": models}))

    async def _complete(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = gather([(name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]])
        events = EventStream(receive, send, dict, _KEEP_ALIVE_SECONDS)
        with contextlib.ExitStack() as stack:
            try:
                requester = await self.resolver(headers)
                room = stack.enter_context(requester.room())
                document = read_json(await read_body(receive, headers, self.limits, room), headers, self.limits.nesting)
                request = read_chat_request(document, self.base_url)
                del document
                # The room is not handed to the task, since the history is held for as long as the request is open.
                frames = self._reply(requester.caller, request, Call(trace=read_trace(headers), received=headers))
                if request.stream:
                    await events.run(frames, open_within=_KEEP_ALIVE_SECONDS)
                    return
                response = _json_response(await while_connected(receive, self._whole(frames)))
            except ClientDisconnect:
                return
            except Exception as error:
                failure = _as_failure(error)
                if events.opened:
                    await events.close(frame(failure.body))
                    return
                response = _refusal(failure)
            await response(scope, receive, at_clients_pace(send))

    async def _reply(self, caller: Caller, request: ChatRequest, call: Call) -> AsyncGenerator[bytes, None]:
        """The response's body. A client that leaves ends its wait, and not its task."""
        agent, key = self._find(request.model, caller), call.received.get("idempotency-key", "")
        fingerprints = Fingerprints(self.fingerprint_key, caller.id, agent.id, request, key)
        completion = ChatCompletion(self.resolver.gateway, agent, caller, request, call, self.base_url)
        with outage_as_error():
            chat = await self.store.begin(fingerprints, _retry_signs(call.received))
        writer = ReplyWriter(completion, chat.state.message_id, agent.name)
        try:
            with outage_as_error():
                async with contextlib.aclosing(completion.run(chat)) as pieces:
                    async for text in pieces:
                        if text and request.stream:
                            yield writer.piece(text)
                assert completion.reply
                await self.store.replied(chat, fingerprints.with_reply(completion.content.text), completion.reply)
        except Exception as error:
            failure = _as_failure(error, completion.task_id)
            await self._note_end(chat, RequestEnd.DEFERRED if failure.may_retry else RequestEnd.FAILED)
            raise failure from None
        except BaseException:
            await self._note_end(chat, RequestEnd.LEFT)
            raise
        yield writer.ending(include_usage=request.include_usage) if request.stream else writer.whole()

    async def _whole(self, frames: AsyncGenerator[bytes, None]) -> bytes:
        self.blocking_calls += 1
        try:
            return b"".join([data async for data in frames])
        finally:
            self.blocking_calls -= 1

    async def _note_end(self, chat: ChatRecord, end: RequestEnd) -> None:
        with contextlib.suppress(StoreUnavailable):
            await self.store.ended(chat, end)

    def _find(self, model: str, caller: Caller) -> AgentRecord:
        name = line(model, 64).lower()
        try:
            return self.resolver.registry.find(name, caller, needs_card=False)
        except AgentNotFound:
            self.resolver.audit.record(caller, "agent.call", name, outcome="refused")
            raise


@dataclass(frozen=True)
class _PlainAsgi:
    """Starlette would take a bare function for one that is given a `Request`."""

    serve: Callable[[Scope, Receive, Send], Awaitable[None]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.serve(scope, receive, send)


def _model(agent: AgentRecord) -> dict[str, Any]:
    model = {"id": agent.name, "object": "model", "created": agent.created_at // MICRO, "owned_by": "waybill"}
    return model | {"description": line(agent.card.description, 500)}


def _retry_signs(headers: Mapping[str, str]) -> RetrySigns:
    return RetrySigns(event_id(headers.get("x-stainless-retry-count", "")), bool(headers.get("idempotency-key")))


def _as_failure(error: Exception, task_id: str = "") -> ChatFailure:
    return error if isinstance(error, ChatFailure) else ChatFailure.of_error(as_a2a_error(error), task_id)


def _refusal(failure: ChatFailure) -> Response:
    return Response(failure.body, failure.status, failure.headers, "application/json")


_json_response = partial(Response, headers={"cache-control": "no-store"}, media_type="application/json")
