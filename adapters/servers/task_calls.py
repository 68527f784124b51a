"""Calls a tool that runs only as an MCP task (2025-11-25). The SDK has the types for that, and no client."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any, Final

from mcp import ClientSession, MCPError, types
from mcp.client import MCPMessage, SendNext
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import ValidationError

from a2a_wire.errors import LinkBroken

_SHORTEST_PAUSE, _USUAL_PAUSE, _LONGEST_PAUSE = 0.1, 1.0, 30.0
_CANCEL_SECONDS: Final = 2
_CREATED: Final = "waybill/created-task"


def needs_task(tool: types.Tool) -> bool:
    return tool.execution is not None and tool.execution.task_support == "required"


async def admit_created_task(message: MCPMessage[ClientSession], call_next: SendNext) -> dict[str, Any]:
    """Middleware. The SDK refuses any answer to `tools/call` but a tool's result, so a new task is put inside one."""
    result = await call_next(message)
    if message.method == "tools/call" and "task" in (message.params or {}) and isinstance(result.get("task"), dict):
        return {"content": [], "_meta": {_CREATED: result["task"].get("taskId")}}
    return result


async def call_as_task(
    session: ClientSession, params: types.CallToolRequestParams, progress: ProgressFnT, created: Callable[[str], None]
) -> types.CallToolResult:
    """`created` is told the server's id for the task."""
    request = types.CallToolRequest(params=params.model_copy(update={"task": types.TaskMetadata()}))
    result = await session.send_request(request, types.CallToolResult, progress_callback=progress)
    if not isinstance(task_id := (result.meta or {}).get(_CREATED), str):  # It ran the tool at once.
        return result
    created(task_id)
    try:
        return await _result_of(session, task_id, progress)
    except (ConnectionClosedError, SessionNotFoundError):  # Neither may be taken for a call that never began.
        raise LinkBroken(
            "The MCP server stopped, hung up or forgot its session during the call. "
            "The call may have had effects, so it is not run again."
        ) from None
    except asyncio.CancelledError:
        with contextlib.suppress(MCPError, ValidationError):
            cancel = types.CancelTaskRequest(params=types.CancelTaskRequestParams(task_id=task_id))
            await session.send_request(cancel, types.Result, _CANCEL_SECONDS)
        raise


async def _result_of(session: ClientSession, task_id: str, progress: ProgressFnT) -> types.CallToolResult:
    """Polls for progress. The request for the result stays open from the first question on, since it carries them."""
    poll = types.GetTaskRequest(params=types.GetTaskRequestParams(task_id=task_id))
    payload = types.GetTaskPayloadRequest(params=types.GetTaskPayloadRequestParams(task_id=task_id))
    result: asyncio.Task[types.CallToolResult] | None = None
    said = None
    try:
        while not (result and result.done()):
            task = await session.send_request(poll, types.GetTaskResult)
            if task.status == "cancelled":
                return _failure(task)
            if task.status != "working" and result is None:
                result = asyncio.create_task(session.send_request(payload, types.CallToolResult))
            if task.status == "failed" and result:
                try:
                    return (await result).model_copy(update={"is_error": True})
                except MCPError as error:  # It may have kept no result, and have said why in its status.
                    return _failure(task, error.message)
            if task.status == "working" and task.status_message not in (None, said):
                await progress(0, None, said := task.status_message)
            pause = min(max((task.poll_interval or 0) / 1000 or _USUAL_PAUSE, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            await (asyncio.wait([result], timeout=pause) if result else asyncio.sleep(pause))
        return await result
    finally:
        if result:
            result.cancel()
            await asyncio.gather(result, return_exceptions=True)


def _failure(task: types.Task, otherwise: str = "") -> types.CallToolResult:
    why = task.status_message or otherwise or "It did not say why."
    text = f"The MCP server's task {'failed' if task.status == 'failed' else 'was canceled'}: {why}"
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)
