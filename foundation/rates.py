"""How many requests each caller may make, and have open."""

import asyncio
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple


class RateLimiter:
    """Admits `per_second` requests a second, and a burst of one second's worth. Each process counts for itself."""

    def __init__(self, per_second: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.set_rate(per_second)
        self._clock = clock
        self._buckets: dict[str, tuple[float, float]] = {}
        self._sweep_at = 1024

    def set_rate(self, per_second: float) -> None:
        self._per_second = per_second
        self._burst = max(per_second, 1)

    def take(self, caller_id: str) -> float:
        """Counts a request. Returns 0 if it is allowed, else the seconds until the next one is."""
        if not self._per_second:
            return 0
        now = self._clock()
        left = self._left(caller_id, now)
        if left < 1:
            return (1 - left) / self._per_second
        self._buckets[caller_id] = left - 1, now
        if len(self._buckets) > self._sweep_at:
            self._buckets = {id: bucket for id, bucket in self._buckets.items() if self._left(id, now) < self._burst}
            self._sweep_at = 2 * len(self._buckets) + 1024
        return 0

    def _left(self, caller_id: str, now: float) -> float:
        left, then = self._buckets.get(caller_id, (self._burst, now))
        return min(self._burst, left + (now - then) * self._per_second)


class Throttled(NamedTuple):
    message: str
    retry_after: float


class Throttle:
    """Bounds how fast each caller's requests come, and how many of them are being answered at once."""

    def __init__(self, per_second: float, most_open: int) -> None:
        self._rates = RateLimiter(per_second)
        self._most_open = most_open
        self._open: dict[str, set[asyncio.Task[Any]]] = {}
        self._workspace_rates: dict[str, RateLimiter] = {}

    def set_limits(self, per_second: float, most_open: int) -> None:
        self._rates.set_rate(per_second)
        self._most_open = most_open

    def set_workspace_rates(self, per_second: Mapping[str, float]) -> None:
        """By name. What a workspace has used of its rate is kept."""
        self._workspace_rates = {name: self._workspace_rates.get(name) or RateLimiter(0) for name in per_second}
        for name, rates in self._workspace_rates.items():
            rates.set_rate(per_second[name])

    def admit(self, caller_id: str, workspaces: tuple[str, ...] = ()) -> Throttled | None:
        """HTTP and gRPC run each request in an asyncio task of its own, so it is open until the current task ends."""
        if wait := self._rates.take(caller_id):
            return Throttled(
                "Too many requests (`limits.requests_per_second`). Wait as long as Retry-After says.", wait
            )
        for name in workspaces:
            if (rates := self._workspace_rates.get(name)) and (wait := rates.take(name)):
                text = f"Too many requests from {name} (its `requests_per_second`). Wait as long as Retry-After says."
                return Throttled(text, wait)
        request, theirs = asyncio.current_task(), self._open.setdefault(caller_id, set())
        assert request is not None
        if request in theirs:
            return None
        if len(theirs) >= self._most_open:
            return Throttled(
                f"You have {self._most_open:,} streams and other requests open, the limit (`limits.open_requests`, or "
                "a third of the gateway's open files). Close one.",
                1,
            )
        theirs.add(request)
        request.add_done_callback(partial(self._close, caller_id))
        return None

    def _close(self, caller_id: str, request: asyncio.Task[Any]) -> None:
        self._open[caller_id].remove(request)
        if not self._open[caller_id]:
            del self._open[caller_id]
