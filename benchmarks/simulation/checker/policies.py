"""What a policy stops does not get through, and what it decides is on record."""

from collections.abc import Iterator

from benchmarks.simulation.checker.story import Story
from benchmarks.simulation.evidence import is_sensitive


def stop_secrets(story: Story) -> Iterator[str]:
    """A policy that changes while a message is on its way may or may not apply to it."""
    for leg in story.legs:
        for send in leg.sends:
            if not (send.message and send.message.has_secret):
                continue
            posted = next(each.at for each in story.task.requests if each.text == send.message.texts[-1])
            since = max(posted, leg.began)
            actions = {each.on_send for each in story.settings(leg.agent, posted, send.at)}
            is_approved = any(since <= at < send.at for at in _approvals(story))
            if actions <= {"redact", "deny"} or (actions == {"hold"} and not is_approved):
                yield f"{leg.agent} was sent a secret, which its policy is to {' or '.join(sorted(actions))}."


def stop_results(story: Story) -> Iterator[str]:
    for event in story.events:
        if any(is_sensitive(part.get("text", "")) for part in event.body.get("artifact", {}).get("parts", ())):
            leg = next(leg for leg in reversed(story.legs) if leg.stored.get("firstSeq", 1) <= event.seq)
            action = story.on_result.get(leg.agent)
            if action == "deny" or (
                action == "hold" and not any(leg.began < at <= event.at for at in _approvals(story))
            ):
                yield f"Event {event.seq} has a result of {leg.agent}, which its policy is to {action}."


def are_audited_once(story: Story) -> Iterator[str]:
    stored = [(each["agent"], each["phase"], each["action"], each.get("turn", 0)) for each in story.decisions]
    if stored != story.task.audited or len(set(stored)) < len(stored):
        yield f"The task has the decisions {stored}, and the audit log {story.task.audited}."


def _approvals(story: Story) -> list[int]:
    return [request.outcomes[0][0] for request in story.granted("approve")]
