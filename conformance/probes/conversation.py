"""Messages: the ordinary ones, the scenario's, and those that should be refused."""

from typing import Any

from a2a_wire.types import TaskState
from conformance.evidence import Probe
from conformance.options import Prompt
from conformance.probes import authentication
from conformance.probes.session import ProbeSession, message, new_id
from conformance.protocol import Op
from conformance.views import ObservedEvent, text_at

_ODD_MEDIA = "application/x-waybill-conformance"
_ABOUT_THE_FIRST_TASK = (
    *(Probe.GET, Probe.GET_NO_HISTORY, Probe.GET_ONE_MESSAGE, Probe.GET_ALL_MESSAGES, Probe.GET_FOREIGN),
    *(Probe.CANCEL_FINISHED, Probe.SUBSCRIBE_FINISHED, Probe.SEND_FINISHED),
    *(Probe.LIST_CONTEXT, Probe.LIST_STATUS, Probe.LIST_ARTIFACTS, Probe.LIST_FIRST_PAGE, Probe.LIST_FUTURE),
    *authentication.ISOLATION,
)


async def invalid_messages(session: ProbeSession) -> None:
    prompt, card = session.scenario.prompt, session.seen.card
    legacy = session.seen.interface.legacy
    if not legacy:  # 0.3's schema allows a message with no parts.
        await session.ask(Probe.SEND_EMPTY, Op.SEND, message(prompt, parts=[]))
    await session.ask(Probe.SEND_UNKNOWN_TASK, Op.SEND, message(prompt, taskId=new_id()))
    if not session.streaming and not legacy:
        await session.ask(Probe.STREAM_UNDECLARED, Op.STREAM, message(prompt))

    modes = [*card.default_input_modes, *(mode for skill in card.skills for mode in skill.input_modes)]
    if {"*", "*/*", "application/*"}.isdisjoint(modes):
        odd = [{"raw": "AAEC", "mediaType": _ODD_MEDIA}]
        await session.ask(Probe.SEND_ODD_MEDIA, Op.SEND, message(prompt, parts=odd))
    else:
        session.omit("The card accepts every media type.", Probe.SEND_ODD_MEDIA)

    if any(extension.required for extension in card.capabilities.extensions) and not legacy:
        undeclared = dict.fromkeys(session.transport.declaring(), "")
        await session.ask(Probe.SEND_NO_EXTENSION, Op.SEND, message(prompt), headers=undeclared)
    else:
        session.omit("The card requires no extension.", Probe.SEND_NO_EXTENSION)


async def ordinary(session: ProbeSession) -> None:
    """Two messages in one context, and everything that can be asked about their tasks."""
    first = await session.ask(Probe.SEND, Op.SEND, message(session.scenario.prompt))
    if not first.events:
        missing = session.seen.lacks_operation(first)
        session.omit(f"The first message got {first.summary}.{'' if missing else ' Try another --prompt.'}", *Probe)
        if missing and session.streaming:
            await _second(session, "")
        return
    task = first.task if first.task and first.task.task_id else None
    if task:
        task = (await session.ask(Probe.GET, Op.GET, {"id": task.task_id})).task or task
        if not task.ends_turn:
            task = await session.poll_until_turn_ends(task, Probe.GET_SETTLED, session.seen.options.timeout)
    await _second(session, first.events[0].context_id)
    if task is None:
        reason = "The agent answered with a message and no task. Pass a --prompt that starts one."
        session.omit(reason, *_ABOUT_THE_FIRST_TASK)
        return
    if not session.pushing and not session.seen.interface.legacy:
        await session.ask(Probe.PUSH_UNDECLARED, Op.PUSH_LIST, {"taskId": task.task_id})
    await _listings(session, task)
    await authentication.as_another_caller(session, task)
    await _history(session, task)
    await _finished(session, task)


async def _second(session: ProbeSession, context_id: str) -> None:
    """Streamed if the agent streams, and with a webhook if it pushes."""
    op, prompt = Op.STREAM if session.streaming else Op.SEND, session.scenario.prompt
    context: dict[str, Any] = {"contextId": context_id} if context_id else {}
    webhook = session.webhook()
    configuration = {"taskPushNotificationConfig": webhook.config} if webhook else None
    reply = await session.ask(Probe.SECOND, op, message(prompt, configuration, **context))
    if webhook and reply.refusal and not reply.accepted:
        # An agent does well to refuse a webhook on a private address (spec 13.2).
        webhook = None
        reply = await session.ask(Probe.SECOND, op, message(prompt, **context))
    if reply.task and reply.task.task_id:
        await session.ask(Probe.GET_SECOND, Op.GET, {"id": reply.task.task_id})
        if webhook:
            webhook.task_id, webhook.due = reply.task.task_id, reply.task.ends_turn
            session.seen.webhooks.append(webhook)


