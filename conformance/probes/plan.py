"""The order in which an agent is probed."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from conformance.evidence import Probe, Skip
from conformance.probes import authentication, conversation, reachability, read_only, running_task
from conformance.probes.session import ProbeSession
from conformance.protocol import Op

_READ_ONLY_STEPS = (
    reachability.check_reachable,
    read_only.unknown_ids,
    read_only.malformed_jsonrpc,
    read_only.versions,
    read_only.listings,
    authentication.without_credentials,
)
_MESSAGE_STEPS = (
    conversation.invalid_messages,
    conversation.ordinary,
    conversation.scenarios,
    running_task.long_task,
    running_task.notifications,
)


async def run_probes(sessions: Sequence[ProbeSession], progress: Callable[[int, int], None]) -> list[str]:
    """Probes the interfaces side by side. Returns the ids of the tasks that could not be stopped afterwards."""
    steps = _READ_ONLY_STEPS if sessions[0].seen.options.read_only else (*_READ_ONLY_STEPS, *_MESSAGE_STEPS)
    done = 0

    async def probe(session: ProbeSession) -> None:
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
            await _fetch_across_bindings(session, sessions)
    finally:
        # Also when the run is interrupted.
        left = await asyncio.gather(*(session.cancel_leftovers() for session in sessions))
    return [task_id for ids in left for task_id in ids]


async def _fetch_across_bindings(session: ProbeSession, sessions: Sequence[ProbeSession]) -> None:
    for other in sessions:
        original = other.seen.probes.get(Probe.GET_AGAIN)
        are_peers = other.seen.interface.is_peer_of(session.seen.interface)
        if are_peers and not session.seen.stopped and original and original.task and original.task.finished:
            with suppress(Skip):
                await session.ask(Probe.GET_FOREIGN, Op.GET, {"id": original.task.task_id})
            return
