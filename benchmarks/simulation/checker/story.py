"""One task's evidence, with its stored JSON read and its calls sorted by leg."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias, TypeVar

from benchmarks.simulation.evidence import AgentSettings, Evidence, Exchange, Job, Request, TaskEvidence

Json: TypeAlias = dict[str, Any]
Timed = TypeVar("Timed", bound=tuple[Any, ...])

SECOND = 1_000_000
FOR_EVER = 2**62
TERMINAL = frozenset({"completed", "failed", "canceled", "rejected"})
WAITING = frozenset({"input-required", "auth-required"})
TOOK_IT = frozenset({"ran", "replied", "repeat"})
STARTED_NO_WORK = frozenset({"no_connection", "circuit_open", "throttled", "credential_refused"})
"""The faults after which a gateway can be sure that its call did nothing."""

_WORDS = {
    f"TASK_STATE_{word.upper().replace('-', '_')}": word for word in TERMINAL | WAITING | {"submitted", "working"}
}


class Event(NamedTuple):
    seq: int
    at: int
    kind: str
    body: Json
    state: str
    """Empty for a chunk of an artifact."""
    text: str
    """Of its status message."""
    is_gateways: bool
    history: list[Json]


@dataclass(slots=True)
class LegStory:
    stored: Json
    agent: str
    began: int
    ended: int = FOR_EVER
    left_because: str = ""
    exchanges: list[Exchange] = field(default_factory=list)
    sends: list[Exchange] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)

    @property
    def job(self) -> Job | None:
        """The one that the gateway knows of."""
        return next((job for job in self.jobs if job.id == self.stored.get("remoteTask")), None)

    @property
    def seems_direct(self) -> bool:
        """The agent's answer was a message, and no task was seen to follow it."""
        return self.job is None and any(send.opened_with_message for send in self.sends)

    def has_fault(self, *kinds: str) -> bool:
        return any(exchange.fault in kinds for exchange in self.exchanges)


class Story:
    def __init__(self, task: TaskEvidence, evidence: Evidence, stories: dict[str, "Story"]) -> None:
        self.task, self.limits, self.agents, self.everyone = task, evidence.limits, evidence.agents, stories
        self.world = evidence
        self.progress: Json = json.loads(task.progress)
        self.decisions: list[Json] = self.progress.get("decisions", [])
        self.on_result = evidence.on_result
        self.events = [_read_event(*stored) for stored in task.journal]
        self.statuses = [event for event in self.events if event.state]
        self.legs = _read_legs(task, self.progress)
        self.leg = self.legs[-1]
        self.leg.left_because = self.statuses[-1].text if self.statuses else ""
        self.sends = [exchange for exchange in task.exchanges if exchange.message]
        self.lacking_tokens = [call for lapse in task.lapses for call in lapse.calls]
        """The calls that could not be made for want of the caller's token."""
        self.outcomes: list[Json] = [_last_outcome(request) for request in task.requests]
        self.ended_at = task.ended_at or FOR_EVER
        self.parent = stories.get(task.parent)
        self.ancestors: list[Story] = [*self.parent.ancestors, self.parent] if self.parent else []
        self.below: list[Story] = []
        for ancestor in self.ancestors:
            ancestor.below.append(self)

    def granted(self, *kinds: str) -> Iterator[Request]:
        """The commands of these kinds that were answered with success."""
        for request, outcome in zip(self.task.requests, self.outcomes, strict=True):
            if request.kind in kinds and request.outcomes and "fault" not in outcome:
                yield request

    def had_mishap(self, *kinds: str) -> bool:
        return any(kind in kinds for _, kind in self.task.mishaps)

    def settings(self, agent: str, since: int, until: int) -> list[AgentSettings]:
        """All that were in force at some moment of this time."""
        return in_force(self.agents[agent], since, until)

    def status_at(self, seq: int) -> Event | None:
        return next((event for event in reversed(self.statuses) if event.seq <= seq), None)

    def artifacts(self) -> dict[str, list[str]]:
        folded: dict[str, list[str]] = {}
        for event in self.events:
            if artifact := event.body.get("artifact"):
                earlier = folded.get(artifact["artifactId"], []) if event.body.get("append") else []
                folded[artifact["artifactId"]] = earlier + [part.get("text", "") for part in artifact["parts"]]
        return folded

    @property
    def renewal_bytes(self) -> int:
        """Of the two statuses around each new token. Only the real store refuses a message to a task that is full."""
        return 1200 * sum(request.renews for request in self.task.requests)

    @property
    def closing_job(self) -> Job | None:
        """The one on whose word the task ended. If a cancel crossed the agent's change of task, there is no telling."""
        crossed = any(job.replaced and job.state_at(self.ended_at) == "canceled" for job in self.leg.jobs)
        return self.leg.job if self.ended_by_agent and not (crossed and self.task.state == "canceled") else None

    @property
    def ended_by_agent(self) -> bool:
        return bool(self.task.ended_at and self.statuses and not self.statuses[-1].is_gateways)


def read_stories(evidence: Evidence) -> Iterable[Story]:
    stories: dict[str, Story] = {}
    for task in evidence.tasks.values():
        stories[task.id] = Story(task, evidence, stories)
    return stories.values()


def in_force(changes: Sequence[Timed], since: int, until: int) -> list[Timed]:
    """`changes` are in order, and each starts with its time."""
    before = [change for change in changes if change[0] <= since]
    return before[-1:] + [change for change in changes if since < change[0] <= until]


def did_nothing(send: Exchange) -> bool:
    """Whether the gateway has been given proof that the message started no work."""
    return send.fault in STARTED_NO_WORK or (send.answer in ("refused", "cannot_stream") and not send.fault)


def text_of(message: Json) -> str:
    return "".join([part.get("text", "") for part in message["parts"]])


def _read_event(seq: int, at: int, written: bytes, history: bytes) -> Event:
    ((kind, body),) = json.loads(written.decode()).items()
    if kind == "artifactUpdate":
        return Event(seq, at, kind, body, "", "", False, [])
    status, messages = body["status"], json.loads(history.decode()) if history else body.get("history", [])
    message = status.get("message")
    is_gateways = bool(message) and "waybill" in message.get("metadata", ())
    return Event(
        seq, at, kind, body, _WORDS[status["state"]], text_of(message) if message else "", is_gateways, messages
    )


def _last_outcome(request: Request) -> Json:
    outcome: Json = json.loads(request.outcomes[-1][1].decode()) if request.outcomes else {}
    return outcome


def _read_legs(task: TaskEvidence, progress: Json) -> list[LegStory]:
    legs = [LegStory(stored, stored["agentId"], stored["startedAt"]) for stored in progress["legs"]]
    for leg, following in pairwise(legs):
        leg.ended, leg.left_because = following.began, following.stored["because"]
    legs[-1].ended = task.ended_at or FOR_EVER
    owners: dict[str, LegStory] = {}
    for exchange in task.exchanges:
        leg = owners.get(exchange.remote_task) or next(
            (leg for leg in reversed(legs) if leg.agent == exchange.agent and leg.began <= exchange.at), legs[0]
        )
        leg.exchanges.append(exchange)
        if exchange.message:
            leg.sends.append(exchange)
            if exchange.job and exchange.job.id not in owners:
                owners[exchange.job.id] = leg
                leg.jobs.append(exchange.job)
    return legs
