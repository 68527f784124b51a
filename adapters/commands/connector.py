"""The connector for a command. A task is one run of it, and a caller's text reaches only its standard input."""

import asyncio
import contextlib
from dataclasses import replace
from pathlib import Path

import anyio
from anyio.abc import ByteSendStream

from a2a_wire.agent import Call
from a2a_wire.errors import LinkBroken
from a2a_wire.types import Message, Part, TaskState
from adapters.children.program import Program, ending
from adapters.commands.output import Output
from adapters.local import files
from adapters.local.cards import local_card
from adapters.local.tasks import LocalTask
from adapters.parts import as_text
from agent_cards.model import AgentCard
from gateway.answer import is_file
from registry.records import AgentRecord

_DRAIN_SECONDS = 5
"""For what is left in the pipes, which a process that has left the command's group may hold open for ever."""


class CommandConnector:
    def __init__(self, record: AgentRecord, open_link: files.OpenLink) -> None:
        assert record.settings.command
        self._name = record.name
        self._source = record.settings.command
        self._open_link = open_link
        self._processes = asyncio.Semaphore(self._source.processes)

    async def card(self) -> AgentCard:
        self._find()
        about = self._source.description or f"Runs the command {self._name} on a message, and answers with its output."
        modes = ["text/plain", "application/json", "*/*"]
        return local_card(self._name, binding="COMMAND", description=about, input_modes=modes, output_modes=modes)

    async def accept(self, message: Message) -> None:
        self._find()

    async def work(self, task: LocalTask, message: Message, call: Call) -> None:
        output = Output(task, self._source.output_bytes)
        async with self._processes, files.temporary_folder() as folder:
            task.start()
            try:
                async with asyncio.timeout(self._source.seconds):
                    status = await self._run(message, folder, output)
            except TimeoutError:
                raise LinkBroken(f"The command was stopped at its limit of {self._source.seconds:g} s.") from None
            if status == 0:
                await output.add_files(folder / "out")
        if status != 0:
            task.fail(f"The command {ending(status)}.\n{output.last_errors}".strip())
        elif not output.has_answer:  # Else its progress would be taken for its answer.
            task.end(TaskState.COMPLETED, [Part(text="The command succeeded, with no output.")])

    async def aclose(self) -> None:
        """Each process has ended with its task."""

    def _find(self) -> Program:
        return Program.find(self._source.run, self._source.env, self._source.cwd)

    async def _run(self, message: Message, folder: Path, output: Output) -> int | None:
        folders = {"TASK_INPUT": folder / "in", "TASK_OUTPUT": folder / "out"}
        for each in folders.values():
            each.mkdir()
        text = await _save_input(message, files.InputFolder(folder / "in", self._open_link))
        program = self._find()
        program = replace(program, env=program.env | {name: str(path) for name, path in folders.items()})
        async with program.start(read_stderr=True, scratch=folder) as child:
            assert child.stderr
            try:
                async with asyncio.TaskGroup() as group:
                    feeding = group.create_task(_feed(child.stdin, text))
                    reading = [
                        group.create_task(output.read_answer(child.stdout)),
                        group.create_task(output.read_progress(child.stderr)),
                    ]
                    status = await child.wait()
                    await asyncio.wait(reading, timeout=_DRAIN_SECONDS)
                    for pipe in (feeding, *reading):
                        pipe.cancel()
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None
        return status


async def _save_input(message: Message, folder: files.InputFolder) -> str:
    """Saves the files, and gives the text for standard input, in which each other part ends a line."""
    lines = []
    for part in message.parts:
        if not is_file(part):
            lines.append(as_text(part))
        elif not await folder.save(part):
            lines.append(part.url)
    return "".join(line.removesuffix("\n") + "\n" for line in lines if line)


async def _feed(stdin: ByteSendStream, text: str) -> None:
    with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):  # It need not read its input.
        await stdin.send(text.encode(errors="replace"))
        await stdin.aclose()
