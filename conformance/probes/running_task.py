"""Probes that need a running task: subscribing, registering webhooks and canceling."""

import asyncio
from contextlib import AsyncExitStack

from conformance.evidence import Probe, ProbeWebhook
from conformance.probes.session import ProbeSession, message, new_id
from conformance.protocol import Op
from conformance.views import ObservedEvent, push_config_in

_WATCHES = (Probe.WATCH, Probe.WATCH_TOO, Probe.WATCH_BRIEFLY)
_PUSHES = (
    *(Probe.PUSH_CREATE, Probe.PUSH_GET, Probe.PUSH_LIST, Probe.PUSH_KEEP, Probe.OTHER_PUSH),
    *(Probe.PUSH_DELETE, Probe.PUSH_GET_DELETED, Probe.PUSH_DELETE_AGAIN, Probe.PUSH_GET_DELETED_AGAIN),
)
_CANCELS = (Probe.GET_BEFORE_CANCEL, Probe.CANCEL, Probe.CANCEL_AGAIN, Probe.GET_AFTER_CANCEL)


async def long_task(session: ProbeSession) -> None:
    seen, grace = session.seen, session.seen.options.grace
    if not session.streaming:
        session.omit("The card does not declare streaming.", *_WATCHES)
    if not session.pushing:
        session.omit("The card does not declare push notifications.", *_PUSHES)
    elif session.receiver is None:
        session.omit("There is no webhook receiver that the agent can reach. Pass --webhook-url.", *_PUSHES)
    if (task := await _start(session)) is None:
        reason = "No task ran for long enough. Give the scenario a `long` prompt that starts one."
        session.omit(reason, *_WATCHES, *_PUSHES, *_CANCELS)
        return

    named = {"id": task.task_id}
    async with AsyncExitStack() as subscriptions:
        readers = []
        if session.streaming:
            readers.append(await subscriptions.enter_async_context(session.watching(Probe.WATCH, task.task_id)))
        if session.streaming and not seen.interface.legacy:
            readers.append(await subscriptions.enter_async_context(session.watching(Probe.WATCH_TOO, task.task_id)))
            await session.ask(Probe.WATCH_BRIEFLY, Op.SUBSCRIBE, named)
        kept = await _webhooks(session, task)
        before = (await session.ask(Probe.GET_BEFORE_CANCEL, Op.GET, named)).task
        after = before
        if before and not before.finished:
            canceled = await session.ask(Probe.CANCEL, Op.CANCEL, named)
            after = await session.poll_until_turn_ends(
                before, Probe.GET_AFTER_CANCEL, grace if canceled.accepted else 0
            )
            if canceled.accepted:
                await session.ask(Probe.CANCEL_AGAIN, Op.CANCEL, named)
            if kept and not seen.interface.legacy:  # 0.3 does not say that a cancellation has to be pushed.
                kept.due = after.finished
        else:
            session.omit("The task ended before it could be canceled. Give the scenario a `long` prompt.", *_CANCELS)
        if readers and after and after.finished:
            await asyncio.wait(readers, timeout=grace)


async def _start(session: ProbeSession) -> ObservedEvent | None:
    prompt, at_once = session.scenario.long or session.scenario.prompt, {"returnImmediately": True}
    reply = await session.ask(Probe.OWN_CONTEXT, Op.SEND, message(prompt, at_once, contextId=new_id()))
    if reply.refusal:  # An agent may refuse a context that it did not make (spec 3.4.1).
        reply = await session.ask(None, Op.SEND, message(prompt, at_once))
    session.seen.probes[Probe.LONG] = reply
    return reply.task if reply.task and reply.task.task_id and not reply.task.finished else None


async def _webhooks(session: ProbeSession, task: ObservedEvent) -> ProbeWebhook | None:
    """Registers one webhook and deletes it, then registers one that stays."""
    if (deleted := session.webhook()) is None or (kept := session.webhook()) is None:
        return None
    owner = {"taskId": task.task_id}
    created = await session.ask(Probe.PUSH_CREATE, Op.PUSH_CREATE, owner | deleted.config)
    if not created.accepted:
        session.omit(f"The agent refused the suite's webhook: it got {created.summary}.", *_PUSHES)
        return None
    named = {**owner, "id": push_config_in(created.result).id or deleted.id}
    await session.ask(Probe.PUSH_GET, Op.PUSH_GET, named)
    await session.ask(Probe.PUSH_LIST, Op.PUSH_LIST, owner)
    if Probe.OTHER_GET in session.seen.probes:
        await session.ask(Probe.OTHER_PUSH, Op.PUSH_GET, named, client=session.callers.second)
    if (await session.ask(Probe.PUSH_DELETE, Op.PUSH_DELETE, named)).accepted:
        session.seen.deleted_webhook = deleted
    await session.ask(Probe.PUSH_GET_DELETED, Op.PUSH_GET, named)
    await session.ask(Probe.PUSH_DELETE_AGAIN, Op.PUSH_DELETE, named)
    await session.ask(Probe.PUSH_GET_DELETED_AGAIN, Op.PUSH_GET, named)
    if not (await session.ask(Probe.PUSH_KEEP, Op.PUSH_CREATE, owner | kept.config)).accepted:
        return None
    kept.task_id = task.task_id
    session.seen.webhooks.append(kept)
    return kept


async def notifications(session: ProbeSession) -> None:
    """Waits for the expected notifications to reach the webhook receiver."""
    if session.receiver:
        due = [webhook for webhook in session.seen.webhooks if webhook.due]
        await session.receiver.wait(lambda: all(webhook.deliveries for webhook in due), session.seen.options.grace)
