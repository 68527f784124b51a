"""The A2A message that a chat request becomes. Each attempt at a request makes the same one. No I/O."""

from collections.abc import Sequence

from a2a_wire.types import Message, Metadata, Part, Role
from adapters.completions.conversations import ChatAction, ChatState
from adapters.completions.request import ChatRequest, ChatTurn
from gateway.delegation.extension import KEY


def message_for(request: ChatRequest, context_id: str, state: ChatState) -> Message:
    latest = request.latest[-1:] if state.action is ChatAction.CORRECT else request.latest
    parts = [part for turn in latest for part in turn.parts]
    if state.action is ChatAction.START and request.earlier:
        parts = [*_transcript(request.earlier), *parts]
    # Not a part: an agent would take it for what the user has asked.
    metadata: Metadata = {"systemPrompt": request.system} if request.system else {}
    if state.follows:  # An answer is for the question that the user saw, and must not be taken for a later one's.
        metadata[KEY] = {"ifSeq": state.follows.seq}
    return Message(
        message_id=state.message_id,
        role=Role.USER,
        parts=parts,
        context_id=context_id,
        task_id=state.follows.task_id if state.follows else "",
        metadata=metadata or None,
    )


def _transcript(turns: Sequence[ChatTurn]) -> list[Part]:
    """One text, and then the files that it mentions."""
    lines = [f"{turn.role.capitalize()}: {' '.join(map(_words, turn.parts))}" for turn in turns]
    text = "\n\n".join(["The conversation so far:", *lines, "The user's new message follows."])
    return [Part(text=text), *(part for turn in turns for part in turn.parts if part.text is None)]


def _words(part: Part) -> str:
    return part.text or f"[attached: {part.filename or part.media_type or 'a file'}]"
