"""One prompt turn: what an ACP agent reports during it, as the events and questions of its task."""

import asyncio
import math
from functools import partial

from acp import schema

from a2a_wire.errors import LinkError
from a2a_wire.types import Artifact, Part, TaskState
from adapters.acp import content, permissions
from adapters.acp.transport import TURN_USAGE
from adapters.excerpts import line
from adapters.local.tasks import LocalTask
from gateway.answer import is_prose

CANCELLED = schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))

_ENDINGS = {
    "refusal": (TaskState.REJECTED, "The agent refused to go on."),
    "max_tokens": (TaskState.FAILED, "The agent stopped at its limit of tokens, so its answer is incomplete."),
    "max_turn_requests": (TaskState.FAILED, "The agent stopped at its limit of model requests for one turn."),
    "cancelled": (TaskState.CANCELED, "The agent canceled its turn."),
}


class PromptTurn:
    def __init__(self, task: LocalTask, cwd: str, usd: float, tokens: int) -> None:
        """`usd` and `tokens` are the session's totals before it."""
        self.usd, self.tokens = self._before = usd, tokens
        """The session's totals now."""
        self.fault: asyncio.Future[LinkError] = asyncio.get_running_loop().create_future()
        """Set if what the agent sends cannot be taken, so that the turn must be cancelled."""
        self._task = task
        self._cwd = cwd
        self._calls: dict[str, schema.ToolCallUpdate] = {}
        self._questions: set[asyncio.Task[schema.PermissionOption]] = set()
        self._is_over = False
        self._has_cost = self._has_answer = False
        self._counted_tokens = 0
        self._message: str | None = None
        self._text_has_ended = False

    async def update(self, update: object) -> None:
        try:
            match update:
                case schema.AgentMessageChunk():
                    self._write(content.part_of(update.content), update.message_id or "")
                case schema.AgentPlanUpdate():
                    self._task.progress(content.plan_text(update.entries))
                case schema.ToolCallStart() | schema.ToolCallProgress():
                    await self._follow(update)
                case schema.UsageUpdate():
                    self._count_session(update)
                case schema.SessionUpdateTokenUsage():
                    self._counted_tokens += update.usage.total_tokens
                    self._count_turn(self._counted_tokens)
        except LinkError as error:
            if not self.fault.done():
                self.fault.set_result(error)

    async def permit(
        self, call: schema.ToolCallUpdate, options: list[schema.PermissionOption]
    ) -> schema.RequestPermissionResponse:
        """A question that the agent withdraws stays until it is answered, or its answer could grant the next one."""
        parts = await asyncio.to_thread(permissions.question, self._merged(call), options, self._cwd)
        if self._is_over or not options:
            return CANCELLED
        question = asyncio.create_task(self._task.ask(parts, partial(permissions.chosen, options=options)))
        self._questions.add(question)
        await asyncio.wait([question])
        self._questions.remove(question)
        if question.cancelled() or self._is_over:
            return CANCELLED
        outcome = schema.AllowedOutcome(outcome="selected", option_id=question.result().option_id)
        return schema.RequestPermissionResponse(outcome=outcome)

    def stop_asking(self) -> None:
        self._is_over = True
        for question in self._questions:
            question.cancel()

    def count(self, response: schema.PromptResponse) -> None:
        match response.field_meta and response.field_meta.get(TURN_USAGE):
            case {"totalTokens": int(tokens)}:
                self._count_turn(tokens)

    def end(self, response: schema.PromptResponse) -> None:
        if response.stop_reason in _ENDINGS:
            state, why = _ENDINGS[response.stop_reason]
            self._task.end(state, [Part(text=why)])
        elif not self._has_answer:  # Else its progress would be taken for its answer.
            self._task.end(TaskState.COMPLETED, [Part(text="The agent ended its turn with no answer.")])

    def _write(self, part: Part, message: str) -> None:
        """Another message, or text after a tool call, starts a paragraph."""
        if part.text == "":
            return
        if is_prose(part):
            if self._message is not None and (self._text_has_ended or message != self._message):
                part = Part(text=f"\n\n{part.text}")
            self._message, self._text_has_ended = message, False
        self._has_answer = True
        self._task.write(part)

    async def _follow(self, update: schema.ToolCallStart | schema.ToolCallProgress) -> None:
        known = self._calls.get(update.tool_call_id)
        self._text_has_ended |= known is None
        call = self._calls[update.tool_call_id] = self._merged(update)
        if known is None or call.status != known.status:
            self._task.progress(f"{line(call.title or 'A tool', 300)}: {(call.status or 'pending').replace('_', ' ')}")
        if call.status in ("completed", "failed"):
            self._calls[call.tool_call_id] = call.model_copy(update={"content": None, "raw_input": None})
        if call.status == "completed":  # Until then a diff is only proposed.
            for number, edit in enumerate(content.diffs_in(call), 1):
                part = await asyncio.to_thread(content.diff_part, edit, self._cwd)
                artifact = Artifact(artifact_id=f"diff-{call.tool_call_id}-{number}", name=part.filename, parts=[part])
                self._has_answer = True
                self._task.add_artifact(artifact)

    def _merged(self, update: schema.ToolCallStart | schema.ToolCallUpdate) -> schema.ToolCallUpdate:
        """An update gives only the fields that have changed."""
        known = self._calls.get(update.tool_call_id) or schema.ToolCallUpdate(tool_call_id=update.tool_call_id)
        names = ("title", "kind", "status", "content", "locations", "raw_input")
        return known.model_copy(update={name: value for name in names if (value := getattr(update, name)) is not None})

    def _count_session(self, update: schema.UsageUpdate) -> None:
        """A total that has fallen was started again when the session was loaded."""
        usd, tokens = self._before
        if (cost := update.cost) and cost.currency.upper() == "USD" and 0 <= cost.amount < math.inf:
            self.usd, self._has_cost = cost.amount, True
            usd = usd if self.usd >= usd else 0
        if update.cumulative_usage:
            self.tokens = update.cumulative_usage.total_tokens
            tokens = tokens if self.tokens >= tokens else 0
        self._before = usd, tokens
        self._report()

    def _count_turn(self, tokens: int) -> None:
        self.tokens = max(self.tokens, self._before[1] + tokens)
        self._report()

    def _report(self) -> None:
        usd, tokens = self._before
        spent = round(self.usd - usd, 6) if self._has_cost else None
        self._task.report_usage(usd=spent, tokens=self.tokens - tokens or None)
