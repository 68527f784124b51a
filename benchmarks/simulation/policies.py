"""Policies. A caller's message may hold a secret, an agent's chunk may be sensitive, and each agent has its actions."""

from a2a_wire.types import Artifact, Event, Part, SendRequest
from benchmarks.simulation.evidence import SECRET, is_sensitive
from benchmarks.simulation.store import Row, Store
from gateway.machine.agents import AgentInfo
from gateway.machine.effects import Screen
from gateway.machine.inputs import Screened
from gateway.machine.outgoing import brief, outgoing_message
from gateway.machine.records import Command, PolicyDecision, TaskRecord, Verdict
from gateway.rules.carriers import carriers_of

SECRET_PART = Part(data=SECRET)
ON_SEND = ("", "log", "redact", "redact", "deny", "hold", "hold")
"""An agent's `policies` is its action on a secret."""
ON_RESULT = ("", "", "deny", "hold", "hold")


def screen_command(command: Command, agent: AgentInfo | None) -> Command:
    """As intake does, before the message is stored."""
    if not (agent and agent.policies and command.request):
        return command
    verdict, redacted = _screen(command.request, agent)
    return command.replace(verdict=verdict, request=redacted or command.request)


def screen(action: Screen, agent: AgentInfo, task: TaskRecord, store: Store, row: Row) -> Screened:
    briefing = action.briefing
    said = brief(store.shown(row, briefing.seq), briefing) if briefing else action.request.message
    return Screened(action.call, *_screen(action.request.replace(message=outgoing_message(task, said)), agent))


def decide_on_result(event: Event, agent_id: str, action: str) -> tuple[PolicyDecision, ...]:
    artifacts = [carrier for carrier in carriers_of(event) if isinstance(carrier, Artifact)]
    is_found = any(is_sensitive(part.text or "") for artifact in artifacts for part in artifact.parts)
    return (_decision("result", agent_id, action),) if is_found else ()


def _screen(request: SendRequest, agent: AgentInfo) -> tuple[Verdict, SendRequest | None]:
    parts = [part for part in request.message.parts if part.data != SECRET]
    if not agent.policies or len(parts) == len(request.message.parts):
        return Verdict(policies=agent.policies), None
    verdict = Verdict(policies=agent.policies, decisions=(_decision("send", agent.id, agent.policies),))
    cuts = agent.policies in ("redact", "deny")
    return verdict, request.replace(message=request.message.replace(parts=parts)) if cuts else None


def _decision(phase: str, agent_id: str, action: str) -> PolicyDecision:
    return PolicyDecision.model_validate(
        {"policy": "p", "phase": phase, "agent": agent_id, "action": action, "reason": ""}
    )
