"""Decides what a request is: a retry, a conversation's next turn, its last turn again, or a new one. No I/O.

The JSON of `ChatState` is part of the stored format. It holds ids and keyed hashes, and nothing that was said.
"""

import uuid
from collections.abc import Sequence
from enum import StrEnum
from typing import Final, Literal, NamedTuple, TypeAlias

from a2a_wire.types import Model
from adapters.completions.fingerprints import Fingerprints
from gateway.delegation.terms import MICRO
from gateway.rules.idempotency import WINDOW_US

RETRY_US: Final = 15 * 60 * MICRO
"""The official clients wait ten minutes for an answer before they try again."""

WaitsFor: TypeAlias = Literal["nothing", "answer", "person"]


class ChatAction(StrEnum):
    START = "start"
    """A new task, which is told the earlier turns."""
    CONTINUE = "continue"
    """A new task, whose agent has heard the earlier turns."""
    ANSWER = "answer"
    """A follow-up to the task that asked."""
    CORRECT = "correct"
    """As `ANSWER`, after one that failed. A client keeps that one in its history, so only the last message is sent."""
    LOOK = "look"
    """Nothing is sent. The reply is what has become of a task that was held."""


class RequestEnd(StrEnum):
    REPLIED = "replied"
    FAILED = "failed"
    """The client was given an error that it should not retry."""
    DEFERRED = "deferred"
    """The client was told to try again."""
    LEFT = "left"
    """The client disconnected first."""


class LastReply(Model):
    """The task as a reply showed it."""

    task_id: str
    seq: int
    waits_for: WaitsFor


class ChatState(Model):
    """A conversation's latest request. Every attempt at it sends the same message, which the gateway takes once."""

    exact: str
    message_id: str
    action: ChatAction
    follows: LastReply | None = None
    """For an action on an existing task."""
    attempt: int = 0
    end: RequestEnd | None = None
    reply: LastReply | None = None
    """The latest, which is to an earlier request until this one has been replied to."""


class ChatRecord(NamedTuple):
    context_id: str
    asked: bytes
    replied: bytes | None
    at: int
    state: ChatState


class RetrySigns(NamedTuple):
    attempts: int | None
    """How often the client says that it has tried before. The official ones do say."""
    has_idempotency_key: bool


def take_request(known: Sequence[ChatRecord], fingerprints: Fingerprints, signs: RetrySigns, now: int) -> ChatRecord:
    """The conversation as it is to be stored. `known` has those that may match, the latest first."""
    if retried := [each for each in known if each.state.exact == fingerprints.exact and _is_retry(each, signs, now)]:
        chat = min(retried, key=lambda each: each.state.end is RequestEnd.REPLIED)
        return chat._replace(at=now, state=chat.state.replace(attempt=chat.state.attempt + 1, end=None))
    state = ChatState(exact=fingerprints.exact, message_id=str(uuid.uuid4()), action=ChatAction.START)
    # An agent may still be at work on a request that has had no reply, so another history cannot go on from before it.
    settled = [each for each in known if fingerprints.earlier and each.state.end not in (None, RequestEnd.LEFT)]
    for chat in settled:
        if chat.replied == fingerprints.earlier and (reply := chat.state.reply):
            action = _next_action(chat.state, reply)
            follows = None if action in (ChatAction.START, ChatAction.CONTINUE) else reply
            state = state.replace(action=action, follows=follows, reply=reply)
            return chat._replace(asked=fingerprints.asked, at=now, state=state)
    for chat in settled:
        if chat.asked == fingerprints.asked and chat.state.reply and chat.state.reply.waits_for == "nothing":
            # The last turn is regenerated. If it was an answer, its task has ended, and a new one needs the question.
            action = ChatAction.CONTINUE if chat.state.action is ChatAction.CONTINUE else ChatAction.START
            return chat._replace(at=now, state=state.replace(action=action, reply=chat.state.reply))
    return ChatRecord(str(uuid.uuid4()), fingerprints.asked, None, now, state)


def _is_retry(chat: ChatRecord, signs: RetrySigns, now: int) -> bool:
    """For a request that is the same as the conversation's latest."""
    state, age = chat.state, now - chat.at
    was_held = state.end is RequestEnd.REPLIED and state.reply is not None and state.reply.waits_for == "person"
    if signs.has_idempotency_key or was_held:
        return age < WINDOW_US
    if age >= RETRY_US:
        return False
    if signs.attempts or state.end in (RequestEnd.LEFT, RequestEnd.DEFERRED):
        return True
    return state.end is None and signs.attempts is None


def _next_action(state: ChatState, reply: LastReply) -> ChatAction:
    match reply.waits_for:
        case "nothing":
            return ChatAction.CONTINUE
        case "person":  # Once the user has been told that the held task failed, there is no more to see of it.
            return ChatAction.START if state.end is RequestEnd.FAILED else ChatAction.LOOK
        case "answer":
            return ChatAction.ANSWER if state.end is RequestEnd.REPLIED else ChatAction.CORRECT
