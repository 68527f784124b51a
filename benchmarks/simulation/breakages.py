"""Deliberate breakages of the machine, each of a different rule. The checker must catch every one."""

from benchmarks.simulation.mutation import Mutation
from gateway.machine import (
    admission,
    authorization,
    backends,
    canceling,
    commands,
    decide,
    events,
    journal,
    legs,
    policies,
    queue,
    sending,
    timers,
    watching,
)
from gateway.machine.state import Machine
from gateway.machine.translation import Inbound

BREAKAGES = {
    # The seven guarantees
    "remote-id-in-errors": Mutation(Inbound.text, "len(remote) >= SHORTEST_ID", "False"),
    "hole-in-journal": Mutation(journal.add, "task.seq + 1,", "task.seq + 1 + (task.seq == 5),"),
    "gap-not-closed": Mutation(watching.subscribed, "take_snapshot(machine, event)", "call.may_have_gap = False"),
    "resent-after-crash": Mutation(decide._recover, "Trigger.LOSE", "Trigger.NOT_SENT"),
    "resent-after-cut": Mutation(sending.send_failed, "isinstance(error, LinkBroken)", "False"),
    "old-question-again": Mutation(events.take_snapshot, "< doubt * MICRO", "< 0"),
    "forged-metadata": Mutation(Inbound.message, "sanitized(message, self._relay)", "message"),
    "extensions-dropped": Mutation(Machine.call_agent, "progress.extensions + target", "target"),
    "direct-reply-as-task": Mutation(events.take_direct_reply, "if plain and", "if False and"),
    "no-time-limit": Mutation(timers.expire, "if not machine.task.ended_at", "if not machine.task.progress.waiting"),
    # Commands
    "message-unanswered": Mutation(legs._end, "while machine.messages:", "while False:"),
    "refusal-hidden": Mutation(journal.refuse_turn, "progress.turn, error)", "progress.turn)"),
    "if-seq-ignored": Mutation(commands._refuse_message, "command.if_seq", "None"),
    "take-over-undone": Mutation(commands._refuse_message, "task.leg.taken_over", "False"),
    # Stopping
    "cancel-overtaken": Mutation(
        canceling.cancel, "leave_leg(machine, CANCELED)", "machine.answer(machine.cancels.pop(0).number)"
    ),
    "agent-not-told": Mutation(legs._close, "bool(leg.remote_task) and not agent_knows", "False"),
    "late-task-not-stopped": Mutation(legs._close, "call.purpose in SENDS or", "False and"),
    "children-go-on": Mutation(legs._end, "if task.stops_children:", "if False:"),
    # Money
    "doubt-not-charged": Mutation(legs._close, " and machine.task.progress.delivery not in MAY_HAVE_ARRIVED", ""),
    "unsent-not-refunded": Mutation(legs._close, "leg.price, leg.unsent = 0, True", "leg.unsent = True"),
    "price-charged-twice": Mutation(legs.reserved, "machine.charged.usd + price", "machine.charged.usd"),
    "budget-ignored": Mutation(admission.refuse_reservation, "terms.refuse_cost(left, agent.price)", "None"),
    # Legs
    "cap-ignored": Mutation(admission.refuse_reservation, "if full", "if False"),
    "loop-allowed": Mutation(admission.refuse_agent, "agent.trail_name in agreed.trail", "False"),
    "approval-skipped": Mutation(sending.deliver, "agent.approval and", "agent.approval and not leg.handoff and"),
    "pause-ignored": Mutation(sending.deliver, "(in_doubt or not task.paused)", "True"),
    "no-fallback": Mutation(events.agent_failed, "agent_failed=True", "agent_failed=False"),
    "fallback-when-in-doubt": Mutation(sending._unknown, ".text(text)))", ".text(text)), agent_failed=True)"),
    "address-not-pinned": Mutation(Machine.call_agent, "call.target or leg.target", "agent.target"),
    "artifacts-overwritten": Mutation(Inbound._artifact, "artifact.artifact_id in self._leg.taken", "False"),
}

OF_BACKENDS = {
    "conversation-not-kept": Mutation(backends.choose, "found.backend, conversation)", '"", conversation)'),
    "moved-when-busy": Mutation(backends.fail_over, "not _is_gone(machine, failover, error)", "False"),
    "moved-without-warning": Mutation(backends.note_home, "if leg.moved:", "if False:"),
    "health-ignored": Mutation(backends.pick, "if each.healthy]", "]"),
    "drained-backend-used": Mutation(backends.pick, "if each.weight and", "if"),
    "chosen-backend-ignored": Mutation(backends.choose, "_open_to(leg, backends)", "backends"),
    "no-failover": Mutation(sending.send_failed, "if is_free else", "if False else"),
}
"""Only a world that has backends can show these."""

OF_QUEUES = {
    "never-queued": Mutation(sending._retry_or_give_up, "if may_queue and", "if False and"),
    "queue-jumped": Mutation(admission.must_queue, "(full or behind)", "full"),
    "queued-for-ever": Mutation(queue.wait, "machine.is_due(queued.until)", "False"),
    "queued-in-silence": Mutation(queue.wait, "not in queued.said", "is None"),
    "place-given-up": Mutation(queue.move_on, "_REFUSAL_SECONDS", "0"),
    "place-never-freed": Mutation(queue.move_on, "effects.dequeued, machine", "effects.held, machine"),
}
"""Only a world that has queues can show these."""

OF_TOKENS = {
    "failed-for-a-token": Mutation(authorization.stops_task, "call.purpose in _NEEDED", "False"),
    "called-without-a-token": Mutation(decide._advance_leg, "not task.is_held", "not task.hold"),
    "renewal-ignored": Mutation(authorization.take_renewal, "if task.progress.needs_token", "if False"),
    "never-goes-on": Mutation(authorization.resume, "needs_token = False", "needs_token = True"),
    "resent-after-a-renewal": Mutation(
        authorization.resume, "machine.retry =", "machine.task.progress.delivery = Delivery.QUEUED; machine.retry ="
    ),
}
"""Only a world whose tokens lapse can show these."""

OF_POLICIES = {
    "briefing-not-screened": Mutation(
        policies.lets_send, "if agent.policies and", "if agent.policies and not task.leg.handoff and"
    ),
    "redaction-not-sent": Mutation(sending._send, "clearance.request if clearance else None", "None"),
    "held-message-sent": Mutation(policies.lets_send, "not clearance.hold", "True"),
    "held-result-shown": Mutation(events.take_event, "if task.progress.withheld:", "if False:"),
    "decided-twice": Mutation(policies.record, "known.replace(at=0)", "known"),
}
"""Only a world that has policies can show these."""

OF_WORKSPACES = {
    "month-ignored": Mutation(admission.refuse_reservation, "if month", "if False"),
    "unsent-task-counted": Mutation(legs._end, "progress.counted and", "False and"),
    "child-pays-for-itself": Mutation(admission._adopt, "task.terms.workspace = parent.workspace", "pass"),
}
"""Only a world that has a workspace can show these."""

BREAKAGES |= OF_BACKENDS | OF_QUEUES | OF_TOKENS | OF_POLICIES | OF_WORKSPACES
