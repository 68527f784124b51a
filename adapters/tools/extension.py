"""The Tasks extension (SEP-2663), which the SDK does not have: `tasks/get`, `tasks/update` and `tasks/cancel`."""

import contextlib
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from mcp import MCPError, Method
from mcp.server import Server
from mcp.types import (
    INVALID_PARAMS,
    MISSING_REQUIRED_CLIENT_CAPABILITY,
    ElicitResult,
    InputResponses,
    RequestParams,
    Result,
)
from pydantic import BaseModel, ConfigDict

from a2a_wire.errors import TaskNotCancelable, TaskNotFound
from a2a_wire.lifecycle import TERMINAL
from a2a_wire.types import Task, TaskState
from adapters.excerpts import line
from adapters.tools.errands import Errand, Errands
from adapters.tools.handles import LIFE_US, Handle, Handles
from adapters.tools.host import TASKS_EXTENSION, Abilities, Context
from adapters.tools.outcome import words_of
from adapters.tools.questions import Question, key_of, question_for
from adapters.tools.results import task_result

_POLL_MS = 1000
_NO_SUCH_TASK = "There is no such task. The list_tasks tool shows yours."


class _Named(RequestParams):
    task_id: str


class _Update(_Named):
    input_responses: InputResponses


class _Reply(Result):
    model_config = ConfigDict(extra="allow")


class TasksExtension:
    def __init__(self, handles: Handles, errands: Callable[[Context], Errands]) -> None:
        self._handles = handles
        self._errands = errands

    def install(self, server: Server[Any]) -> None:
        server.extensions[TASKS_EXTENSION] = {}
        server.add_method(Method("tasks/get", _Named, _Reply, name_param="taskId"), self._get)
        server.add_method(Method("tasks/update", _Update, _Reply, name_param="taskId"), self._update)
        server.add_method(Method("tasks/cancel", _Named, _Reply, name_param="taskId"), self._cancel)

    async def create(self, errand: Errand, question: Question | None, *, first_turn: bool) -> dict[str, Any]:
        handle = await self._handles.create(errand.task.id, first_turn=first_turn)
        return {
            "resultType": "task",
            "status": "input_required" if question else "working",
            **_facts(handle, errand.task),
        }

    async def _get(self, context: Context, params: _Named) -> _Reply:
        handle, (agent, task) = await self._find(context, params.task_id)
        state = task.status.state
        question = question_for(task, agent, Abilities.of(context))
        detail: dict[str, Any] = {"status": "working"}
        if handle.mark == "cancelled" and state is TaskState.CANCELED:
            detail = {"status": "cancelled"}
        elif handle.mark == "returned" or state in TERMINAL:
            detail = {"status": "completed", "result": _wire(task_result(task))}
        elif question and question.key != handle.visited:
            detail = {"status": "input_required", "inputRequests": {question.key: _wire(question.request)}}
        elif state in (TaskState.INPUT_REQUIRED, TaskState.AUTH_REQUIRED) and key_of(task) != handle.visited:
            # This host cannot ask the person, so the call ends with the question, as it does for a plain host.
            await self._handles.save(handle._replace(mark="returned"))
            detail = {"status": "completed", "result": _wire(task_result(task))}
        return _Reply.model_validate(_facts(handle, task) | detail)

    async def _update(self, context: Context, params: _Update) -> _Reply:
        handle, (agent, task) = await self._find(context, params.task_id)
        question = question_for(task, agent, Abilities(modern=True, forms=True, urls=True, tasks=True))
        reply = params.input_responses.get(question.key) if question and handle.mark != "returned" else None
        if question and isinstance(reply, ElicitResult):
            if answer := question.answer(task, reply):
                await self._errands(context).send(agent, answer, 0)
            elif question.is_visit and reply.action == "accept":
                await self._handles.save(handle._replace(visited=question.key))
            else:
                await self._handles.save(handle._replace(mark="returned"))
        return _Reply()

    async def _cancel(self, context: Context, params: _Named) -> _Reply:
        handle, (_, task) = await self._find(context, params.task_id)
        if handle.mark != "returned" and task.status.state not in TERMINAL:
            await self._handles.save(handle._replace(mark="cancelled"))
            with contextlib.suppress(TaskNotCancelable):
                await self._errands(context).cancel(task.id)
        return _Reply()

    async def _find(self, context: Context, handle_id: str) -> tuple[Handle, Errand]:
        if not Abilities.of(context).tasks:
            needed: dict[str, Any] = {"requiredCapabilities": {"extensions": {TASKS_EXTENSION: {}}}}
            raise MCPError(MISSING_REQUIRED_CLIENT_CAPABILITY, f"Declare the extension {TASKS_EXTENSION}.", needed)
        if handle := await self._handles.get(handle_id):
            with contextlib.suppress(TaskNotFound):
                return handle, await self._errands(context).get(handle.task_id)
        raise MCPError(INVALID_PARAMS, _NO_SUCH_TASK)


def _facts(handle: Handle, task: Task) -> dict[str, Any]:
    created = datetime.fromtimestamp(handle.created_at / 1e6, UTC)
    return {
        "taskId": handle.id,
        "statusMessage": line(words_of(task.status), 500) or task.status.state.word,
        "createdAt": created.isoformat(),
        "lastUpdatedAt": max(created, task.status.timestamp or created).isoformat(),
        "ttlMs": LIFE_US // 1000,
        "pollIntervalMs": _POLL_MS,
    }


def _wire(model: BaseModel) -> dict[str, Any]:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)
