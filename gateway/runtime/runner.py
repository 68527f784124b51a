"""Runs one task's machine for as long as the task needs a node: until it ends, or waits for somebody."""

import asyncio
from collections.abc import Callable

from foundation.fair_share import Claim
from foundation.schema import now_us
from gateway.delegation.terms import MICRO
from gateway.machine.decide import decide, take_effects
from gateway.machine.effects import Effects
from gateway.machine.inputs import CallId, CallResult, Input, Tick
from gateway.machine.state import Machine
from gateway.runtime.calls import Calls
from gateway.runtime.writer import TaskWriter

_BACKLOG_BYTES = 128 * 1024
"""A call pauses while the events that wait for a commit are larger than this."""
_LONGEST_SLEEP = 30 * MICRO
"""The alarm is by the wall clock, which may be set while the runner sleeps."""
_TICK = Tick()


class Runner:
    def __init__(
        self, machine: Machine, writer: TaskWriter, calls: Calls, wake: Callable[[list[str]], None], room: Claim
    ) -> None:
        self.machine = machine
        self.has_commands = False
        self._writer = writer
        self._calls = calls
        self._wake = wake
        self._room = room
        self._message_weight = room.weight
        self._jobs: dict[CallId, asyncio.Task[None]] = {}
        self._has_news = False
        self._wakeup: asyncio.Future[None] | None = None
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = 0
        self._taken_size = machine.task.size
        self._paused: list[asyncio.Future[None]] = []
        self._crash: Exception | None = None

    def give(self, happened: Input) -> None:
        """If the machine raises, its state cannot be trusted: `run` raises the same, and commits nothing more."""
        if self._crash is None:
            try:
                decide(self.machine, happened, now_us())
            except Exception as error:
                self._crash = error
        self._wake_up()

    def notify_commands(self) -> None:
        self.has_commands = True
        self._wake_up()

    def _wake_up(self) -> None:
        self._has_news = True
        if self._wakeup and not self._wakeup.done():
            self._wakeup.set_result(None)

    async def run(self) -> None:
        """Returns once the task is released. Raises `Fenced` if another node has taken it."""
        machine, writer, loop = self.machine, self._writer, asyncio.get_running_loop()
        try:
            while True:
                if self.has_commands:
                    self.has_commands = False
                    self.give(await writer.read_inbox(machine.task, machine.seen))
                    self._count_messages()
                if self._crash:
                    raise self._crash
                self._has_news = False
                effects, paused = take_effects(machine), self._paused
                self._taken_size, self._paused = machine.task.size, []
                if await self._commit(effects):
                    return
                if effects.actions and not writer.lease_is_sure:
                    await writer.read_inbox(machine.task, machine.seen)
                self._start(effects, loop)
                for pause in paused:
                    if not pause.done():
                        pause.set_result(None)
                wake_at = effects.wake_at
                del effects  # It holds the entries, and the wait may be long.
                if not self.has_commands and not self._has_news:
                    self._set_alarm(loop, wake_at)
                    self._wakeup = loop.create_future()
                    await self._wakeup
                elif wake_at is not None and wake_at <= now_us():
                    self.give(_TICK)  # An agent that never pauses must not keep the alarm from going off.
        finally:
            if self._alarm:
                self._alarm.cancel()
            while self._jobs:  # A canceled job keeps its frames, which would hold this runner and a message in a cycle.
                self._jobs.popitem()[1].cancel()

    def _set_alarm(self, loop: asyncio.AbstractEventLoop, wake_at: int | None) -> None:
        """One that goes off sooner is left as it is, since most inputs only put the next expiry off."""
        if self._alarm and (wake_at is None or self._alarm_at <= wake_at):
            return
        if self._alarm:
            self._alarm.cancel()
        now = now_us()
        self._alarm_at = now + _LONGEST_SLEEP if wake_at is None else min(wake_at, now + _LONGEST_SLEEP)
        # Timers count whole milliseconds, and one that fired early would only be set again.
        self._alarm = loop.call_later((self._alarm_at - now) / MICRO + 0.001, self._ring)

    def _ring(self) -> None:
        self._alarm = None
        self.give(_TICK)

    async def _commit(self, effects: Effects) -> bool:
        """True if the task has been released."""
        for agent_id, kind in effects.repairs:
            self._calls.count_repair(agent_id, kind)
        if not effects.changed:
            return False
        receipt = await self._writer.commit(self.machine.task, effects)
        if receipt.wake:
            self._wake(receipt.wake)
        self.has_commands |= receipt.commands > effects.seen
        return receipt.released

    def _start(self, effects: Effects, loop: asyncio.AbstractEventLoop) -> None:
        machine = self.machine
        for call_id in effects.aborted:
            if job := self._jobs.pop(call_id, None):
                job.cancel()
        if effects.actions:
            self._count_messages()
            self._jobs = {call_id: job for call_id, job in self._jobs.items() if not job.done()}
        for action in effects.actions:
            if action.call in machine.calls:  # It may have been closed during the commit.
                making = self._calls.make(action, machine.task, machine.turn.command.trace, self._report)
                self._jobs[action.call] = loop.create_task(making)

    def _count_messages(self) -> None:
        """The largest that a call may still hold, and the follow-ups that wait, count against the caller's memory."""
        self._message_weight = max(self._message_weight, self.machine.turn.size)
        self._room.resize(self._message_weight + sum([item.size for item in self.machine.messages or ()]))

    def _report(self, result: CallResult) -> asyncio.Future[None] | None:
        known = len(repairs := self.machine.effects.repairs)
        self.give(result)
        if len(repairs) > known:
            self._calls.show_repairs(self.machine.task.id, result, [kind for _, kind in repairs[known:]])
        if self.machine.task.size - self._taken_size <= _BACKLOG_BYTES:
            return None
        self._paused.append(pause := asyncio.get_running_loop().create_future())
        return pause
