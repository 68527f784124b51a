"""Every command gets exactly its own outcome, and the outcome is true."""

import json
import re
from collections.abc import Iterator
from itertools import dropwhile

from benchmarks.simulation.checker.story import SECOND, TOOK_IT, WAITING, Json, Story, text_of
from benchmarks.simulation.evidence import Exchange, Request

_MESSAGE_TEXT = re.compile(r"<m\d+>")


def are_answered(story: Story) -> Iterator[str]:
    """Only a message's outcome is written twice: as begun, and then as refused."""
    for number, request in enumerate(story.task.requests[1:], 1):
        outcomes = [outcome for _, outcome in request.outcomes]
        is_revised = request.kind == "message" and len(outcomes) == 2 and b'"fault"' not in outcomes[0]
        if len(outcomes) != 1 and not (is_revised and b'"fault"' in outcomes[1]):
            yield f"Command {number} ({request.kind}) has the outcomes {outcomes}."


def messages_are_told_the_truth(story: Story) -> Iterator[str]:
    if len(story.task.requests) == 1:
        return
    shown = [(event.seq, text_of(message)) for event in story.statuses for message in event.history]
    for request, outcome in zip(story.task.requests[1:], story.outcomes[1:], strict=True):
        if request.kind != "message" or request.renews or not request.outcomes:
            continue
        sends = [send for send in story.sends if send.message and send.message.texts[-1] == request.text]
        places = [seq for seq, text in shown if text == request.text]
        start = json.loads(request.outcomes[0][1]).get("start")
        if len(places) > 1 or (start and places != [start]):
            yield f"{request.text} was said to begin at event {start}, and is in the history at {places}."
        if "fault" in outcome:
            yield from _was_refused(request, outcome["fault"], sends)
        elif not start:
            yield f"{request.text} was neither begun nor refused."
        else:
            yield from _was_taken(story, request, start, sends)


def _was_refused(request: Request, fault: Json, sends: list[Exchange]) -> Iterator[str]:
    if others := set(_MESSAGE_TEXT.findall(fault["message"])) - {request.text}:
        yield f"{request.text} was given the error of {others}."
    if any(send.answer == "ran" and send.remote_task for send in sends):
        yield f"{request.text} was refused with {fault['message']!r}, and the agent ran it."


def _was_taken(story: Story, request: Request, start: int, sends: list[Exchange]) -> Iterator[str]:
    if request.if_seq is not None:
        seen = story.status_at(request.if_seq)
        asked = {
            event.text for event in story.statuses if request.if_seq < event.seq < start and event.state in WAITING
        }
        if seen and (others := {text for text in asked if text.startswith(("question", "sign in"))} - {seen.text}):
            yield f"{request.text} was meant for {seen.text!r}, and was taken after {others}."
    if request.handoff or any(send.answer in TOOK_IT for send in sends):
        return
    leg = next(leg for leg in reversed(story.legs) if leg.stored.get("firstSeq", 1) <= start)
    was_left = leg is not story.leg or not story.ended_by_agent or story.task.state == "canceled"
    # An agent that moves on by itself, or whose refusal is lost, cannot be told from one that took the message.
    is_unknowable = story.task.mishaps or any(send.fault or send.answer == "refused" for send in sends)
    # A message that crosses the end of its task counts as taken, before it is known that it could not be sent.
    is_unknowable = is_unknowable or any(
        call.message and call.message.texts[-1] == request.text and call.at > story.ended_at - SECOND
        for call in story.lacking_tokens
    )
    if leg.agent and not was_left and not is_unknowable:
        yield f"{request.text} was said to be taken, and the agent never had it."


def decisions_take_effect(story: Story) -> Iterator[str]:
    task = story.task
    if len(task.requests) == 1:
        return
    for request in story.granted("deny", "finish", "approve"):
        at = request.outcomes[0][0]
        if request.kind == "deny" and (task.state, task.reason, task.ended_at) != ("rejected", "denied", at):
            yield f"The task was denied, and is {task.state}."
        if request.kind == "finish" and (task.ended_at != at or story.leg.agent):
            yield f"The task was finished by a person, and is {task.state} with {story.leg.agent or 'a person'}."
        if request.kind == "finish" and request.text and [request.text] not in story.artifacts().values():
            yield "What the person wrote is not among the artifacts."
        if request.if_seq is not None and not _stood_still(story, request.if_seq, request.kind, at):
            yield f"The {request.kind} for event {request.if_seq} was carried out after the task had changed."
    for request in story.granted("take_over"):
        at = request.outcomes[0][0]
        if task.ended_at != at and story.leg.agent:
            yield "An admin took the task over, and it went to an agent after that."


def _stood_still(story: Story, seq: int, kind: str, until: int) -> bool:
    """Whether the first status after `seq` is the decision's own. A refused follow-up only repeats the last one."""
    seen = story.status_at(seq)
    since = [event for event in story.statuses if event.seq > seq and event.at <= until]
    later = list(dropwhile(lambda event: seen and (event.state, event.text) == (seen.state, seen.text), since))
    return bool(later) and later[0].at == until and (later[0].text.startswith("Approved") or kind != "approve")
