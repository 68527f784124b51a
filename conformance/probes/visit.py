"""The order in which an agent is probed."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from conformance.evidence import Probe, Skip
from conformance.probes import conversation, quiet, running, strangers
from conformance.probes.session import Session
from conformance.protocol import Op

_QUESTIONS = (
    quiet.knock,
    quiet.unknown_things,
    quiet.malformed_jsonrpc,
    quiet.versions,
    quiet.listings,
    strangers.without_credentials,
)
_MESSAGES = (
    conversation.refusable,
    conversation.ordinary,
    conversation.scenarios,
    running.long_task,
    running.notifications,
)


async def visit(sessions: Sequence[Session], progress: Callable[[int, int], None]) -> list[str]:
    """Probes the interfaces side by side. Returns the ids of the tasks that could not be stopped afterwards."""
    steps = _QUESTIONS if sessions[0].seen.options.read_only else (*_QUESTIONS, *_MESSAGES)
    done = 0

    async def probe(session: Session) -> None:
        nonlocal done
        for step in steps:
            try:
                if not session.seen.stopped:
                    await step(session)
            except Skip as reason:
                session.seen.stopped = str(reason)
            done += 1
            progress(done, len(steps) * len(sessions))

    try:
        async with asyncio.TaskGroup() as group:
            for session in sessions:
                group.create_task(probe(session))
        for session in sessions:
            await _fetch_a_twins_task(session, sessions)
    finally:
        # Also when the run is interrupted.
        left = await asyncio.gather(*(session.tidy() for session in sessions))
    return [task_id for ids in left for task_id in ids]


async def _fetch_a_twins_task(session: Session, sessions: Sequence[Session]) -> None:
    for other in sessions:
        home = other.seen.probes.get(Probe.GET_AGAIN)
        twins = other.seen.interface.twin_of(session.seen.interface)
        if twins and not session.seen.stopped and home and home.task and home.task.finished:
            with suppress(Skip):
                await session.ask(Probe.GET_FOREIGN, Op.GET, {"id": home.task.task_id})
            return
