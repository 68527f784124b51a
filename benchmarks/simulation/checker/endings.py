"""Every task ends, and the reason that it is given is true.

A task that had been forgotten would still end, at a time limit. So a time limit counts only if somebody was awaited.
"""

import json
from collections.abc import Callable, Iterator

from benchmarks.simulation.checker.story import SECOND, TERMINAL, TOOK_IT, WAITING, Story, did_nothing
from benchmarks.simulation.evidence import Job

_MILLISECOND = 1000
"""Stored times are rounded down to it."""
_FALLS_BACK = frozenset({"agent_unreachable", "agent_lost_task", "agent_removed"})


def comes(story: Story) -> Iterator[str]:
    if story.task.state not in TERMINAL or not story.task.ended_at:
        yield f"Nothing is left to happen, and the task is {story.task.state}."
    if story.task.is_held:
        yield "Nothing is left to happen, and a node still holds the task."


def is_true(story: Story) -> Iterator[str]:
    task = story.task
    if not task.ended_at or not story.statuses:
        return
    last = story.statuses[-1]
    if task.reason and (last.body.get("metadata", {}).get("waybill", {}).get("terminationReason") != task.reason):
        yield f"The row says {task.reason}, and the last event does not."
    is_so = _CAUSES.get((task.state, task.reason))
    if is_so is None or not is_so(story):
        yield f"The task is {task.state} ({task.reason or 'no reason'}: {last.text!r}), and nothing bears that out."


def falls_back_rightly(story: Story) -> Iterator[str]:
    """An agent that fails to serve is followed by the fallback. One that may be running the message is not."""
    if story.task.reason in _FALLS_BACK and story.progress.get("fallback"):
        yield f"The task ended with {story.task.reason}, and {story.progress['fallback']} was never tried."
    for leg in story.legs[:-1]:
        if "may have arrived" in leg.left_because or "Denied" in leg.left_because:
            yield f"The task fell back after this: {leg.left_because}"


def _completed(story: Story) -> bool:
    if not story.ended_by_agent:
        return any(story.granted("finish"))
    if story.task.has_schema and not _result_matches(story):
        return False
    job = story.leg.job
    return not job.handed_to if job else story.leg.seems_direct


def _result_matches(story: Story) -> bool:
    try:
        return bool(json.loads(next(event.text for event in reversed(story.statuses) if not event.is_gateways)))
    except ValueError:
        return False


def _by_agent_or(*kinds: str) -> Callable[[Story], bool]:
    return lambda story: story.ended_by_agent or any(story.granted(*kinds))


def _unreachable(story: Story) -> bool:
    leg = story.leg
    if not leg.stored.get("accepted"):  # The caller is told that nothing ran.
        was_queued = any(stay.agent == leg.agent for stay in story.task.stays)
        return (bool(leg.sends) or was_queued or _is_drained(story)) and all(map(did_nothing, leg.sends))
    # The stored target may be an address at which the task was found only afterwards, for its cancel.
    found_at = [each.address for each in leg.exchanges if each.named_task and each.replied <= leg.ended]
    address = found_at[-1] if found_at else leg.stored["target"][0]
    polls = [each for each in leg.exchanges if each.operation == "get" and each.address == address]
    answered = [each.at for each in polls if not each.fault and each.at < leg.ended]
    is_long = leg.ended - max(answered, default=leg.began) > story.limits["unreachable_seconds"] * SECOND
    return is_long and any(exchange.fault for exchange in leg.exchanges)


def _is_drained(story: Story) -> bool:
    """Every backend of the agent had weight 0, or the chosen one was taken out, so there was nowhere to send to."""
    leg = story.leg
    weights = [each.weights for each in story.settings(leg.agent, leg.began, leg.ended)] if leg.agent else []
    chosen = story.task.backends if leg is story.legs[0] else ()
    is_drained = (each and not (each.keys() & chosen if chosen else any(each.values())) for each in weights)
    return not leg.stored.get("accepted") and any(is_drained)


def _lost(story: Story) -> bool:
    return story.leg.job is not None and story.leg.job.forgotten


def _misbehaved(story: Story) -> bool:
    leg = story.leg
    turned_away = any(send.answer in ("refused", "ignored") and not send.remote_task for send in leg.sends)
    broke_off = leg.seems_direct and leg.has_fault("cut")
    return (
        turned_away or broke_off or leg.has_fault("garbled") or any(job.misbehaved or job.forgotten for job in leg.jobs)
    )


def _unknown(story: Story) -> bool:
    return story.had_mishap("crash") or any(send.fault in ("cut", "request_lost") for send in story.leg.sends)


def _out_of_time(story: Story) -> bool:
    task, leg, limits = story.task, story.leg, story.limits
    if any(
        each.task.deadline is not None and each.task.deadline <= story.ended_at for each in (*story.ancestors, story)
    ):
        return True
    if story.ended_at - task.requests[0].at >= limits["working_seconds"] * SECOND:
        could_not_probe = any(call.at > story.ended_at - 70 * SECOND for call in story.lacking_tokens)
        return any(job.hangs for job in leg.jobs) or _is_mute(story) or could_not_probe
    before, job = story.statuses[-2], leg.job
    if story.ended_at - before.at < limits["waiting_seconds"] * SECOND * 0.7:
        return False
    if any(
        each.outcomes and each.at < story.ended_at - 20 * SECOND < each.outcomes[0][0] for each in task.requests[1:]
    ):
        return False  # Somebody had spoken, and was not heard.
    is_held = before.is_gateways and before.state == "auth-required"
    is_unseen = before.state in WAITING and any(call.at > before.at for call in story.lacking_tokens)
    return (
        not leg.agent
        or is_held
        or is_unseen
        or (
            before.state in WAITING
            and job is not None
            and (job.state_at(story.ended_at - SECOND) in WAITING or job.forgotten or _asked_in_vain(story, job))
        )
    )


