"""The official SDK at either end of every dialect. Run as a module, it is the agent."""

import asyncio
import contextlib
import subprocess
import sys
import uuid

import grpc
import httpx
import uvicorn
from a2a import types as a2a
from a2a.client import ClientCallContext, ClientConfig, ClientFactory
from a2a.compat.v0_3 import a2a_v0_3_pb2_grpc
from a2a.compat.v0_3.grpc_handler import CompatGrpcHandler
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryPushNotificationConfigStore, InMemoryTaskStore
from a2a.types import a2a_pb2_grpc
from google.protobuf.json_format import MessageToDict, ParseDict
from starlette.applications import Starlette

from tests.support.loopback import free_port
from tests.support.programs import ROOT
from tests.support.sdk_agent import Behaviours
from tests.support.server import clean_environment
from tests.support.waiting import PATIENCE, wait_for

EVERY_PART = [
    {"text": "echo", "metadata": {"tone": "plain"}},
    {"raw": "AP8+/w==", "filename": "a.bin", "mediaType": "application/octet-stream"},
    {"url": "https://files.invalid/b.pdf", "filename": "b.pdf", "mediaType": "application/pdf"},
    {"data": {"kind": "text", "n": 2, "none": None, "snake_case": [1.5]}},
    {"data": ["not", "an", "object"]},
]


class AgentProcess:
    """An agent that is given an HTTP port and a gRPC port, and serves JSON-RPC at / and HTTP+JSON at /rest."""

    def __init__(self, folder, *command):
        self.port, self.grpc_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = folder / "agent.log"
        self._command = [*(command or (sys.executable, "-m", __name__)), str(self.port), str(self.grpc_port)]

    def __enter__(self):
        with self.log.open("w") as log:
            self._process = subprocess.Popen(self._command, cwd=ROOT, env=clean_environment(), stdout=log, stderr=log)
        try:
            wait_for(self._listens, "the agent to listen")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait(PATIENCE)

    def interface(self, dialect):
        version, binding = dialect
        urls = {"JSONRPC": f"{self.url}/", "HTTP+JSON": f"{self.url}/rest", "GRPC": f"127.0.0.1:{self.grpc_port}"}
        return {"url": urls[binding], "protocolBinding": binding, "protocolVersion": version}

    def card(self, dialect):
        return card_offering(self.interface(dialect))

    def _listens(self):
        assert self._process.poll() is None, self.log.read_text()
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(self.url, trust_env=False) is not None


def card_offering(*interfaces, name="Echo"):
    return {
        "name": name,
        "description": "Repeats what it is told.",
        "version": "1.0.0",
        "supportedInterfaces": list(interfaces),
        "capabilities": {"streaming": True, "pushNotifications": True, "extendedAgentCard": True},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "echo", "name": "Echo", "description": "Repeats a message.", "tags": ["echo"]}],
    }


class SdkCaller:
    """The official client, held to one of a card's dialects. It takes and gives 1.0's JSON."""

    def __init__(self, card, dialect, headers=None):
        self._card = ParseDict(card, a2a.AgentCard(), ignore_unknown_fields=True)
        offered = [
            it for it in self._card.supported_interfaces if (it.protocol_version, it.protocol_binding) == dialect
        ]
        if dialect == ("0.3", "GRPC") and "waybill-agent" in (headers or {}):  # No card can offer it with that.
            address = next(it.url for it in self._card.supported_interfaces if it.protocol_binding == "GRPC")
            offered = [a2a.AgentInterface(url=address, protocol_binding="GRPC", protocol_version="0.3")]
        del self._card.supported_interfaces[:]
        self._card.supported_interfaces.append(offered[0])
        self._headers = headers or {}

    async def __aenter__(self):
        self._stack = contextlib.AsyncExitStack()
        http = await self._stack.enter_async_context(httpx.AsyncClient(timeout=PATIENCE, trust_env=False, verify=False))
        self._clients = {}
        for streaming in (False, True):
            config = ClientConfig(
                streaming=streaming,
                httpx_client=http,
                grpc_channel_factory=lambda url: grpc.aio.insecure_channel(
                    url.rpartition("/")[2], [("grpc.enable_http_proxy", 0)]
                ),
                supported_protocol_bindings=[self._card.supported_interfaces[0].protocol_binding],
            )
            self._clients[streaming] = await self._stack.enter_async_context(ClientFactory(config).create(self._card))
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    async def send(self, *parts, configuration=None, **fields):
        (reply,) = [event async for event in self._send(False, parts, configuration, fields)]
        return reply.get("task") or reply["message"]

    async def stream(self, *parts, **fields):
        return [event async for event in self._send(True, parts, None, fields)]

    async def subscribe(self, task_id):
        async for event in self._clients[True].subscribe(
            a2a.SubscribeToTaskRequest(id=task_id), context=self._context()
        ):
            yield MessageToDict(event)

    async def call(self, method, request):
        result = await getattr(self._clients[False], method)(request, context=self._context())
        return result and MessageToDict(result)

    async def _send(self, streaming, parts, configuration, fields):
        parts = [{"text": part} if isinstance(part, str) else part for part in parts]
        message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": parts, **fields}
        request = ParseDict({"message": message, "configuration": configuration}, a2a.SendMessageRequest())
        async for event in self._clients[streaming].send_message(request, context=self._context()):
            yield MessageToDict(event)

    def _context(self):
        return ClientCallContext(service_parameters=dict(self._headers))


async def serve(executor, port, grpc_port):
    interface = {"url": f"http://127.0.0.1:{port}/", "protocolBinding": "JSONRPC", "protocolVersion": "0.3"}
    card, extended = (ParseDict(card_offering(interface, name=name), a2a.AgentCard()) for name in ("Echo", "Extended"))
    handler = DefaultRequestHandler(
        executor,
        InMemoryTaskStore(),
        card,
        push_config_store=InMemoryPushNotificationConfigStore(),
        extended_agent_card=extended,
    )
    server = grpc.aio.server()
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), server)
    a2a_v0_3_pb2_grpc.add_A2AServiceServicer_to_server(CompatGrpcHandler(handler), server)
    server.add_insecure_port(f"127.0.0.1:{grpc_port}")
    await server.start()
    routes = [
        *create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True),
        *create_rest_routes(handler, enable_v0_3_compat=True, path_prefix="/rest"),
    ]
    await uvicorn.Server(uvicorn.Config(Starlette(routes=routes), port=port, log_level="warning")).serve()


if __name__ == "__main__":
    asyncio.run(serve(Behaviours(), *map(int, sys.argv[1:])))
