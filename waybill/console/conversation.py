"""A task as a page shows it: its answer, and who said what."""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from a2a_wire.excerpts import Excerpt
from a2a_wire.types import Message, Part, Role, Task, TaskState
from gateway.answer import Passage, answer_of, is_gateways, opens_leg, read_conversation
from gateway.api.views import TaskView
from gateway.delegation.extension import KEY, PERSON
from gateway.reasons import Reason
from waybill.console import chunks
from waybill.console.formatting import as_json
from waybill.console.pieces import Pieces, pieces_of
from waybill.console.wording import for_page, with_settings_named

_MOST_BLOCKS = 100
_MOST_MARKDOWN = 100_000
_MOST_ERROR = 20_000
_PLACE = re.compile(r"([ma])([0-9]{1,9})-([0-9]{1,9})")

Side = Literal["caller", "agent", "gateway"]


@dataclass(frozen=True)
class Block:
    """A message or an artifact."""

    id: str
    who: str
    pieces: Pieces
    side: Side = "agent"
    name: str = ""
    """An artifact's."""
    error: str = ""
    """The type and the data of an agent's error, as JSON."""


@dataclass(frozen=True)
class Conversation:
    messages: list[Block]
    answer: list[Block]
    earlier: list[Block]
    """The artifacts of agents that no longer have the task."""
    has_answer_text: bool
    left_out: int
    is_excerpt: bool


class _Results(NamedTuple):
    answer: dict[int, Passage]
    earlier: dict[int, Passage]

    @property
    def text(self) -> str:
        return "\n\n".join(text for passage in self.answer.values() if (text := passage.text))


def read(
    view: TaskView, task: Task, base_url: str, *, plain: bool, taken: Sequence[Collection[str]] = ()
) -> Conversation:
    """`taken` has, for each leg, the ids of the artifacts that were there before it."""
    results, room = _results(task), 0 if plain else _MOST_MARKDOWN

    def result(number: int, passage: Passage) -> Block:
        nonlocal room
        pieces, author = pieces_of(passage.parts, f"a{number}", base_url), view.active_agent
        if number in results.earlier:
            author = view.legs[max(0, sum(passage.id not in ids for ids in taken[: len(view.legs)]) - 1)].agent
        elif (room := room - sum(len(piece.text) for piece in pieces.shown)) >= 0 and not plain:
            pieces = pieces.as_markdown()
        return Block(f"a{number}", _named(author), pieces, name=passage.name[:200])

    said = [each for each in _attributed(view, _messages(task)) if not _repeats_answer(each[1], each[2], results)]
    shown = said[:1] + said[1:][1 - _MOST_BLOCKS :]
    answer, earlier = ([result(*each) for each in itertools.islice(some.items(), _MOST_BLOCKS)] for some in results)
    return Conversation(
        [_bubble(*each, base_url) for each in shown],
        answer,
        earlier,
        has_answer_text=bool(results.text),
        left_out=len(said) - len(shown) + sum(map(len, results)) - len(answer) - len(earlier),
        is_excerpt=isinstance(task, Excerpt),
    )


def find(task: Task, place: str) -> Part | None:
    """The part at a piece's place. At `answer` is all of the answer's text."""
    if place == "answer":
        return Part(text=text, filename="answer.md") if (text := _results(task).text) else None
    if not (match := _PLACE.fullmatch(place)):
        return None
    try:
        if match[1] == "m":
            return _messages(task)[int(match[2])].parts[int(match[3])]
        answer, earlier = _results(task)
        return (answer | earlier)[int(match[2])].parts[int(match[3])]
    except LookupError:
        return None


def _results(task: Task) -> _Results:
    answer = answer_of(task)
    earlier = {len(answer.passages) + at: each for at, each in chunks.joined_artifacts(answer.earlier).items()}
    return _Results(chunks.joined_artifacts(answer.passages), earlier)


def _messages(task: Task) -> dict[int, Message]:
    """By their index in the conversation. An agent's run of text is one message, but for a question or a last word."""
    said, found = read_conversation(task), dict[int, Message]()

    def runs_on(at: int) -> bool:
        if _side(at, said[at]) != "agent" or not chunks.is_all_prose(said[at].parts):
            return False
        is_last = at == len(said) - 1
        ends_turn = task.status.state is not TaskState.WORKING if is_last else said[at + 1].role is Role.USER
        return not (ends_turn and chunks.is_remark(Passage(said[at].parts).text))

    for is_run, grouped in itertools.groupby(range(len(said)), runs_on):
        run = {at: said[at] for at in grouped}
        if is_run and len(run) > 1:
            text = chunks.joined_messages([Passage(message.parts).text for message in run.values()])
            run = {min(run): said[min(run)].replace(parts=[Part(text=text)])}
        found |= run
    return found


def _side(at: int, message: Message) -> Side:
    if at == 0 or message.role is Role.USER:  # The first is the caller's, whatever its role.
        return "caller"
    return "gateway" if is_gateways(message) else "agent"


def _attributed(view: TaskView, messages: dict[int, Message]) -> Iterator[tuple[int, Side, Message, str]]:
    agent, caller = view.agent, view.caller_label + (f" for {view.acts_for}" if view.acts_for else "")
    for at, message in messages.items():
        side, notes = _side(at, message), _notes(message)
        if side == "gateway":
            agent = notes["activeAgent"] if opens_leg(message) else agent
            yield at, side, message, f"Waybill, on an error from {agent}" if "error" in notes else "Waybill"
        elif side == "caller":
            by = notes.get("answeredBy")
            yield at, side, message, f"{by}, in place of {caller}" if by else caller
        else:
            yield at, side, message, agent


def _bubble(at: int, side: Side, message: Message, who: str, base_url: str) -> Block:
    parts, error = message.parts, _notes(message).get("error") if side == "gateway" else None
    if side == "gateway" and not error:
        is_all_ours = _notes(message).get("terminationReason") == Reason.AGENT_UNREACHABLE
        parts = [Part(text=(for_page if is_all_ours else with_settings_named)(Passage(parts).text))]
    data = as_json({name: value for name, value in error.items() if value and name != "message"}) if error else ""
    return Block(f"m{at}", who, pieces_of(parts, f"m{at}", base_url), side, error=data[:_MOST_ERROR])


def _repeats_answer(side: Side, message: Message, results: _Results) -> bool:
    if side != "agent" or not results.answer:
        return False
    if not chunks.is_all_prose(message.parts):
        return [passage.parts for passage in results.answer.values()] == [message.parts]
    return "".join(Passage(message.parts).text.split()) == "".join(results.text.split())


def _notes(message: Message) -> dict[str, Any]:
    notes: dict[str, Any] = (message.metadata or {}).get(KEY, {})
    return notes


def _named(agent: str) -> str:
    return "a person" if agent == PERSON else agent
