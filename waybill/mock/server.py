"""Serves a script as an A2A agent: its card, JSON-RPC and HTTP+JSON at the root of one port, and gRPC on another."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Callable, Mapping
from functools import partial
from importlib.util import find_spec
from typing import Final, Self

import uvicorn
from starlette.datastructures import URL
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from a2a_wire.agent import Agent, Room
from a2a_wire.dialects import DIALECTS
from a2a_wire.errors import Unavailable
from a2a_wire.server import RequestLimits, http_routes
from agent_cards.model import GRPC, AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from agent_cards.writing import fill_required, write_compatible, write_v1
from foundation.fair_share import Claim, FairShare
from registry.discovery import CARD_PATHS
from waybill.embedded_server import EmbeddedServer
from waybill.mock.agent import MockAgent, MockTasks
from waybill.mock.script import Script
from waybill.terminal import Failure

_LIMITS: Final = RequestLimits(body_bytes=64 * 1024 * 1024, nesting=64)
_AGENT_PATH: Final = "/agents/mock"
"""The protocol's routes expect an agent's name in the path."""


@contextlib.asynccontextmanager
async def serve_mock(
    script: Script, *, host: str, port: int, grpc_port: int | None = None, log: Callable[[str], None]
) -> AsyncIterator[str]:
    """Serves until the block ends, and yields the URL. Port 0 is any free one. Raises `Failure` if it cannot listen.

    With no `grpc_port`, gRPC is served on any free port, if the `grpc` extra is installed.
    """
    async with contextlib.AsyncExitStack() as stack:
        listener = stack.enter_context(_listen(host, port))
        url = URL(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        tasks = MockTasks(script, log)
        stack.callback(tasks.stop)
        if grpc_port is not None or find_spec("grpc"):
            grpc_port = await _serve_grpc(stack, script, tasks, url, grpc_port or 0)
        # The server leaves a response unfinished on `ClientDisconnect`, which closes its connection.
        anyone = _Anyone(lambda: MockAgent(tasks, _card(script, url, grpc_port), ClientDisconnect))
        cards = [Route(path, partial(_show_card, script, grpc_port)) for path in CARD_PATHS]
        app = Router(cards, redirect_slashes=False, default=partial(_at_root, Router(http_routes(anyone, _LIMITS))))
        server = EmbeddedServer(uvicorn.Config(app, log_config=None, log_level="critical", lifespan="off", ws="none"))
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield str(url)
        finally:
            server.should_exit = server.force_exit = True
            await serving


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise Failure(f"Cannot listen on {host}:{port}: {error.strerror}. Give another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def _serve_grpc(stack: contextlib.AsyncExitStack, script: Script, tasks: MockTasks, url: URL, port: int) -> int:
    try:
        from a2a_wire.server.grpc import serve_grpc
    except ModuleNotFoundError:
        raise Failure("--grpc-port needs the grpc extra. Install Waybill again with `[grpc]`.") from None
    cut = partial(Unavailable, "The mock's script cuts the stream here.")
    anyone = _Anyone(lambda: MockAgent(tasks, _card(script, url, port), cut))
    try:
        port = await stack.enter_async_context(serve_grpc(anyone, _LIMITS, host=url.hostname or "", port=port, grace=0))
    except OSError as error:
        raise Failure(str(error)) from None
    return port


async def _at_root(routes: Router, scope: Scope, receive: Receive, send: Send) -> None:
    moved = {"path": _AGENT_PATH + scope["path"], "raw_path": _AGENT_PATH.encode() + scope["raw_path"]}
    await routes({**scope, **moved}, receive, send)


async def _show_card(script: Script, grpc_port: int | None, request: Request) -> Response:
    """The card names the host that it was asked at, so a mock in a container needs no setting for that."""
    write = write_v1 if request.headers.get("a2a-version", "").startswith("1") else write_compatible
    response = JSONResponse(write(_card(script, request.base_url, grpc_port)))
    response.headers.update({"Cache-Control": "max-age=0", "Vary": "A2A-Version", "ETag": f'"{hash(response.body):x}"'})
    return response


def _card(script: Script, url: URL, grpc_port: int | None) -> AgentCard:
    interfaces = [
        AgentInterface(
            url=url.replace(port=grpc_port).netloc if dialect.binding == GRPC else str(url).rstrip("/"),
            protocol_binding=dialect.binding,
            protocol_version=dialect.version,
        )
        for dialect in DIALECTS
        if grpc_port or dialect.binding != GRPC
    ]
    card = AgentCard(
        name=script.name,
        description=script.description,
        version="1.0.0",
        supported_interfaces=interfaces,
        capabilities=AgentCapabilities(streaming=True, push_notifications=False),
        default_input_modes=["text/plain", "application/json", "*/*"],
        default_output_modes=["text/plain", "application/json"],
        skills=[AgentSkill(**skill.model_dump()) for skill in script.skill],
    )
    return fill_required(card)


class _Anyone:
    """A server's `Directory` and its one `Requester`: a mock asks for no key, and has one agent."""

    def __init__(self, make_agent: Callable[[], Agent]) -> None:
        self._make_agent = make_agent
        self._memory = FairShare(16 * _LIMITS.body_bytes)

    async def __call__(self, headers: Mapping[str, str]) -> Self:
        return self

    async def agent(self, name: str | None) -> Agent:
        return self._make_agent()

    def room(self) -> Room:
        return Claim(self._memory, "anyone")

    def turn_to_read(self, *, sends: bool) -> contextlib.AbstractAsyncContextManager[object]:
        return contextlib.nullcontext()