async def _listings(session: ProbeSession, task: ObservedEvent) -> None:
    if session.seen.interface.legacy or not task.context_id:
        return
    context = {"contextId": task.context_id}
    await session.ask(Probe.LIST_CONTEXT, Op.LIST, context)
    await session.ask(Probe.LIST_ARTIFACTS, Op.LIST, {**context, "includeArtifacts": True, "historyLength": 0})
    another_state = TaskState.REJECTED if task.state is TaskState.CANCELED else TaskState.CANCELED
    await session.ask(Probe.LIST_STATUS, Op.LIST, {**context, "status": another_state.value})
    await session.ask(Probe.LIST_FUTURE, Op.LIST, {**context, "statusTimestampAfter": "2200-01-01T00:00:00Z"})
    page = await session.ask(Probe.LIST_FIRST_PAGE, Op.LIST, {**context, "pageSize": 1})
    if token := text_at(page.result, "nextPageToken"):
        await session.ask(Probe.LIST_NEXT_PAGE, Op.LIST, {**context, "pageSize": 1, "pageToken": token})


async def _history(session: ProbeSession, task: ObservedEvent) -> None:
    if session.seen.interface.legacy:
        return
    await session.ask(Probe.GET_ALL_MESSAGES, Op.GET, {"id": task.task_id, "historyLength": 1000})
    await session.ask(Probe.GET_ONE_MESSAGE, Op.GET, {"id": task.task_id, "historyLength": 1})
    await session.ask(Probe.GET_NO_HISTORY, Op.GET, {"id": task.task_id, "historyLength": 0})


async def _finished(session: ProbeSession, task: ObservedEvent) -> None:
    if not session.streaming:
        session.omit("The card does not declare streaming.", Probe.SUBSCRIBE_FINISHED)
    if not task.finished:
        reason = f"The first task was left {task.state_word}. Pass a --prompt that the agent completes."
        session.omit(reason, Probe.CANCEL_FINISHED, Probe.SUBSCRIBE_FINISHED, Probe.SEND_FINISHED)
        return
    named = {"id": task.task_id}
    if session.streaming and not session.seen.interface.legacy:
        await session.ask(Probe.SUBSCRIBE_FINISHED, Op.SUBSCRIBE, named)
    await session.ask(Probe.SEND_FINISHED, Op.SEND, message(session.scenario.prompt, taskId=task.task_id))
    await session.ask(Probe.CANCEL_FINISHED, Op.CANCEL, named)
    await session.ask(Probe.GET_AGAIN, Op.GET, named)


async def scenarios(session: ProbeSession) -> None:
    scenario = session.scenario
    op = Op.STREAM if session.streaming else Op.SEND
    await _send_if_given(session, Probe.DIRECT, op, scenario.direct)
    await _send_if_given(session, Probe.FAILURE, op, scenario.failure)
    await _send_if_given(session, Probe.AUTHORIZATION, Op.SEND, scenario.authorization)
    await _send_if_given(session, Probe.QUESTION, Op.SEND, scenario.question)

    # The ordinary prompt may have drawn a question too.
    asked = (session.seen.probes.get(probe) for probe in (Probe.QUESTION, Probe.SEND))
    task = next((each.task for each in asked if each and each.task and _asks(each.task)), None)
    if task is None:
        reason = "No task asked for input. Give the scenario a `question` that makes one do so."
        session.omit(reason, Probe.ANSWER, Probe.SEND_MISMATCHED)
        return
    mismatched = message(scenario.answer, taskId=task.task_id, contextId=new_id())
    if not session.seen.interface.legacy and (await session.ask(Probe.SEND_MISMATCHED, Op.SEND, mismatched)).accepted:
        session.omit("The agent took an answer in the wrong context, which used the question up.", Probe.ANSWER)
        return
    # Only 1.0 makes an agent infer the context from the task.
    context: dict[str, Any] = {"contextId": task.context_id} if session.seen.interface.legacy else {}
    answer = await session.ask(Probe.ANSWER, Op.SEND, message(scenario.answer, taskId=task.task_id, **context))
    if answer.task and answer.task.ends_turn:
        await _history(session, task)  # This one is surely longer than one message.


def _asks(task: ObservedEvent) -> bool:
    return task.state is TaskState.INPUT_REQUIRED and bool(task.task_id)


async def _send_if_given(session: ProbeSession, probe: Probe, op: Op, prompt: Prompt | None) -> None:
    if prompt is not None:
        await session.ask(probe, op, message(prompt))
