"""The coroutines at work for one task."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeAlias

Work: TypeAlias = Coroutine[Any, Any, None]
Job: TypeAlias = asyncio.Task[None]


class Crew:
    """One job holds the line to the agent, delivering or following. Errands, such as a cancel, run beside it."""

    __slots__ = ("_errands", "_on_done", "line")

    def __init__(self, on_done: Callable[[BaseException | None], None]) -> None:
        self.line: Job | None = None
        self._errands: set[Job] = set()
        self._on_done = on_done

    @property
    def on_the_line(self) -> bool:
        return self.line is not None and not self.line.done()

    @property
    def on_errands(self) -> bool:
        return any(not errand.done() for errand in self._errands)

    def open_line(self, work: Work) -> Job:
        self.hang_up()
        self.line = self._start(work)
        return self.line

    def send(self, errand: Work) -> Job:
        self._errands.add(job := self._start(errand))
        return job

    def detach_line(self) -> Job | None:
        """Frees the line and leaves its job running, for the caller to end."""
        line, self.line = self.line, None
        return line

    def hang_up(self) -> None:
        if line := self.detach_line():
            line.cancel()

    def dismiss(self) -> None:
        self.hang_up()
        for errand in self._errands:
            errand.cancel()

    def _start(self, work: Work) -> Job:
        job = asyncio.create_task(work)
        job.add_done_callback(self._finished)
        return job

    def _finished(self, job: Job) -> None:
        self._errands.discard(job)
        self._on_done(None if job.cancelled() else job.exception())
