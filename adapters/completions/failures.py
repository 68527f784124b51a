"""Errors in OpenAI's form. Clients retry 408, 409, 429 and 5xx, so those are kept for what is safe to send again."""

from collections.abc import Mapping
from typing import Final, Self

from pydantic_core import to_json

from a2a_wire.error_forms import error_headers, form_of
from a2a_wire.errors import A2AError, AgentNotFound, RateLimited, Unavailable
from a2a_wire.types import Task, TaskState
from gateway.answer import read_status
from gateway.delegation.extension import KEY

_TASK_FAILED: Final = 424
_TYPES: Final = {
    401: "authentication_error",
    403: "permission_error",
    _TASK_FAILED: "task_error",
    429: "rate_limit_error",
    503: "server_error",
}


class ChatFailure(Exception):
    def __init__(
        self, status: int, code: str, message: str, task_id: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.may_retry = status in (429, 503)
        self.headers = {**(headers or {}), "x-should-retry": "true" if self.may_retry else "false"}
        if task_id and task_id not in message:  # Most clients show nothing but the message.
            message = f"{message} (Task {task_id})"
        kind = _TYPES.get(status, "invalid_request_error")
        error = {"message": message, "type": kind, "param": None, "code": code, "task_id": task_id or None}
        self.body = to_json({"error": error})

    @classmethod
    def of_error(cls, error: A2AError, task_id: str = "") -> Self:
        form = form_of(error)
        code = "model_not_found" if isinstance(error, AgentNotFound) else form.reason.lower()
        status = form.http if form.http < 500 or isinstance(error, RateLimited | Unavailable) else _TASK_FAILED
        return cls(status, code, error.message, task_id or error.metadata.get("taskId", ""), error_headers(error))

    @classmethod
    def of_task(cls, task: Task) -> Self:
        """For one that failed, was rejected or was canceled. The code is the gateway's reason, or else the state."""
        state, reason = task.status.state, (task.metadata or {}).get(KEY, {}).get("terminationReason")
        status = _TASK_FAILED if state is not TaskState.REJECTED else 403 if reason else 422
        said = read_status(task.status).text or f"The task is {state.word}, and its agent did not say why."
        return cls(status, reason or state.word, said, task.id)
