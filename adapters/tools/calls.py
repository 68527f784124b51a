"""One `tools/call`: the tool's work, and then the form of answer that suits the host."""

import asyncio
from typing import Any, TypeAlias

from mcp import MCPError
from mcp.types import (
    INVALID_PARAMS,
    CallToolRequestParams,
    CallToolResult,
    ElicitRequestFormParams,
    ElicitResult,
    InputRequiredResult,
)
from pydantic import ValidationError

from a2a_wire.errors import A2AError, AgentNotFound, InvalidParams
from a2a_wire.lifecycle import RESTING
from a2a_wire.types import TaskState
from adapters.excerpts import line
from adapters.tools import arguments, listing, results
from adapters.tools.errands import Errand, Errands
from adapters.tools.extension import TasksExtension
from adapters.tools.host import Abilities, Context
from adapters.tools.questions import Question, question_for
from foundation.database import StoreUnavailable

Answer: TypeAlias = CallToolResult | InputRequiredResult | dict[str, Any]

_MOST_FORMS = 8
"""In one call. The SDK's client gives up, with an error that has no handle in it, after ten."""


class ToolCall:
    def __init__(self, context: Context, errands: Errands, extension: TasksExtension, form_seconds: float) -> None:
        self._context = context
        self._can = Abilities.of(context)
        self._errands = errands
        self._extension = extension
        self._form_seconds = form_seconds
        self._seconds = errands.host.wait

    async def answer(self, params: CallToolRequestParams) -> Answer:
        try:
            return await self._run(params)
        except (A2AError, StoreUnavailable) as error:
            return results.refusal(str(error))

    async def _run(self, params: CallToolRequestParams) -> Answer:
        errands = self._errands
        asked = self._read(params)
        if params.request_state is not None:
            return await self._resume(params.request_state, params)
        match asked:
            case arguments.Ask():
                agent = errands.find(asked.agent if isinstance(asked, arguments.Delegate) else _agent_of(params.name))
                errand = await errands.ask(agent, asked, self._seconds)
                question = question_for(errand.task, agent, self._can)
                if self._can.tasks and (question or errand.task.status.state not in RESTING):
                    return await self._extension.create(errand, question, first_turn=asked.task_id is None)
                return await self._converse(errand)
            case arguments.GetTask():
                errand = await errands.get(asked.task_id)
                # A model that names a wait has seen the request to sign in, and is waiting for that to be done.
                waited = await errands.wait(errand, self._seconds, past_sign_in=bool(asked.wait_seconds))
                return await self._converse(waited)
            case arguments.CancelTask():
                return results.task_result((await errands.cancel(asked.task_id)).task, wanted=TaskState.CANCELED)
            case arguments.WaitTasks():
                return results.tasks_result(await errands.wait_for_many(asked.task_ids, asked.mode, self._seconds))
            case arguments.ListTasks():
                return results.page_result(await errands.page(asked))
            case arguments.FindAgents():
                found = await errands.search(asked.query, asked.limit)
                return results.agents_result({a.name: listing.publishers_words(a.card, 600, best) for a, best in found})
        raise _no_such_tool(params.name)

    def _read(self, params: CallToolRequestParams) -> arguments.Arguments:
        takes = arguments.BY_TOOL.get(params.name)
        if takes is None:
            try:
                self._errands.find(_agent_of(params.name))
            except AgentNotFound:
                raise _no_such_tool(params.name) from None
        try:
            asked = (takes or arguments.Ask).model_validate(params.arguments or {})
        except ValidationError as error:
            raise InvalidParams(arguments.explain(error)) from None
        self._seconds = self._errands.host.patience(getattr(asked, "wait_seconds", None))
        return asked

    async def _converse(self, errand: Errand, forms: int = 0) -> Answer:
        """Puts the agent's questions to the person, until the task needs none or the person gives no answer."""
        question = question_for(errand.task, errand.agent, self._can)
        if question is None or forms >= _MOST_FORMS or self._seconds == 0:
            return results.task_result(errand.task)
        if self._can.modern:
            state = f"{errand.task.id} {question.key} {question.label} {forms}"
            return InputRequiredResult(input_requests={question.label: question.request}, request_state=state)
        reply = await self._elicit(question)
        # A person takes a while, and somebody else may have answered or cancelled.
        return await self._take(await self._errands.get(errand.task.id), question.key, reply, forms)

    async def _resume(self, state: str, params: CallToolRequestParams) -> Answer:
        """A 2026 host repeats its call with the reply. The message was sent the first time, and is not sent again."""
        task_id, key, label, forms = state.split()
        reply = (params.input_responses or {}).get(label)
        return await self._take(await self._errands.get(task_id), key, reply, int(forms))

    async def _take(self, errand: Errand, key: str, reply: object, forms: int) -> Answer:
        question = question_for(errand.task, errand.agent, self._can)
        if question is None or question.key != key:
            return await self._converse(await self._errands.wait(errand, self._seconds), forms + 1)
        if not isinstance(reply, ElicitResult) or reply.action != "accept":
            return results.task_result(errand.task)
        if answer := question.answer(errand.task, reply):
            try:
                answered = await self._errands.send(errand.agent, answer, self._seconds)
            except A2AError as error:  # The model has not seen this task yet, so a bare error would lose it.
                return results.answer_refused((await self._errands.get(errand.task.id)).task, str(error))
            return await self._converse(answered, forms + 1)
        after = await self._errands.wait(errand, self._seconds, past_sign_in=True)
        if after.task.status == errand.task.status:
            return results.task_result(after.task)
        if not self._can.modern:
            await self._context.session.send_elicit_complete(question.key, self._context.request_id)
        return await self._converse(after, forms + 1)

    async def _elicit(self, question: Question) -> ElicitResult | None:
        """Asks a 2025 host, over its session."""
        session, request_id, params = self._context.session, self._context.request_id, question.params
        try:
            async with asyncio.timeout(self._form_seconds):
                if isinstance(params, ElicitRequestFormParams):
                    return await session.elicit_form(params.message, params.requested_schema, request_id)
                return await session.elicit_url(params.message, params.url, question.key, request_id)
        except (TimeoutError, MCPError, ValidationError):
            return None


def _agent_of(tool: str) -> str:
    if name := listing.agent_name(tool):
        return name
    raise _no_such_tool(tool)


def _no_such_tool(tool: str) -> MCPError:
    return MCPError(INVALID_PARAMS, f"Unknown tool {line(tool, 80)!r}. List the tools again, or call find_agents.")
