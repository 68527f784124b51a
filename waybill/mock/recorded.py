"""Turns recorded tasks into a script: what their agents said, and when. No I/O."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any, Final, TypeAlias

from a2a_wire.lifecycle import RESTING, TERMINAL
from a2a_wire.types import ArtifactUpdate, Message, Metadata, Part, Role, Task, TaskState
from gateway.answer import EARLIER_ARTIFACTS, is_gateways, is_thinking, starts_anew
from gateway.delegation.extension import KEY, without_ours
from waybill.mock.agent import text_of
from waybill.mock.script import STATES, Skill
from waybill.recordings import Recording

Table: TypeAlias = dict[str, Any]
Inline: TypeAlias = Callable[[Part], Part]

_KEYS: Final = {state: key for key, state in STATES.items()}
_SHORTEST_WAIT: Final = 0.02
"""A shorter one is added to the next, so that a quick stream still takes its time."""


def script_of(recordings: Sequence[Recording], card: Mapping[str, Any], inline: Inline) -> Table:
    """As the script's file has it. One task answers every message, and each of several answers its own first one."""
    replies: list[Table] = [{"steps": _steps(recording, inline)} for recording in recordings]
    if len(replies) > 1:
        asked = [" ".join(text_of(message) for message in each.task.history[:1]).strip() for each in recordings]
        replies = [{"when": when, **reply} for when, reply in dict(zip(asked, replies, strict=True)).items()]
        replies.sort(key=lambda reply: -len(reply["when"]))  # One request may contain another.
    skills = [{key: skill[key] for key in Skill.model_fields if skill.get(key)} for skill in card.get("skills", ())]
    about = {"name": card.get("name"), "description": card.get("description"), "skill": skills}
    return {key: value for key, value in about.items() if value} | {"reply": replies}


def _steps(recording: Recording, inline: Inline) -> list[Table]:
    if not recording.events:
        return [_wait(recording.view["seconds"]) | _direct_step(recording, inline)]
    steps: list[Table] = []
    since, artifacts, handed_on = recording.started_at, set[str](), _earlier_artifacts(recording.task)
    for at, event, history in recording.events:
        assert not isinstance(event, Message)
        if isinstance(event, ArtifactUpdate):
            found = [] if event.artifact.artifact_id in handed_on else list(_chunk_steps(event, artifacts, inline))
        else:
            found = list(_status_steps(event.status.state, event.status.message, event.metadata, history, inline))
        if found:
            wait = _wait((at - since).total_seconds())
            steps += [wait | found[0], *found[1:]]
            since += timedelta(seconds=wait.get("wait", 0))
        if (steps and steps[-1].keys() & {"ask", "auth"}) or _is_gateways_status(event):
            since = at  # The time that a caller or an approver took is not the agent's.
    return steps


def _earlier_artifacts(task: Task) -> set[str]:
    """The ids of those that came before a handoff. Played by one agent, they would join the answer."""
    count = (task.metadata or {}).get(KEY, {}).get(EARLIER_ARTIFACTS, 0)
    return {artifact.artifact_id for artifact in (task.artifacts or [])[:count]}


def _is_gateways_status(event: Any) -> bool:
    return not isinstance(event, ArtifactUpdate) and bool(said := event.status.message) and is_gateways(said)


def _direct_step(recording: Recording, inline: Inline) -> Table:
    said = recording.task.status.message
    if said and recording.task.status.state is TaskState.COMPLETED:
        return _content("message", said, inline)
    return {"error": text_of(said) if said else "The agent failed."}


def _status_steps(
    state: TaskState, said: Message | None, metadata: Metadata | None, history: list[Message], inline: Inline
) -> Iterator[Table]:
    """What the gateway said is left out, unless it ended the task so."""
    missed = [message for message in history if message.role is Role.AGENT and not is_gateways(message)]
    if state in RESTING and said is None and missed:  # The agent's last word was in its history alone.
        said = missed.pop()
    for message in missed:
        yield _content("working", message, inline)
    if said and is_gateways(said) and state not in TERMINAL:
        return
    usage = (metadata or {}).get(KEY, {}).get("usage")
    metadata = (without_ours(metadata) or {}) | ({KEY: {"usage": usage}} if usage else {})
    if said or metadata or state in RESTING:
        yield _content(_KEYS.get(state, "working"), said, inline) | _metadata(metadata)


def _chunk_steps(update: ArtifactUpdate, known: set[str], inline: Inline) -> Iterator[Table]:
    artifact = update.artifact
    if not artifact.parts:
        return
    step = _parts("text", [inline(part) for part in artifact.parts]) | {"artifact": artifact.artifact_id}
    if not update.append and artifact.name != artifact.artifact_id:
        step["name"] = artifact.name
    if (not update.append and artifact.artifact_id in known) or starts_anew(artifact):
        step["replace"] = True
    known.add(artifact.artifact_id)
    yield step | _metadata(without_ours(artifact.metadata))


def _content(key: str, said: Message | None, inline: Inline) -> Table:
    parts = [inline(part) for part in said.parts] if said else []
    if said and is_thinking(said.metadata):  # A step's message has no metadata of its own.
        parts = [part.replace(metadata=(part.metadata or {}) | {"thought": True}) for part in parts]
    return {key: ""} | _parts(key, parts)


def _parts(text_key: str, parts: list[Part]) -> Table:
    """Leading text and data get their own keys, where those say all there is. The rest is given as A2A has it."""
    table: Table = {}
    left = [part.to_dict() for part in parts]
    if left and left[0].keys() == {"text"} and left[0]["text"]:
        table[text_key] = left.pop(0)["text"]
    if left and left[0].keys() == {"data"} and not _holds_null(left[0]):
        table["data"] = left.pop(0)["data"]
    return table | ({"parts": _writable(left)} if left else {})


def _metadata(metadata: Metadata | None) -> Table:
    return {"metadata": _writable(metadata)} if metadata else {}


def _wait(seconds: float) -> Table:
    return {"wait": round(seconds, 2)} if seconds >= _SHORTEST_WAIT else {}


def _writable(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if _holds_null(value) else value


def _holds_null(value: Any) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value is None or any(map(_holds_null, inner))
