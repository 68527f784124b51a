"""Applies an agent's `result` policies to its relayed files. Those stay with the agent, so each download is read."""

from collections.abc import Awaitable, Callable, Mapping

from foundation.api import Problem
from gateway.files.download import Download
from gateway.files.transfers import Transfers
from gateway.machine.records import Command, TaskRecord
from gateway.policies.service import Policies
from gateway.policies.texts import FILE_BYTES


class RelayScreen:
    def __init__(
        self, policies: Policies, transfers: Transfers, post: Callable[[TaskRecord, Command], Awaitable[object]]
    ) -> None:
        self._policies = policies
        self._transfers = transfers
        self._post = post

    def hides_names_from(self, agent_name: str) -> bool:
        """Whether a policy covers what the agent is sent. It has not read the name that a file was uploaded under."""
        return self._policies.rules(agent_name, "send") is not None

    async def download(
        self,
        task: TaskRecord,
        agent_name: str,
        fetch: Callable[[Mapping[str, str]], Awaitable[Download]],
        asked: Mapping[str, str],
    ) -> Download:
        """A file that has been read is served whole, whatever range was `asked` for."""
        if (rules := self._policies.rules(agent_name, "result")) is None:
            return await fetch(asked)
        inspection, whole = self._policies.inspect(rules, task.caller, task.id), await fetch({})
        content = await whole.read(FILE_BYTES)
        allowed, verdict = await inspection.download(content), inspection.verdict()
        if verdict.decisions:
            await self._post(task, Command(kind="look", verdict=verdict))
        against = verdict.first("deny") or verdict.first("redact") or verdict.first("rewrite")
        if against and (allowed is None or against.action == "deny"):
            raise Problem(403, f"The policy {against.policy} withholds this file. {against.reason}".strip())
        if allowed is None:
            return await fetch(asked)
        return await self._transfers.from_memory(task.caller_id, allowed, whole.headers["Content-Type"])
