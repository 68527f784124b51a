"""Waiting on a condition. The patience is long, for loaded machines; a test that passes never uses it up."""

import asyncio
import inspect
import time

PATIENCE = 60


def wait_for(condition, what="the condition", *, seconds=PATIENCE):
    """Calls `condition` until it gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what} after {seconds} s."
        time.sleep(_pause(deadline - seconds))
    return result


async def eventually(condition, what="the condition", *, seconds=PATIENCE):
    """As `wait_for`, leaving the event loop free. `condition` may be async."""
    deadline = time.monotonic() + seconds
    while True:
        result = condition()
        if result := (await result if inspect.isawaitable(result) else result):
            return result
        assert time.monotonic() < deadline, f"Gave up waiting for {what} after {seconds} s."
        await asyncio.sleep(_pause(deadline - seconds))


def _pause(began):
    """A long wait looks less often, since a look may cost a request."""
    return min(0.2, 0.02 + (time.monotonic() - began) / 20)
