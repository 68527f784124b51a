"""What people do to tasks. Each act is stored before it is answered, and audited."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from a2a_wire.agent import Call
from a2a_wire.lifecycle import INTERRUPTED
from a2a_wire.types import Message, Part, Role, SendRequest, TaskState
from foundation.api import ApiModel, Problem
from foundation.audit import Audit, Fact
from foundation.callers import Caller
from gateway.answer import Passage
from gateway.api.deciders import may_decide, telling_who_decided
from gateway.api.problems import as_problems
from gateway.api.reads import TaskReads
from gateway.api.views import TaskDetail
from gateway.delegation.extension import KEY, Budget, Dollars, Prose, Quantity
from gateway.delegation.terms import Allowance
from gateway.intake import Intake
from gateway.machine.commands import changed_since
from gateway.machine.records import Command, Hold, TaskRecord, Verdict
from gateway.maintenance import Maintenance
from gateway.policies.service import Policies
from gateway.reasons import Ending, Reason, rejected
from gateway.store.rows import new_id
from gateway.tasks import Tasks
from registry.directory import Registry


class Decision(ApiModel):
    if_seq: Quantity | None = None
    """The task's `seq` as you read it. The call is refused if its state, question or pending message has changed."""


class TaskApproval(Decision):
    """Anything in the body besides `ifSeq` is ignored."""

    @model_validator(mode="before")
    @classmethod
    def _only_if_seq(cls, given: Any) -> Any:
        return {name: given[name] for name in ("ifSeq", "if_seq") if name in given} if isinstance(given, dict) else {}


class Denial(Decision):
    reason: Prose = ""


class PersonsAnswer(Decision):
    text: Annotated[str, Field(min_length=1)]
    data: Any = None

    def message(self) -> Message:
        parts = [Part(text=self.text), *([] if self.data is None else [Part(data=self.data)])]
        return Message(message_id=new_id(), role=Role.USER, parts=parts)


class Finish(PersonsAnswer):
    state: Literal["completed", "failed"] = "completed"


class NewBudget(ApiModel):
    usd: Dollars | None = None
    tokens: Quantity | None = None
    tasks: Quantity | None = None


