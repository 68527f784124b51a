"""The connector for a chat endpoint. A task is one completion, of the conversation as the journal has it."""

import base64
from collections.abc import AsyncIterator
from contextlib import aclosing

from a2a_wire.agent import Call
from a2a_wire.errors import InvalidParams, LinkBroken, LinkError, NotDelivered
from a2a_wire.types import Message, Part, TaskState
from adapters.chat.chunks import ChatChunk
from adapters.chat.endpoint import ChatEndpoint, RequestRefused, chunks_of
from adapters.chat.prompts import INPUT_MODES, chat_messages, check_parts
from adapters.excerpts import line
from adapters.local.cards import local_card
from adapters.local.connector import ForwardingConnector
from adapters.local.files import OpenLink
from adapters.local.tasks import LocalTask
from agent_cards.model import AgentCard
from foundation.api import Problem
from foundation.outbound import HttpClient
from foundation.outbound.auth_headers import conceal
from gateway.limits import Limits
from registry.records import AgentRecord

_CUT_SHORT = "The answer was cut short at the model's limit of tokens."
_UNKNOWN_TYPE = "application/octet-stream"


class ChatConnector(ForwardingConnector):
    def __init__(self, record: AgentRecord, http: HttpClient, limits: Limits, open_link: OpenLink) -> None:
        assert record.settings.chat
        self._name = record.name
        self._source = record.settings.chat
        self._endpoint = ChatEndpoint(self._source.url, http)
        self._exchanges_tokens = bool(record.settings.auth and record.settings.auth.exchange)
        self._http = http
        self._limits = limits
        self._open_link = open_link

    async def card(self) -> AgentCard:
        """It leaves out the system prompt, which is not for callers."""
        await self._endpoint.probe(has_key=not self._exchanges_tokens)
        model = line(self._source.model, 100)
        return local_card(
            self._name,
            binding="CHAT",
            description=self._source.description or f"A conversation with the language model {model}.",
            version=model,
            input_modes=INPUT_MODES,
        )

    async def accept(self, message: Message) -> None:
        check_parts(await self._with_content(message))

    async def work(self, task: LocalTask, message: Message, call: Call) -> None:
        def concealed(text: str) -> str:
            return line(conceal(self._http.conceal(text), call.secrets), 1000)

        source, message = self._source, await self._with_content(message)
        earlier = await call.earlier_turns(source.turns) if call.earlier_turns else []
        body = {"model": source.model, "messages": chat_messages(source.system, earlier, message)}
        body_options = {"stream": True, "stream_options": {"include_usage": True}}
        try:
            async with (
                self._endpoint.complete(body | body_options, call.headers or {}) as response,
                aclosing(chunks_of(response, self._limits.event_bytes)) as chunks,
            ):
                task.start()
                await self._relay(chunks, task)
        except RequestRefused as refusal:
            task.fail(concealed(str(refusal)))
        except LinkError as error:
            error.args = (concealed(str(error)),)  # An endpoint may repeat the key in its own words.
            raise

    async def aclose(self) -> None:
        pass

    async def _with_content(self, message: Message) -> Message:
        """The gateway's own files go inline while they fit: an endpoint opens few links, and seldom reaches ours."""
        parts, room = [], self._limits.body_bytes
        for part in message.parts:
            try:
                download = await self._open_link(part.url) if part.url else None
                content = await download.read(room) if download else None
            except Problem as problem:  # A caller's bad link must not count as the endpoint being down.
                failure = NotDelivered if problem.status == 503 else InvalidParams
                raise failure(f"A file of the message cannot be read. {problem.detail}") from None
            if download and content is not None:
                room -= len(content)
                kind = part.media_type or download.headers.get("content-type", "").removesuffix(_UNKNOWN_TYPE)
                part = part.replace(url=None, raw=base64.b64encode(content).decode(), media_type=kind)
            parts.append(part)
        return message.replace(parts=parts)

    async def _relay(self, batches: AsyncIterator[list[ChatChunk]], task: LocalTask) -> None:
        finish_reason, refusal, tokens = None, "", None
        try:
            async for chunks in batches:
                if text := "".join(chunk.text for chunk in chunks):
                    task.write(Part(text=text))
                for chunk in chunks:
                    if chunk.error:
                        raise RequestRefused(f"The chat endpoint failed: {chunk.error}")
                    finish_reason, tokens = finish_reason or chunk.finish_reason, chunk.tokens or tokens
                    refusal = (refusal + chunk.refusal)[:4000]
        finally:
            task.report_usage(tokens=tokens)
        if finish_reason is None:
            raise LinkBroken("The chat endpoint stopped before the end of its answer.")
        if refusal or finish_reason == "content_filter":
            task.end(TaskState.REJECTED, [Part(text=refusal or "The endpoint's content filter stopped the answer.")])
        elif finish_reason == "length":
            task.end(TaskState.COMPLETED, [Part(text=_CUT_SHORT)])
