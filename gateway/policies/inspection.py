"""Applies an agent's policies to one message, call or file: detectors and patterns first, then each `url` in turn."""

import asyncio
import base64
import logging
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from pydantic_core import to_json

from a2a_wire.errors import A2AError, Unreadable
from a2a_wire.types import Artifact, ArtifactUpdate, Event, Message, Metadata, Part, SendRequest, Task
from foundation.callers import Caller
from foundation.outbound import HttpClient
from gateway.delegation.extension import KEY, without_ours
from gateway.machine.records import PolicyDecision, Verdict
from gateway.policies.remote import NoRuling, ask
from gateway.policies.rules import Rules
from gateway.policies.scan import Scan, run_key, without_clashes
from gateway.policies.streams import StreamScan
from gateway.policies.texts import with_content
from gateway.rules.carriers import carriers_of, with_carriers
from gateway.rules.file_urls import FileRef

log = logging.getLogger(__name__)

Subject = TypeVar("Subject")
Scanned = TypeVar("Scanned")
ReadFile: TypeAlias = Callable[[FileRef], Awaitable[bytes | None]]
"""Gives `None` for a file that is too large, or cannot be had."""

_WITHHELD = "[withheld by a policy]"
_REASON_CHARACTERS = 200
_BEFORE_CHARACTERS = 256
_THREAD_WEIGHT = 128 * 1024
"""A larger scan would hold up the event loop."""
_MESSAGE_FILE_BYTES = 32 * 1024 * 1024
"""Once this much of one message's files has been read, the rest count as unreadable."""


class Inspection:
    def __init__(self, rules: Rules, http: HttpClient, caller: Caller, task_id: str) -> None:
        self.rules = rules
        self._http = http
        self._caller = caller
        self._task_id = task_id
        self._unread: set[str] = set()
        self._scan = Scan(rules, own_files=self._unread)
        self._stream: StreamScan | None = None
        self._decisions: list[PolicyDecision] = []
        self._said: dict[Hashable, str] = {}
        """The end of the text that has passed, by artifact id and by run."""

    def take_decisions(self) -> tuple[PolicyDecision, ...]:
        """Those made since the last call."""
        decisions, self._decisions = (*self._decisions, *self._scan.take_decisions()), []
        return decisions

    def verdict(self) -> Verdict:
        return Verdict(policies=self.rules.version, decisions=self.take_decisions())

    # What goes to an agent

    async def request(self, request: SendRequest, files: Mapping[str, FileRef], read: ReadFile) -> SendRequest:
        """The request as it may be stored and sent. `files` are the gateway's own among its parts, by URL."""
        given = request.message.parts
        opened = await self._opened(given, files, read) if files else given
        request = request.replace(message=request.message.replace(parts=opened)) if files else request
        request = await _scanning(self._scan.request, request, opened, request.metadata, request.message.metadata)
        if self.rules.remote and not self._is_denied():
            message = request.message
            message = message.replace(parts=await self._ask(message.parts, request.metadata, message.metadata))
            request = _emptied(request) if self._is_denied() else request.replace(message=message)
        if not files:
            return request
        # An upload cannot change, so it may go by its link. A relayed file can, so what was read is what is sent.
        links = {
            inline.raw: part.url
            for part, inline in zip(given, opened, strict=True)
            if part.url and inline.raw is not None and (self.rules.changes_nothing or not files[part.url].task_id)
        }
        parts = [
            each.replace(raw=None, url=links[each.raw]) if each.raw in links else each for each in request.message.parts
        ]
        return request.replace(message=request.message.replace(parts=parts))

    async def conversation(self, task: Task) -> Task:
        """For a briefing, which labels each of an agent's chunks and would so hide a match that is split among them."""
        return await _scanning(self._scan.task, task, _parts_of(task))

    async def redacted(self, message: Message) -> Message:
        return (await _scanning(self._scan.chunks, [message], message.parts))[0]

    async def _opened(self, parts: list[Part], files: Mapping[str, FileRef], read: ReadFile) -> list[Part]:
        opened, size = [], 0
        for part in parts:
            if part.url and part.url in files:
                content = await read(files[part.url]) if size < _MESSAGE_FILE_BYTES else None
                if content is None:
                    self._unread.add(part.url)
                else:
                    part, size = with_content(part, content), size + len(content)
            opened.append(part)
        return opened

    # What comes back

    async def event(self, event: Event | None) -> list[Event]:
        """The events that can be passed on now. `None` says that no more text can follow."""
        stream = self._stream = self._stream or StreamScan(self._scan)
        events = (
            await _scanning(stream.add, event, _parts_of(event), *_metadata_of(event)) if event else stream.finish()
        )
        return [await self._ask_about(each) for each in events] if self.rules.remote else events

    async def error(self, error: Exception) -> Exception:
        """Nobody can approve an error, so what would be held is cut."""
        if isinstance(error, Unreadable) and not self.rules.changes_nothing:  # Its quotation may end in half a match.
            return Unreadable(_WITHHELD)
        scan = Scan(self.rules, can_hold=False)
        if not isinstance(error, A2AError):
            error.args = (scan.text(str(error)),)
            self._decisions += scan.take_decisions()
            return error
        text, metadata, details = scan.value([error.message, error.metadata, error.details])
        self._decisions += scan.take_decisions()
        if self.rules.remote and not self._is_denied():
            said = [Part(text=text), *([Part(data=details)] if details else [])]
            if (parts := await self._ask(said, metadata, can_hold=False)) is not said:
                text, metadata, details = "".join(part.text or "" for part in parts), {}, []
        return type(error)(text, metadata=metadata, details=details, retry_after=error.retry_after)

    async def download(self, content: bytes | None) -> bytes | None:
        """What may be served of a relayed file. `None` is one that is too large to read, or is to be left out."""
        if content is None:
            (scan := Scan(self.rules, can_hold=False)).refuses_unreadable()
            self._decisions += scan.take_decisions()
        parts = await self.unheld([] if content is None else [with_content(Part(raw=""), content)])
        return base64.b64decode(parts[0].raw) if parts and parts[0].raw is not None else None

    async def unheld(self, parts: list[Part]) -> list[Part]:
        """For a result that cannot wait for an approval, so that what would be held is cut."""
        scan = Scan(self.rules, can_hold=False)
        parts = await _scanning(scan.parts, parts, parts)
        self._decisions += scan.take_decisions()
        return await self._ask(parts, can_hold=False) if self.rules.remote and not self._is_denied() else parts

    async def _ask_about(self, event: Event) -> Event:
        carriers, parts = carriers_of(event), _parts_of(event)
        artifacts = [each for each in carriers if isinstance(each, Artifact) and (each.name or each.description)]
        labels = [{"artifactName": each.name, "artifactDescription": each.description} for each in artifacts]
        metadata = [*_metadata_of(event), *labels]
        if self._is_denied() or not (parts or any(metadata)):
            return event
        rewritten = await self._ask(parts, *metadata, before=self._text_before(event))
        if rewritten is parts or self._is_denied() or not carriers:
            return event
        if len(carriers) == 1:
            return with_carriers(event, [carriers[0].replace(parts=rewritten)])
        # A snapshot's parts cannot be given back to their messages and artifacts, so each is asked about by itself.
        return with_carriers(
            event, [each.replace(parts=await self._ask(each.parts, each.metadata)) for each in carriers]
        )

    def _text_before(self, event: Event) -> str:
        """The end of the text that a chunk goes on from. The event's own text is noted for the next."""
        before = ""
        for carrier in carriers_of(event):
            run = run_key(carrier)
            own = carrier.artifact_id if isinstance(carrier, Artifact) else run
            is_append = isinstance(event, ArtifactUpdate) and event.append and own in self._said
            before = self._said.get(own if is_append else run, "")
            text = before + "".join(part.text or "" for part in carrier.parts)
            self._said[own] = self._said[run] = text[-_BEFORE_CHARACTERS:]
        return "" if isinstance(event, Task) else before

    # Policies with a URL

    async def _ask(
        self, parts: list[Part], *metadata: Metadata | None, before: str = "", can_hold: bool = True
    ) -> list[Part]:
        """Gives the same list unless a policy has changed it."""
        rules = self.rules
        question: dict[str, Any] = {
            "phase": rules.phase,
            "caller": self._caller.name,
            "workspace": self._caller.workspace or None,
            "agent": rules.agent,
            "taskId": self._task_id,
            "before": before,
            "metadata": without_clashes([item for each in metadata for item in (_shown(each) or {}).items()]),
        }
        for name, policy in rules.remote.items():
            try:
                ruling = await ask(self._http, policy, question | {"parts": [part.to_dict() for part in parts]})
            except NoRuling as failure:
                log.warning("The policy %s fails %s. %s", name, policy.fail, failure)
                action, reason = "deny" if policy.fail == "closed" else "allow", str(failure)
            else:
                if ruling.action == "allow":
                    continue
                action, reason = ruling.action, Scan(rules, can_hold=False).text(ruling.reason)[:_REASON_CHARACTERS]
                if action == "rewrite":
                    parts = [part.replace(metadata=without_ours(part.metadata)) for part in ruling.parts or ()]
                elif action == "hold" and not can_hold:
                    action, parts = "redact", [Part(text=_WITHHELD)]
            decision = {"policy": name, "phase": rules.phase, "agent": rules.agent, "action": action, "reason": reason}
            self._decisions.append(PolicyDecision.model_validate(decision))
            if action == "deny":
                return [Part(text=_WITHHELD)]
        return parts

    def _is_denied(self) -> bool:
        self._decisions += self._scan.take_decisions()
        return any(decision.action == "deny" for decision in self._decisions)


