"""An agent on a2a-sdk 0.3.26, for that SDK's own environment. Usage: agent.py PORT GRPC_PORT

`ask` asks a question, `slow` works until it is cancelled, `error` is refused, and anything else is echoed.
"""

import asyncio
import sys

import grpc
import uvicorn
from a2a import types
from a2a.grpc import a2a_pb2_grpc
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2ARESTFastAPIApplication, A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.utils import new_task
from a2a.utils.errors import ServerError


def text(words):
    return [types.Part(root=types.TextPart(text=words))]


class Executor(AgentExecutor):
    async def execute(self, context, event_queue):
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        said = context.get_user_input()
        if said == "error":
            raise ServerError(types.InvalidParamsError(message="This agent was asked for an error."))
        if not context.current_task:
            await event_queue.enqueue_event(new_task(context.message))
        await task.start_work()
        if said == "ask":
            await task.requires_input(task.new_agent_message(text("Which colour?")), final=True)
        elif said == "slow":
            await asyncio.Future()
        else:
            await task.add_artifact(text(f"You chose {said}") if context.current_task else context.message.parts)
            await task.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


async def serve(executor, port, grpc_port):
    url = f"http://127.0.0.1:{port}/"
    interfaces = {"JSONRPC": url, "HTTP+JSON": url + "rest", "GRPC": f"127.0.0.1:{grpc_port}"}
    card = types.AgentCard(
        name="Old",
        description="Repeats what it is told.",
        version="1.0.0",
        url=url,
        additional_interfaces=[types.AgentInterface(transport=name, url=at) for name, at in interfaces.items()],
        capabilities=types.AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[types.AgentSkill(id="echo", name="Echo", description="Repeats a message.", tags=["echo"])],
    )
    handler = DefaultRequestHandler(executor, InMemoryTaskStore())
    server = grpc.aio.server()
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(card, handler), server)
    server.add_insecure_port(interfaces["GRPC"])
    await server.start()
    app = A2AStarletteApplication(card, handler).build()
    app.mount("/rest", A2ARESTFastAPIApplication(card, handler).build())
    await uvicorn.Server(uvicorn.Config(app, port=port, log_level="warning")).serve()


if __name__ == "__main__":
    asyncio.run(serve(Executor(), *map(int, sys.argv[1:])))
