"""Carries one task for as long as it needs a node: until it ends, or waits for somebody.

The runner looks only at the task's record to decide what to do next. So a new task, a follow-up and a task taken over
from a dead node all go the same way.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from sqlalchemy import Connection

from a2a_wire.errors import A2AError, UnsupportedOperation
from a2a_wire.lifecycle import INTERRUPTED
from a2a_wire.types import TaskState
from foundation.schema import now_us
from gateway.delegation.terms import MICRO
from gateway.rules.clock import Expiry, next_check, next_expiry
from gateway.rules.fold import Fold
from gateway.rules.reasons import Reason, canceled, failed
from gateway.running import cancelling, people
from gateway.running.courier import Courier
from gateway.running.equipment import Equipment
from gateway.running.follower import follow_mode
from gateway.running.ledger import Ledger
from gateway.running.listener import Listener
from gateway.running.routing import Router
from gateway.store import journal
from gateway.store.admission import finished
from gateway.store.commits import Fenced
from gateway.store.records import Command, Delivery, Fault, Hold, Leg, Order, Outcome, TaskRecord

log = logging.getLogger(__name__)

ANSWER_SECONDS = 1.0
"""How long a caller who does not block waits for the agent's first event, which may be a direct reply or an error."""
_QUIET_SECONDS = 60.0
REMOVED = canceled(Reason.AGENT_REMOVED, "The agent has been removed from the gateway.")


