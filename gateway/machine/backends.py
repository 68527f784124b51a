"""Chooses among an agent's backends for a leg's first message, and goes on to another if that provably did not arrive.

A conversation's home is the backend that took its last leg. It is tried first, whatever its weight or health, and is
left only if it has been taken away or takes no connection: one that is merely slow or busy still has the conversation.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Collection, Sequence

from a2a_wire.errors import AgentBusy, CredentialRefused, NotDelivered
from gateway.delegation.terms import MICRO
from gateway.machine import journal
from gateway.machine.agents import BackendInfo
from gateway.machine.effects import BackendResult, Home
from gateway.machine.inputs import CircuitOpen, LookedUp
from gateway.machine.records import Leg, Target
from gateway.machine.state import Failover, Machine
from gateway.machine.translation import conversation_id

MOVED = "The backend of {} that had this conversation is gone. Another has taken it on, and may not remember it."

_GONE_AFTER = 1 * MICRO
"""How long a home may refuse connections, unless its circuit is open."""


def pick(backends: Sequence[BackendInfo], conversation: str, without: Collection[str] = ()) -> Target | None:
    """One of the backends that have weight, and a healthy one if there is any. A backend's replicas share its weight.

    This is weighted rendezvous hashing, so every node gives a conversation the same one with no need to agree.
    """
    usable = [each for each in backends if each.weight and each.target.backend not in without]
    usable = [each for each in usable if each.healthy] or usable
    replicas = Counter(each.target.url for each in usable)

    def score(each: BackendInfo) -> float:
        digest = hashlib.sha256(f"{conversation} {each.target.backend}".encode()).digest()
        uniform = (int.from_bytes(digest[:6]) + 0.5) / 2**48
        return each.weight / replicas[each.target.url] / -math.log(uniform)

    return max(usable, key=score).target if usable else None


def choose(machine: Machine, backends: Sequence[BackendInfo], found: LookedUp) -> bool:
    """Gives the leg its target, and the context that goes with it. False if no backend would take the message."""
    leg, conversation = machine.task.leg, conversation_id(machine.task, machine.task.leg.agent_id)
    backends = _open_to(leg, backends)
    failover = machine.watch.failover = machine.watch.failover or Failover()
    home = _home(backends, found.backend, conversation)
    failover.at_home = home is not None and home.backend not in failover.tried
    leg.target = home if failover.at_home else pick(backends, conversation, failover.tried)
    leg.home, leg.moved = found.backend, bool(found.backend) and not failover.at_home
    leg.remote_context = "" if leg.moved else found.remote_context
    leg.worked_before, machine.effects.changed = _worked(machine), True
    if leg.target is None:
        failover.tried.clear()
    return leg.target is not None


def fail_over(machine: Machine, error: Exception) -> Exception | None:
    """For a first message that started no work. `None` if it goes to another backend now, else the agent's error."""
    leg, failover, backends = machine.task.leg, machine.watch.failover, machine.agent.backends
    if not (failover and backends and leg.target) or (failover.at_home and not _is_gone(machine, failover, error)):
        return error
    failover.tried.add(leg.target.backend)
    failover.error = min(failover.error or error, error, key=_hopelessness)
    if pick(_open_to(leg, backends), "", failover.tried) is None:
        error, failover.error = failover.error, None
        failover.tried.clear()
        return error
    if failover.at_home and not failover.has_left_home:  # The other backends get the time that any agent gets.
        failover.has_left_home, machine.retry = True, None
    return None


def awaits_home(machine: Machine) -> bool:
    """The conversation's home takes no connection, and is being given time before another backend is tried."""
    failover = machine.watch.failover
    return bool(failover and failover.at_home and failover.away_since is not None and not failover.has_left_home)


def note_home(machine: Machine) -> None:
    """The leg's backend has replied, so the conversation's later tasks go there."""
    leg = machine.task.leg
    assert leg.target is not None
    machine.effects.homes += (Home(leg.agent_id, leg.target.backend, leg.remote_context, leg.home),)
    if leg.moved:
        journal.warn(machine, (MOVED.format(machine.agent.name),))


def note_result(machine: Machine, *, failed: bool) -> None:
    """The task leaves a leg whose message may have reached its backend."""
    leg = machine.task.leg
    if leg.target and leg.worked_before is not None:
        worked = _worked(machine) - leg.worked_before
        result = BackendResult(machine.leg_index, leg.agent_id, leg.target.url, machine.now, worked, failed)
        machine.effects.results += (result,)


def another(backends: Sequence[BackendInfo], leg: Leg) -> Target | None:
    """Where to look for a task whose backend takes no connection. Backends that share a store all have it."""
    return pick(backends, leg.remote_task, [leg.target.backend] if leg.target else [])


def _open_to(leg: Leg, backends: Sequence[BackendInfo]) -> Sequence[BackendInfo]:
    if not leg.only_backends:
        return backends
    return [each._replace(weight=each.weight or 1) for each in backends if each.target.url in leg.only_backends]


def _home(backends: Sequence[BackendInfo], stored: str, conversation: str) -> Target | None:
    """Where `resolve` has been turned on or off since, the same URL is the same backend."""
    url, _, address = stored.partition(" ")
    same = [each for each in backends if each.target.url == url]
    if address:
        same = [each for each in same if each.target.address in (address, "")]
    return pick([each._replace(weight=1) for each in same], conversation)


def _is_gone(machine: Machine, failover: Failover, error: Exception) -> bool:
    if isinstance(error, AgentBusy) or not isinstance(error, NotDelivered):
        failover.away_since = None
        return False
    if isinstance(error, CircuitOpen):
        if machine.retry is None:
            failover.away_since = machine.now - _GONE_AFTER
    elif failover.away_since is None:  # A retry that was never made says nothing: the caller may have none left.
        failover.away_since = machine.now
    return failover.away_since is not None and machine.now - failover.away_since >= _GONE_AFTER


def _hopelessness(error: Exception) -> tuple[bool, ...]:
    """An agent is as likely to take the message later as the likeliest of its backends."""
    return isinstance(error, CredentialRefused), isinstance(error, CircuitOpen), not isinstance(error, AgentBusy)


def _worked(machine: Machine) -> int:
    progress = machine.task.progress
    return progress.worked + (0 if progress.waiting else machine.now - progress.since)
