"""Reads the tokens and dollars that an agent's framework reports in its own metadata. No I/O."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final, NamedTuple

from a2a_wire.types import ArtifactUpdate, Event, Message, Metadata, Role, StatusUpdate, Task
from gateway.delegation.extension import MOST_DOLLARS, MOST_QUANTITY, Usage

_MILLION: Final = 1_000_000


class UsageReader(NamedTuple):
    """An agent's `usage` setting. `tokens` and `usd` are paths, with dots between their keys."""

    tokens: str | None = None
    usd: str | None = None
    usd_per_million_tokens: float | None = None
    per_message: bool = False

    def total(self, event: Event, so_far: Usage, has_heard: Callable[[Message], bool]) -> Usage | None:
        """The leg's total with this event, or `None` if the event reports nothing."""
        reports = list(_new_reports(event, has_heard) if self.per_message else [_all_metadata(event)])
        tokens = self._figure(reports, self.tokens, so_far.tokens, MOST_QUANTITY)
        usd = self._figure(reports, self.usd, so_far.usd, MOST_DOLLARS)
        if tokens is None and usd is None:
            return None
        return Usage(tokens=None if tokens is None else round(tokens), usd=usd)

    def priced(self, usage: Usage) -> Usage:
        """With the cost of its tokens, unless it has dollars of its own."""
        if usage.usd is not None or usage.tokens is None or self.usd_per_million_tokens is None:
            return usage
        return usage.replace(usd=min(usage.tokens * self.usd_per_million_tokens / _MILLION, MOST_DOLLARS))

    def _figure(
        self, reports: list[list[Metadata | None]], path: str | None, so_far: float | None, most: float
    ) -> float | None:
        if path is None:
            return None
        figures = [max(found) for places in reports if (found := _numbers_at(places, path, most))]
        if not figures:
            return None
        return min(sum(figures) + (so_far or 0), most) if self.per_message else figures[0]


def _all_metadata(event: Event) -> list[Metadata | None]:
    places = [event.metadata, *(message.metadata for message in _messages(event))]
    if isinstance(event, ArtifactUpdate):
        places.append(event.artifact.metadata)
    elif isinstance(event, Task):
        places += [artifact.metadata for artifact in event.artifacts or ()]
    return places


def _new_reports(event: Event, has_heard: Callable[[Message], bool]) -> Iterator[list[Metadata | None]]:
    """The places in which each new message or chunk may report. A snapshot's own metadata repeats an earlier one's."""
    if isinstance(event, ArtifactUpdate):
        yield [event.metadata, event.artifact.metadata]
    for message in {message.message_id: message for message in _messages(event) if not has_heard(message)}.values():
        yield [message.metadata, event.metadata if isinstance(event, StatusUpdate) else None]


def _messages(event: Event) -> list[Message]:
    """The agent's own. What a caller wrote comes back in the history, and must not count."""
    if isinstance(event, ArtifactUpdate):
        return []
    if isinstance(event, Message):
        return [event] if event.role is Role.AGENT else []
    said = [*(event.history if isinstance(event, Task) else ()), event.status.message]
    return [message for message in said if message and message.role is Role.AGENT]


def _numbers_at(places: Sequence[Metadata | None], path: str, most: float) -> list[float]:
    """Whatever is not a number in range is passed over, and so stays unreported."""
    values = [_value_at(place, path) for place in places if place]
    return [value for value in values if type(value) in (int, float) and 0 <= value <= most]


def _value_at(found: Any, path: str) -> Any:
    """A key may itself have dots, as an extension's URI has."""
    if not isinstance(found, dict):
        return None
    if path in found:
        return found[path]
    dots = (index for index, character in enumerate(path) if character == "." and path[:index] in found)
    return next((_value_at(found[path[:index]], path[index + 1 :]) for index in dots), None)