class TaskActions:
    def __init__(
        self,
        tasks: Tasks,
        reads: TaskReads,
        intake: Intake,
        maintenance: Maintenance,
        policies: Policies,
        registry: Registry,
        audit: Audit,
    ) -> None:
        self._tasks = tasks
        self._reads = reads
        self._intake = intake
        self._maintenance = maintenance
        self._policies = policies
        self._registry = registry
        self._audit = audit

    @as_problems
    async def cancel(self, caller: Caller, task_id: str) -> TaskDetail:
        """Cancels a task, and with it all that it has delegated."""
        task = await self._tasks.find(task_id, lambda task: caller.is_admin or self._tasks.belongs_to(caller, task))
        return await self._command(caller, task, Command(kind="cancel"))

    @as_problems
    async def delete(self, caller: Caller, task_id: str) -> None:
        """Deletes a finished task and all that was delegated below it, for good."""
        task = await self._tasks.find(task_id, lambda task: caller.is_admin or self._tasks.belongs_to(caller, task))
        if not await self._maintenance.delete_tree(task):
            what = "A task below this one" if task.ended_at else "The task"
            raise Problem(409, f"{what} is unfinished. Cancel it, or wait for it to end.")
        self._record(caller, task, "delete", "ok")

    @as_problems
    async def approve(self, caller: Caller, task_id: str, body: TaskApproval) -> TaskDetail:
        """Lets a held task go to its agent."""
        async with telling_who_decided(self._tasks, caller, task_id, body.if_seq, Hold.APPROVAL):
            task = await self._held(caller, task_id, Hold.APPROVAL, "approve", body)
            return await self._command(caller, task, Command(kind="approve", by=caller.label, if_seq=task.seq))

    @as_problems
    async def deny(self, caller: Caller, task_id: str, body: Denial) -> TaskDetail:
        """Rejects a held task without sending it."""
        async with telling_who_decided(self._tasks, caller, task_id, body.if_seq, Hold.APPROVAL):
            task = await self._held(caller, task_id, Hold.APPROVAL, "deny", body)
            said, verdict = await self._screened(caller, task, [Part(text=body.reason)] if body.reason else [])
            ending = rejected(Reason.DENIED, f"Denied by {caller.label}. {Passage(said).text}".strip())
            command = Command(kind="deny", ending=ending, by=caller.label, if_seq=task.seq, verdict=verdict)
            return await self._command(caller, task, command)

    @as_problems
    async def take_over(self, caller: Caller, task_id: str) -> TaskDetail:
        """Takes a task from its agent, for a person to finish."""
        return await self._command(
            caller, await self._open(caller, task_id), Command(kind="take_over", by=caller.label)
        )

    @as_problems
    async def finish(self, caller: Caller, task_id: str, body: Finish) -> TaskDetail:
        """Ends a task that is with a person. The text becomes its result, or the reason that it failed."""
        completes, message = body.state == "completed", body.message()
        async with telling_who_decided(self._tasks, caller, task_id, body.if_seq, Hold.PERSON):
            task = await self._held(caller, task_id, Hold.PERSON, "finish", body)
            said, verdict = await self._screened(caller, task, message.parts)
            text = f"Finished by {caller.label}." if completes else Passage(said).text
            command = Command(
                kind="finish",
                ending=Ending(TaskState.from_word(body.state), None, text),
                request=SendRequest(message=message.replace(parts=said)) if completes else None,
                by=caller.label,
                if_seq=body.if_seq,
                verdict=verdict,
            )
            return await self._command(caller, task, command)

    @as_problems
    async def answer(self, caller: Caller, task_id: str, body: PersonsAnswer) -> TaskDetail:
        """Answers the question that a task is waiting on, in its caller's place."""
        async with telling_who_decided(self._tasks, caller, task_id, body.if_seq, None):
            return await self._answer(caller, await self._open(caller, task_id, body.if_seq), body)

    async def _answer(self, caller: Caller, task: TaskRecord, body: PersonsAnswer) -> TaskDetail:
        agent = self._registry.get(task.agent_id)
        if agent is None or task.hold or task.state not in INTERRUPTED:
            raise Problem(409, f"The task is {task.state.word}, with no question from its agent.")
        owner = replace(task.caller, credential_id=caller.credential_id)
        request = SendRequest(message=body.message().replace(task_id=task.id, metadata={KEY: {"ifSeq": task.seq}}))
        with await self._intake.take(owner, agent, request, Call(), task, answered_by=caller.name) as turn:
            await turn.reply(wait=False, history_length=0)
        return await self._done(caller, task, "answer")

    @as_problems
    async def pause(self, caller: Caller, task_id: str) -> TaskDetail:
        """Stops messages from going out for a task and all below it. Agents finish what they already have."""
        await self._tasks.set_paused(task := await self._reads.find(caller, task_id), paused=True)
        return await self._done(caller, task, "pause")

    @as_problems
    async def resume(self, caller: Caller, task_id: str) -> TaskDetail:
        """Sends the messages that a pause has held back."""
        await self._tasks.set_paused(task := await self._reads.find(caller, task_id), paused=False)
        return await self._done(caller, task, "resume")

    @as_problems
    async def shrink_budget(self, caller: Caller, task_id: str, body: NewBudget) -> TaskDetail:
        """Lowers a task's budget. If more than that has been spent, the task fails."""
        task = await self._open(caller, task_id)
        if not await self._tasks.lower_budget(caller, task, Allowance.of(Budget(**body.model_dump()))):
            raise Problem(409, "A budget can only shrink.")
        return await self._done(caller, task, "budget", **body.model_dump(exclude_none=True))

    async def _screened(self, caller: Caller, task: TaskRecord, said: list[Part]) -> tuple[list[Part], Verdict | None]:
        """What a person writes to the task's caller passes the `result` policies of the agent that was called."""
        if not said or (rules := self._policies.rules(self._tasks.name_of(task.agent_id), "result")) is None:
            return said, None
        inspection = self._policies.inspect(rules, task.caller, task.id)
        said, verdict = await inspection.unheld(said), inspection.verdict()
        if denial := verdict.first("deny"):
            await self._tasks.command(caller, task, Command(kind="look", verdict=verdict))
            raise Problem(403, f"{denial.sentence} The task is unchanged, so other words can be sent.")
        return said, verdict

    async def _open(self, caller: Caller, task_id: str, if_seq: int | None = None) -> TaskRecord:
        """Gives the task, or refuses if it has ended or has changed since `if_seq`."""
        task = await self._reads.find(caller, task_id)
        if task.ended_at:
            raise Problem(409, f"The task is already {task.state.word}.")
        if refusal := changed_since(task, if_seq):
            raise refusal
        return task

    async def _held(self, caller: Caller, task_id: str, hold: Hold, act: str, body: Decision) -> TaskRecord:
        task = await self._open(caller, task_id, body.if_seq)
        if task.hold is not hold:
            wanted = "waiting for approval" if hold is Hold.APPROVAL else "with a person: take it over first"
            raise Problem(409, f"The task is not {wanted}.")
        if not may_decide(caller, task):
            self._record(caller, task, act, "refused")
            raise Problem(403, "This is your own task, so somebody else must decide on it.")
        return task

    async def _command(self, caller: Caller, task: TaskRecord, command: Command) -> TaskDetail:
        after = await self._tasks.command(caller, task, command)
        self._record(caller, task, command.kind, "ok")
        return await self._reads.detail(caller, *after)

    async def _done(self, caller: Caller, task: TaskRecord, act: str, **facts: Fact) -> TaskDetail:
        self._record(caller, task, act, "ok", **facts)
        return await self._reads.show(caller, task.id)

    def _record(self, caller: Caller, task: TaskRecord, act: str, outcome: str, **facts: Fact) -> None:
        agent = self._tasks.name_of(task.agent_id)
        self._audit.record(caller, f"task.{act}", agent, outcome=outcome, taskId=task.id, **facts)