class Runner:
    def __init__(self, ledger: Ledger, equipment: Equipment, wake: Callable[[list[str]], None], *, new: bool) -> None:
        self.ledger = ledger
        self.has_mail = not new
        self._task = ledger.task
        self._equipment = equipment
        self._wake = wake
        self._router = Router(ledger, equipment)
        self._admitted = new
        self._check_due = not new
        self._leaving = False
        self._seen = 0
        """The number of the last command read."""
        self._turns: deque[Command] = deque()
        self._announce_at = time.monotonic() + ANSWER_SECONDS
        self._courier: Courier | None = None
        self._line: asyncio.Task[None] | None = None
        """Whatever is delivering to the current leg's agent, or following it."""
        self._errands: set[asyncio.Task[None]] = set()
        """Work beside that, which must finish before the task is let go."""
        self._aside: asyncio.Task[None] | None = None
        self._recalled: set[int] = set()

    def poke(self) -> None:
        self.has_mail = True
        self.ledger.changed.set()

    def leave(self) -> None:
        """Stops as soon as no message is in flight, so that another node can carry on with nothing unknown."""
        self._leaving = True
        self.ledger.changed.set()

    async def run(self) -> None:
        """Raises `Fenced` if another node has taken the task."""
        ledger, loop = self.ledger, asyncio.get_running_loop()
        try:
            while True:
                ledger.changed.clear()
                if self.has_mail:
                    await self._read_mail()
                if self._leaving and self._task.progress.delivery is not Delivery.SENDING:
                    self._stop_work()
                    await ledger.commit(seen=self._seen, release=False, wake_at=None)
                    return
                alarm = self._keep_time()
                self._dispatch()
                if (rests := self._rests()) or ledger.dirty:
                    receipt = await ledger.commit(
                        seen=self._seen, release=rests, wake_at=self._wake_at() if rests else None
                    )
                    self._wake(receipt.wake)
                    if receipt.released:
                        return
                    self.has_mail |= receipt.commands > self._seen
                else:
                    timer = loop.call_later(alarm, ledger.changed.set)
                    await ledger.changed.wait()
                    timer.cancel()
        finally:
            self._stop_work()

    # Commands

    async def _read_mail(self) -> None:
        self.has_mail = False
        task = self._task
        stored, commands = await self._equipment.read(partial(_mail, task_id=task.id, after=self._seen))
        if stored is None or stored.epoch != task.epoch:
            raise Fenced
        if task.paused and not stored.paused:
            task.touched_at = now_us()  # A pause is no stall.
        task.paused, task.budget, task.spent, self._seen = stored.paused, stored.budget, stored.spent, stored.commands
        for command in commands:
            if command.number != task.progress.turn:
                self._obey(command)

    def _obey(self, command: Command) -> None:
        ledger, task, order = self.ledger, self._task, command.order
        refusal: A2AError | None = None
        if order.kind == "message":
            self._turns.append(command)
            return
        if order.kind == "look":
            pass
        elif ledger.is_over:
            if order.kind != "cancel" or task.state is not TaskState.CANCELED:
                refusal = cancelling.not_cancelable(task) if order.kind == "cancel" else finished(task)
        elif order.kind == "cancel" and task.leg.remote_task and (courier := self._current_courier()):
            self._errand(cancelling.cancel(command, courier.listener, self._equipment))
            return
        elif order.kind in ("cancel", "end"):
            ledger.end(order.ending or canceled(None, "The task was canceled."))
        else:
            refusal = people.decide(order, ledger, self._router)
        ledger.answer(command.number, Outcome(fault=refusal and Fault.of(refusal)))

    # Time

    def _expiry(self) -> Expiry:
        agent = self._equipment.registry.get(self._task.leg.agent_id)
        blocks = agent is not None and follow_mode(agent) == "block"
        return next_expiry(self._task, self._equipment.limits, agent_blocks=blocks)

    def _keep_time(self) -> float:
        """Does what is due, and gives the seconds until the next thing is."""
        ledger, alarm = self.ledger, _QUIET_SECONDS
        if ledger.is_over or self._task.progress.refusal:
            return alarm
        expiry = self._expiry()
        if (left := (expiry.at - now_us()) / MICRO) <= 0:
            (self._router.give_up if expiry.blames_agent else ledger.end)(expiry.ending)
            return 0
        now = time.monotonic()
        if not self._task.progress.announced:
            if now >= self._announce_at:
                ledger.announce()
            else:
                alarm = self._announce_at - now
        if self._courier and self._is_following and now - self._courier.listener.heard_at >= _QUIET_SECONDS:
            self._courier.listener.heard_at = now
            self._errand(self._test_line(self._courier))
        return min(alarm, left)

    async def _test_line(self, courier: Courier) -> None:
        """A connection can die without a word. Hanging up on it has the task re-attached, or parked if it waits."""
        line = self._line
        if await courier.follower.has_gone_ahead() and line is self._line:
            self._hang_up()

    def _wake_at(self) -> int | None:
        if self.ledger.is_over:
            return None
        return min(filter(None, [self._expiry().at, next_check(self._task, now_us())]))

    # Work

    def _dispatch(self) -> None:
        """Starts whatever the record calls for that is not under way."""
        ledger, task = self.ledger, self._task
        if task.progress.refusal:
            ledger.end(task.progress.refusal)
        while not ledger.is_over and not self._leaving and self._advance():
            pass
        if ledger.is_over:
            if not task.progress.announced:
                ledger.refuse_turn(finished(task))
            while self._turns:
                ledger.answer(self._turns.popleft().number, Outcome(fault=Fault.of(finished(task))))
        for leg in task.progress.legs:
            if leg.owes_cancel and leg.first_seq not in self._recalled:
                self._recalled.add(leg.first_seq)
                self._errand(self._recall(leg, self._take_line(leg)))

    def _advance(self) -> bool:
        """Takes one step. True if it changed the record, so that there may be another."""
        ledger, task, progress = self.ledger, self._task, self._task.progress
        if self._turns and (progress.delivery is Delivery.SETTLED or task.hold):
            self._take_turn(self._turns.popleft())
            return True
        if task.hold:
            return False
        courier = self._current_courier()
        if courier is None:
            ledger.end(REMOVED)
        elif progress.delivery is not Delivery.SETTLED:
            return self._deliver(courier)
        elif not self._is_busy and task.state not in INTERRUPTED:
            self._line = self._spawn(courier.follower.reattach())
        elif not self._is_busy and self._check_due and not self._errands and next_check(task, 0) is not None:
            self._check_due = False
            self._errand(courier.follower.check())
        return False

    def _take_turn(self, command: Command) -> None:
        ledger, order = self.ledger, command.order
        if self._task.hold is Hold.APPROVAL:
            refusal = UnsupportedOperation("The task is waiting for approval, and takes no message until it has it.")
            ledger.answer(command.number, Outcome(fault=Fault.of(refusal)))
            return
        if self._task.state in INTERRUPTED:
            self._hang_up()
        self._check_due, self._announce_at = False, time.monotonic() + ANSWER_SECONDS
        ledger.begin_turn(command)
        if order.handoff:
            ledger.announce()
            self._router.hand_on(order.handoff, order.fallback, "The caller handed the task on.")
        elif self._task.hold:
            ledger.announce()
            self._task.progress.delivery = Delivery.SETTLED

    def _deliver(self, courier: Courier) -> bool:
        task, progress, agent = self._task, self._task.progress, courier.listener.agent
        # A line that is open when a follow-up comes is still following the turn before.
        aside = self._is_busy and bool(task.leg.endpoint) and progress.question is None
        if _is_running(self._aside) or (self._is_busy and not aside):
            return False
        if progress.delivery is Delivery.SENDING and not self._admitted:
            self._line = self._spawn(courier.recover())
        elif progress.delivery is Delivery.RECORDED and people.needs_approval(agent, task.leg):
            people.hold_for_approval(self.ledger, agent.name)
            return True
        elif task.paused and progress.delivery is Delivery.RECORDED:
            return False
        elif aside:
            self._aside = self._errand(courier.deliver(aside=True))
        else:
            self._line = self._spawn(courier.deliver(admitted=self._admitted and progress.delivery is Delivery.SENDING))
        self._admitted = False
        return False

    def _current_courier(self) -> Courier | None:
        """`None` if the leg's agent has been removed."""
        leg = self._task.leg
        agent = self._equipment.registry.get(leg.agent_id)
        if agent is None or agent.removed:
            return None
        if self._courier is None or self._courier.listener.leg is not leg:
            if self._courier and (left := self._courier.listener.leg).owes_cancel and not left.remote_task:
                self._recalled.add(left.first_seq)
                self._errand(self._recall(left, self._take_line(left)))
            self._hang_up()
            self._courier, self._aside = Courier(Listener(self.ledger, agent, self._equipment), self._equipment), None
        return self._courier

    async def _recall(self, leg: Leg, line: asyncio.Task[None] | None) -> None:
        try:
            if line and not leg.remote_task:  # The id to cancel comes with the agent's first reply.
                await asyncio.wait([line], timeout=self._equipment.limits.reply_seconds)
        finally:
            if line:
                line.cancel()
        await cancelling.recall(leg, self._equipment)
        leg.owes_cancel = False
        self.ledger.touch()

    def _rests(self) -> bool:
        """Whether nothing is left for this node to do."""
        task, progress = self._task, self._task.progress
        if self._turns or not progress.announced or any(map(_is_running, self._errands)):
            return False
        if self.ledger.is_over or task.hold:
            return True
        if progress.delivery is not Delivery.SETTLED:
            return task.paused and not self._is_busy
        # An agent that waits for an authorization may keep its stream open, and go on in it.
        return task.state is TaskState.INPUT_REQUIRED or (task.state is TaskState.AUTH_REQUIRED and not self._is_busy)

    # Child tasks

    @property
    def _is_busy(self) -> bool:
        return _is_running(self._line)

    @property
    def _is_following(self) -> bool:
        return self._is_busy and self._task.progress.delivery is Delivery.SETTLED and bool(self._task.leg.remote_task)

    def _take_line(self, leg: Leg) -> asyncio.Task[None] | None:
        if self._courier is None or self._courier.listener.leg is not leg:
            return None
        line, self._line = self._line, None
        return line

    def _hang_up(self) -> None:
        if self._line:
            self._line.cancel()
        self._line = None

    def _stop_work(self) -> None:
        self._hang_up()
        for errand in self._errands:
            errand.cancel()

    def _errand(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._errands.add(errand := self._spawn(work))
        return errand

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        child = asyncio.create_task(work)
        child.add_done_callback(self._reap)
        return child

    def _reap(self, child: asyncio.Task[None]) -> None:
        self._errands.discard(child)
        self.ledger.changed.set()
        if not child.cancelled() and (error := child.exception()):
            log.error("Task %s met a fault in the gateway.", self._task.id, exc_info=error)
            text = "The gateway could not handle the agent's reply. Its log has the details."
            self.ledger.end(failed(Reason.INVALID_AGENT_RESPONSE, text))


def open_ledger(connection: Connection, task: TaskRecord) -> tuple[Fold, Order]:
    """What a node that has just taken a task needs, beside its record."""
    (turn,) = journal.orders(connection, task, after=task.commands, turn=task.progress.turn)
    return journal.fold(connection, task), turn.order


def _mail(connection: Connection, task_id: str, after: int) -> tuple[TaskRecord | None, list[Command]]:
    task = journal.record(connection, task_id)
    return task, journal.orders(connection, task, after=after) if task else []


def _is_running(child: asyncio.Task[None] | None) -> bool:
    return child is not None and not child.done()