async def _scanning(
    scan: Callable[[Subject], Scanned], subject: Subject, parts: Sequence[Part], *metadata: Metadata | None
) -> Scanned:
    """Each value of JSON is scanned by itself, so its size counts for more than a text's."""
    weight = sum([20 * len(to_json(each)) for each in metadata if each])
    for part in parts:
        weight += 200 + len(part.text or part.raw or part.url or "")
        if part.has_data or part.metadata:
            weight += 20 * len(to_json([part.data if part.has_data else None, part.metadata]))
    return await asyncio.to_thread(scan, subject) if weight > _THREAD_WEIGHT else scan(subject)


def _metadata_of(event: Event) -> list[Metadata | None]:
    return [event.metadata, *[carrier.metadata for carrier in carriers_of(event) if carrier is not event]]


def _parts_of(event: Event) -> list[Part]:
    return [part for carrier in carriers_of(event) for part in carrier.parts]


def _shown(metadata: Metadata | None) -> Metadata | None:
    """Without the delegation token, which is a credential."""
    notes = (metadata or {}).get(KEY)
    if not (metadata and isinstance(notes, dict)):
        return metadata
    return metadata | {KEY: {key: value for key, value in notes.items() if key != "parent"}}


def _emptied(request: SendRequest) -> SendRequest:
    """A URL does not say what it has matched, so nothing is kept of what it denies."""
    said = request.message
    message = Message(message_id=said.message_id, role=said.role, parts=[Part(text=_WITHHELD)])
    return SendRequest(message=message.replace(context_id=said.context_id, task_id=said.task_id))