def _asked_in_vain(story: Story, job: Job) -> bool:
    """The agent has moved on by itself. The gateway kept asking about it until late, and every call met a fault."""
    polls = [each for each in story.leg.exchanges if each.operation == "get" and each.at < story.ended_at]
    address = story.leg.stored["target"][0]  # A look for the task at the agent's other address brings no news.
    since = [each for each in polls if each.address == address and job.state_at(each.at) not in WAITING]
    late = story.ended_at - story.limits["waiting_seconds"] * SECOND / 2
    return bool(since) and since[-1].at > late and all(each.fault for each in since)


def _is_mute(story: Story) -> bool:
    return any(send.answer == "ignored" or send.fault == "silence" for send in story.leg.sends)


def _stalled(story: Story) -> bool:
    leg = story.leg
    if story.ended_at - leg.began < story.limits["silence_seconds"] * SECOND - _MILLISECOND:
        return False
    is_cut_off = any(exchange.fault for exchange in leg.exchanges) or story.had_mishap("freeze") or _is_drained(story)
    # A message that the agent refuses for its ids is sent again, and the two waits add up.
    answered = [send for send in leg.sends if send.answer in TOOK_IT or send.answer == "refused"]
    is_slow = any(send.answer in TOOK_IT and not send.replied for send in answered)
    is_slow |= sum(send.replied - send.at for send in answered if send.replied) > 2 * SECOND
    # If a refusal is lost, the agent's question is doubted for longer than these worlds let it be silent.
    is_cut_off |= story.had_mishap("crash") and any(send.remote_task and send.answer == "refused" for send in leg.sends)
    return _is_mute(story) or is_cut_off or is_slow or any(job.hangs or job.was_slow for job in leg.jobs)


def _has_budget(story: Story) -> bool:
    line = [each.task for each in (*story.ancestors, story)]
    return bool(story.parent or story.task.workspace) or any(task.budgets[-1].usd is not None for task in line)


def _overspent(story: Story) -> bool:
    for each in (*story.ancestors, story):
        budget, usd, tokens = each.task.budgets[-1], 0, 0
        for charge in each.task.charges:
            usd, tokens = usd + charge.usd, tokens + charge.tokens
            if (budget.usd is not None and usd > budget.usd) or (budget.tokens is not None and tokens > budget.tokens):
                return True
    return False


def _denied(story: Story) -> bool:
    task, job = story.task, story.leg.job
    is_orphan = (
        task.caller == "kid" if not story.parent else any(each.ended_at < story.ended_at for each in story.ancestors)
    )
    return (
        is_orphan
        or any(story.granted("deny"))
        or _was_handed_on(story)
        or (job is not None and job.state_at(story.ended_at) == "rejected")
    )


def _was_handed_on(story: Story) -> bool:
    return any(job.handed_to for job in story.leg.jobs) or any(request.handoff for request in story.granted("message"))


def _too_large_or_too_many(story: Story) -> bool:
    leg = story.leg
    size = sum(job.written for job in story.task.jobs) + story.renewal_bytes
    is_large = (
        size > story.limits["task_bytes"] / 2 or leg.has_fault("oversized") or any(send.flooded for send in leg.sends)
    )
    is_large |= story.had_mishap("too large to hold")
    return is_large or (len(story.legs) > story.limits["handoffs"] and _was_handed_on(story))


def _parent_ended(story: Story) -> bool:
    ended = [each for each in story.ancestors if each.ended_at < story.ended_at]
    return any(each.task.state != "completed" or not each.leg.agent for each in ended)


def _denied_by_policy(phase: str) -> Callable[[Story], bool]:
    wanted = {"phase": phase, "action": "deny"}.items()
    return lambda story: any(wanted <= each.items() and each["agent"] == story.leg.agent for each in story.decisions)


_CAUSES: dict[tuple[str, str], Callable[[Story], bool]] = {
    ("completed", ""): _completed,
    ("failed", ""): _by_agent_or("finish"),
    ("rejected", ""): _by_agent_or(),
    ("canceled", ""): _by_agent_or("cancel"),
    ("canceled", "parent_ended"): _parent_ended,
    ("canceled", "agent_removed"): lambda story: bool(story.leg.agent) and story.agents[story.leg.agent][-1].removed,
    ("failed", "agent_unreachable"): _unreachable,
    ("failed", "agent_lost_task"): _lost,
    ("failed", "invalid_agent_response"): _misbehaved,
    ("failed", "delivery_unknown"): _unknown,
    ("failed", "deadline"): _out_of_time,
    ("failed", "stalled"): _stalled,
    ("failed", "budget"): _overspent,
    ("failed", "contract"): lambda story: story.task.has_schema and not _result_matches(story),
    ("failed", "limit"): _too_large_or_too_many,
    ("failed", "internal_error"): lambda story: story.had_mishap("damage") or story.leg.has_fault("gateway_bug"),
    ("failed", "policy"): _denied_by_policy("result"),
    ("rejected", "policy"): _denied_by_policy("send"),
    ("rejected", "loop"): lambda story: bool(story.parent),
    ("rejected", "depth"): lambda story: bool(story.parent) and not story.sends,
    ("rejected", "budget"): _has_budget,
    ("rejected", "denied"): _denied,
    ("rejected", "limit"): lambda story: _was_handed_on(story) or not story.sends,
}
"""For each way to end: whether the evidence shows its cause."""
