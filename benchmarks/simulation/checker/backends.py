"""Which of an agent's backends a leg's first message may go to."""

from collections.abc import Iterator
from itertools import pairwise

from benchmarks.simulation.checker.story import TOOK_IT, LegStory, Story, did_nothing
from benchmarks.simulation.evidence import REMOTE, Exchange

_TOOK_NO_CONNECTION = ("no_connection", "circuit_open")


def conversations_stay(story: Story) -> Iterator[str]:
    """A conversation leaves its backend only if that is gone, and then with a warning and without its context."""
    for leg, earlier in _legs_at_backends(story):
        if not earlier:
            continue
        home, sends = earlier[-1].stored["target"][0], _first_sends(leg)
        made_before = {each.stored.get("remoteContext") for each in earlier}
        for index, send in enumerate(sends):
            if send.address == home:
                continue
            is_removed = any(home not in each.weights for each in story.settings(leg.agent, leg.began, send.at))
            is_away = any(each.address == home and each.fault in _TOOK_NO_CONNECTION for each in sends[:index])
            if not (is_removed or is_away):
                yield f"The conversation went to {send.address}, though {home} had it and was not gone."
            if send.message and send.message.context.startswith(REMOTE) and send.message.context in made_before:
                yield f"{send.address} was sent a context id that {home} had made."
        is_warned = any(f"backend of {leg.agent} " in each for each in story.progress.get("warnings", ()))
        is_only_leg = sum(each.agent == leg.agent for each in story.legs) == 1  # Else the warning may be another's.
        if (
            leg.stored.get("accepted")
            and (is_only_leg or not is_warned)
            and is_warned != (leg.stored["target"][0] != home)
        ):
            yield f"The conversation was at {home} and is at {leg.stored['target'][0]}. Warned: {is_warned}."


def new_ones_go_by_weight(story: Story) -> Iterator[str]:
    """Never to weight 0, and to a backend that has failed its probe only when the healthy ones have been tried."""
    for leg, earlier in _legs_at_backends(story):
        sends = [] if earlier else _first_sends(leg)
        for index, send in enumerate(sends):
            settings, tried = story.settings(leg.agent, leg.began, send.at), {each.address for each in sends[:index]}
            if not any(each.weights.get(send.address) for each in settings):
                yield f"A new conversation went to {send.address}, which has no weight."
            if all(
                send.address in each.unhealthy and _with_weight(each.weights) - each.unhealthy - tried
                for each in settings
            ):
                yield f"A new conversation went to {send.address}, which is unhealthy, ahead of a healthy backend."


def all_are_tried(story: Story) -> Iterator[str]:
    """An agent is given up as unreachable for a new conversation only after each backend that has weight."""
    for leg, earlier in _legs_at_backends(story):
        if (
            leg is story.leg
            and story.task.reason == "agent_unreachable"
            and not (earlier or leg.stored.get("accepted"))
            and (leg.sends or not story.task.stays)  # Else its time ran out in the queue, before its turn.
        ):
            all_along = [_with_weight(each.weights) for each in story.settings(leg.agent, leg.began, leg.ended)]
            if untried := set.intersection(*all_along) - {send.address for send in leg.sends}:
                yield f"{leg.agent} was given up, and {sorted(untried)} had not been tried."


def chosen_ones_are_kept(story: Story) -> Iterator[str]:
    """A first message goes only to a backend that its caller chose, if it chose one."""
    for send in _first_sends(story.legs[0]) if story.task.backends and story.legs else ():
        if send.address not in story.task.backends:
            yield f"The message went to {send.address}, though its caller chose {story.task.backends}."


def doubt_stays_put(story: Story) -> Iterator[str]:
    """A message that may have reached one backend goes to no other, since only that one would know it for a repeat."""
    for leg in story.legs:
        sends = _first_sends(leg) if leg.agent and story.agents[leg.agent][0].weights else []
        for send, following in pairwise(sends):
            if not did_nothing(send) and following.address != send.address:
                yield f"A message went on to {following.address}, though it may have reached {send.address}."


def _legs_at_backends(story: Story) -> Iterator[tuple[LegStory, list[LegStory]]]:
    """Each with the earlier legs that the agent took in its conversation. One that raced another is left out,
    and so is one whose backend was chosen.
    """
    task = story.task
    for leg in story.legs:
        if not (leg.agent and story.agents[leg.agent][0].weights) or (task.backends and leg is story.legs[0]):
            continue
        conversation = [
            (other, each)
            for other in story.everyone.values()
            if (other.task.context, other.task.caller) == (task.context, task.caller)
            for each in other.legs
            if each.agent == leg.agent and each.began <= leg.ended
        ]
        conversation.sort(key=lambda pair: pair[1].began)
        if any(other.ended_at >= later.began for (other, _), (_, later) in pairwise(conversation)):
            continue
        reached = [each for _, each in conversation if each is not leg and _was_reached(each)]
        if all(each.stored.get("accepted") for each in reached):
            yield leg, reached


def _was_reached(leg: LegStory) -> bool:
    return any(send.answer in TOOK_IT for send in leg.sends)


def _first_sends(leg: LegStory) -> list[Exchange]:
    return [send for send in leg.sends if not send.remote_task]


def _with_weight(weights: dict[str, int]) -> set[str]:
    return {address for address, weight in weights.items() if weight}
