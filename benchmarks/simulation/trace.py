"""What happened in a world, step by step. It is put into words only when somebody is to read it."""

from collections.abc import Iterator

from a2a_wire.types import ArtifactUpdate, Message, StatusUpdate, Task
from benchmarks.simulation.clock import SECOND, START, Clock
from gateway.machine.effects import CallAgent, Effects, LookUp, Screen, Validate
from gateway.machine.inputs import (
    Ended,
    Failed,
    InboxRead,
    LookedUp,
    Received,
    Recovered,
    ResultScreened,
    Screened,
    Validated,
)
from gateway.machine.records import Command


class Trace:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.steps: list[tuple[int, str, str, object]] = []

    def note(self, task_id: str, who: str, what: object) -> None:
        """A step with no `task_id` concerns every task."""
        self.steps.append((self._clock.now, task_id, who, what))

    def lines(self, task_id: str = "") -> Iterator[str]:
        for at, about, who, what in self.steps:
            if not task_id or about in ("", task_id):
                yield f"{(at - START) / SECOND:9.4f} {about[:8]:8} {who:7} {_words(what)}"


def _words(what: object) -> str:
    match what:
        case Received():
            return f"call {what.call.attempt} brings {_words(what.event)}"
        case Failed():
            return f"call {what.call.attempt} fails: {what.error!r}"
        case Ended() | LookedUp() | Validated():
            return f"call {what.call.attempt}: {type(what).__name__}"
        case CallAgent():
            return f"call {what.call.attempt}: {what.operation.name} to {what.target.url} for leg {what.call.leg}"
        case Screened() | ResultScreened():
            decisions = what.verdict.decisions if isinstance(what, Screened) else what.decisions
            return f"call {what.call.attempt}: policies decide {[each.action for each in decisions]}"
        case LookUp() | Validate() | Screen():
            return f"call {what.call.attempt}: {type(what).__name__}"
        case Recovered():
            return f"takes the task up{', damaged,' * what.damaged} and {_words(what.inbox)}"
        case InboxRead():
            return f"reads commands {[item.number for item in what.items]}"
        case (int(number), Command() as command):
            said = _words(command.request.message) if command.request else command.ending and command.ending.text
            asks = [said, command.handoff and f"to {command.handoff.to}", command.if_seq and f"if {command.if_seq}"]
            return " ".join([f"command {number}: {command.kind}", *(str(ask) for ask in asks if ask)])
        case Effects():
            events = [f"{entry.seq} {_words(entry.event)}" for entry in what.entries]
            outcomes = [f"command {n} {o.fault.type if o.fault else 'done'}" for n, o in what.outcomes.items()]
            spent = [f"spent {what.spent.usd}"] * bool(what.spent.usd)
            return "commits " + "; ".join(events + outcomes + spent + ["release"] * what.release)
        case Task() | StatusUpdate():
            message = what.status.message
            return f"{type(what).__name__} {what.status.state.word} {_words(message) if message else ''}".rstrip()
        case ArtifactUpdate():
            return f"chunk of {what.artifact.artifact_id}"
        case Message():
            return repr("".join(part.text or "" for part in what.parts)[:90])
    return what if isinstance(what, str) else type(what).__name__
