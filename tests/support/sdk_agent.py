"""An agent built on the official a2a-sdk. The first word of a task's first message picks what it does.

direct TEXT     a Message holding TEXT, and no task
ask             input-required ("Which colour?"); the answer completes it with "You chose ANSWER"
auth            auth-required; a follow-up completes it with "authorized"
auth-wait NAME  auth-required until `release(NAME)`, then completes with "authorized" by itself
chunks N        one artifact in N appended chunks: "0 ", "1 ", ...
slow NAME       working, with a chunk "before "; after `release(NAME)`, a chunk "after" and completed
fail, reject    a failed or a rejected task
error           the A2A error ContentTypeNotSupported, and no task
anything else   a completed task whose artifact holds the message's own parts
"""

import asyncio
from dataclasses import dataclass

from a2a.helpers import new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, ContentTypeNotSupportedError
from google.protobuf.json_format import MessageToDict
from starlette.applications import Starlette

from tests.support.loopback import Served, free_port
from tests.support.waiting import wait_for


@dataclass(frozen=True)
class Received:
    text: str
    message: dict
    headers: dict
    task_id: str
    context_id: str


class Behaviours(AgentExecutor):
    """The agent's logic, apart from any binding."""

    def __init__(self):
        self.received = []
        self.canceled = []
        self.released = set()

    async def execute(self, context, event_queue):
        text = context.get_user_input()
        headers = dict(context.call_context.state.get("headers", {}))
        self.received.append(
            Received(text, MessageToDict(context.message), headers, context.task_id, context.context_id)
        )
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        if context.current_task:
            asked = context.current_task.history[0].parts[0].text.startswith("ask")
            await task.start_work()
            await _finish(task, f"You chose {text}" if asked else "authorized")
            return
        word, _, rest = text.partition(" ")
        if word == "error":
            raise ContentTypeNotSupportedError("This agent was asked for an error.")
        if word == "direct":
            await event_queue.enqueue_event(new_text_message(rest or word, context_id=context.context_id))
            return
        await event_queue.enqueue_event(new_task_from_user_message(context.message))
        await task.start_work()
        await self._work(task, word, rest, context.message)

    async def cancel(self, context, event_queue):
        self.canceled.append(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()

    async def _work(self, task, word, rest, message):
        def saying(text):
            return task.new_agent_message([new_text_part(text)])

        match word:
            case "ask":
                await task.requires_input(saying("Which colour?"))
            case "auth":
                await task.requires_auth(saying("Sign in first."))
            case "auth-wait":
                await task.requires_auth(saying("Sign in first."))
                await self._until_released(rest)
                await task.start_work()
                await _finish(task, "authorized")
            case "chunks":
                for n in range(count := int(rest or 3)):
                    await task.add_artifact([new_text_part(f"{n} ")], "answer", append=n > 0, last_chunk=n == count - 1)
                await task.complete()
            case "slow":
                await task.add_artifact([new_text_part("before ")], "answer")
                await self._until_released(rest)
                await task.add_artifact([new_text_part("after")], "answer", append=True, last_chunk=True)
                await task.complete()
            case "fail":
                await task.failed(saying("It went wrong."))
            case "reject":
                await task.reject(saying("Not for me."))
            case _:
                await task.add_artifact(list(message.parts), "answer", last_chunk=True)
                await task.complete()

    async def _until_released(self, name):
        while name not in self.released:  # Polled, because the test releases from another thread.
            await asyncio.sleep(0.02)


async def _finish(task, text):
    await task.add_artifact([new_text_part(text)], "answer", last_chunk=True)
    await task.complete()


class SdkAgent(Served):
    """Serves `Behaviours` over JSON-RPC (at /) and HTTP+JSON (at /rest). Its card offers one of them."""

    def __init__(
        self, name="Echo", *, streaming=True, binding="JSONRPC", version="1.0", port=None, serving=None, **card
    ):
        """`serving` holds options for uvicorn."""
        port = port or free_port()
        endpoint = f"http://127.0.0.1:{port}/{'rest' if binding == 'HTTP+JSON' else ''}"
        defaults = {
            "description": "Repeats what it is told.",
            "version": "1.0.0",
            "supported_interfaces": [AgentInterface(url=endpoint, protocol_binding=binding, protocol_version=version)],
            "capabilities": AgentCapabilities(streaming=streaming),
            "default_input_modes": ["text/plain"],
            "default_output_modes": ["text/plain"],
            "skills": [AgentSkill(id="echo", name="Echo", description="Repeats a message.", tags=["echo"])],
        }
        self.card = AgentCard(name=name, **defaults | card)
        self.behaviours = Behaviours()
        self.received = self.behaviours.received
        """Every message, in order."""
        self.canceled = self.behaviours.canceled
        """The agent's ids of the tasks that it was asked to cancel."""
        handler = DefaultRequestHandler(self.behaviours, InMemoryTaskStore(), self.card)
        routes = [
            *create_agent_card_routes(self.card),
            *create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True),
            *create_rest_routes(handler, enable_v0_3_compat=True, path_prefix="/rest"),
        ]
        super().__init__(Starlette(routes=routes), port=port, lifespan="off", **serving or {})

    def release(self, name=""):
        """Lets every `slow NAME` and `auth-wait NAME` task go on, now or later. On a shared agent, use a new name."""
        self.behaviours.released.add(name)

    def heard(self, text):
        """The messages with exactly this text."""
        return [received for received in self.received if received.text == text]

    def wait_to_hear(self, text):
        return wait_for(lambda: self.heard(text), f"the agent to receive {text!r}")[0]
