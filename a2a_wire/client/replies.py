"""Converts an agent's result to our types: unchanged if it conforms, else repaired, else refused."""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import ValidationError

from a2a_wire.agent import Call
from a2a_wire.client.detection import Unrepairable
from a2a_wire.client.repair import Repair
from a2a_wire.client.transport import Link
from a2a_wire.documents import quote
from a2a_wire.errors import Unreadable
from a2a_wire.operations import Operation
from a2a_wire.types import ArtifactUpdate, Event, Message, Model, PushConfig, PushConfigPage, Task, TaskPage
from a2a_wire.v1 import EVENTS
from agent_cards.model import AgentCard
from agent_cards.reading import read_card

M = TypeVar("M", bound=Model)
T = TypeVar("T")


class ReplyReader:
    """Reads the results of one call. `turn` names the call if its task may already have artifacts."""

    def __init__(self, link: Link, operation: Operation, call: Call, *, turn: str = "") -> None:
        self._call = call
        self._link = link
        self._operation = operation
        self._repair = Repair(turn)

    def event(self, value: Any) -> Event | None:
        """`None` for a heartbeat."""
        if value is None or value == {}:
            return None
        value = self._translate(value)
        event = None
        if type(value) is dict and len(value) == 1:
            ((member, inner),) = value.items()
            event = _conformant(EVENTS[member], inner) if member in EVENTS else None
        if event is None or _has_empty_message(event):
            event = self._repaired(value, self._repair.event)
        if event is not None:
            self._repair.note(event)
        return event

    def task(self, value: Any) -> Task:
        value = self._translate(value)
        task = _conformant(Task, value)
        return task if task and not _has_empty_message(task) else self._repaired(value, self._repair.single_task)

    def task_page(self, value: Any) -> TaskPage:
        value = self._translate(value)
        return _conformant(TaskPage, value) or self._repaired(value, self._repair.task_page)

    def push_config(self, value: Any) -> PushConfig:
        return self._repaired(self._translate(value), self._repair.push_config)

    def push_config_page(self, value: Any) -> PushConfigPage:
        return self._repaired(self._translate(value), self._repair.push_config_page)

    def card(self, value: Any) -> AgentCard:
        reading = read_card(value if type(value) is dict else {})
        if reading.card is None:
            raise Unreadable(f"The agent's extended card is unusable: {reading.refusal}")
        return reading.card

    def _translate(self, value: Any) -> Any:
        return self._link.dialect.encoding.read_result(self._operation, value, self._report)

    def _report(self, kind: str) -> None:
        self._link.report(self._call, kind)

    def _repaired(self, value: Any, repair: Callable[[Any], T]) -> T:
        self._repair.kinds.clear()
        try:
            result = repair(value)
        except Unrepairable as error:
            raise Unreadable(f"The agent's reply is not A2A: {error}. It sent: {quote(error.value)}") from None
        for kind in sorted(self._repair.kinds):
            self._report(kind)
        return result


def _conformant(model: type[M], value: Any) -> M | None:
    """Validates strictly. An unknown field gives `None` too, since it may be a misspelling to repair."""
    try:
        result: M = model.__pydantic_validator__.validate_python(value, extra="forbid", by_name=False)
    except ValidationError:
        return None
    return result


def _has_empty_message(event: Event) -> bool:
    if isinstance(event, ArtifactUpdate):
        return False
    if isinstance(event, Message):
        return not event.parts
    if event.status.message and not event.status.message.parts:
        return True
    return isinstance(event, Task) and not all(message.parts for message in event.history)
