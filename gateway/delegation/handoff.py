"""What the agent that takes a task over is told. No I/O."""

from a2a_wire.types import Message, Part, Role
from gateway.delegation.extension import Handoff
from gateway.rules.fold import Fold


def briefing(fold: Fold, handoff: Handoff, message_id: str) -> Message:
    """The caller's last message, after as much of the conversation as the handoff passes on."""
    said = [*fold.history, *filter(None, [fold.status.message])]
    last = next(message for message in reversed(said) if message.role is Role.USER)
    parts: list[Part] = []
    if handoff.context == "full":
        for message in said:
            if message is not last and not _is_ours(message):
                parts += _labelled(message.role.name.lower(), message.parts)
        for artifact in fold.artifacts.values():
            parts += _labelled(f"artifact {artifact.name or artifact.artifact_id}", artifact.parts)
    if handoff.summary and handoff.context != "none":
        parts.append(Part(text=f"summary: {handoff.summary}\n"))
    return last.replace(message_id=message_id, parts=parts + last.parts)


def _is_ours(message: Message) -> bool:
    return message.role is Role.AGENT and message.metadata is not None and "waybill" in message.metadata


def _labelled(label: str, parts: list[Part]) -> list[Part]:
    text = "".join(part.text for part in parts if part.text)
    return [Part(text=f"{label}: {text}\n"), *(part for part in parts if part.text is None)]
