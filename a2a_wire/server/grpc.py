"""The gRPC binding, as served (spec 10). Both versions share a port, since their services have different names."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import ExitStack, aclosing, asynccontextmanager
from functools import partial
from typing import Any, Final, NoReturn, TypeAlias

import grpc
from pydantic_core import from_json

from a2a_wire import protobuf
from a2a_wire.agent import Call, Room
from a2a_wire.dialect import Dialect
from a2a_wire.dialects import DIALECTS, negotiate, wrong_version
from a2a_wire.documents import TINY_BYTES, VALUE_BYTES, Document, TooDeep, TooManyValues
from a2a_wire.error_forms import error_headers
from a2a_wire.errors import InvalidAgentResponse, InvalidRequest
from a2a_wire.headers import FIRST_EVENT_ID, VERSION, gather, read_call, write_extensions
from a2a_wire.large import LargeTask, large_tasks_in, reserve_for
from a2a_wire.operations import SENDS, STREAMS, Operation
from a2a_wire.protobuf import Rpc
from a2a_wire.server.body import RequestLimits, make_room, too_deep, too_many_values
from a2a_wire.server.dispatch import Directory, as_a2a_error
from a2a_wire.server.grpc_replies import encode_large
from a2a_wire.server.validation import read_request
from a2a_wire.types import TaskPage
from agent_cards.model import GRPC

Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"

AGENT_METADATA: Final = "waybill-agent"
_UNTIL_THE_END: Final = 86400
"""A grace that the shorter one of a later stop overrides."""


@asynccontextmanager
async def serve_grpc(
    directory: Directory,
    limits: RequestLimits,
    *,
    host: str,
    port: int,
    tls: Callable[[], tuple[bytes, bytes]] | None = None,
    shared: bool = False,
    refuse_new: asyncio.Event | None = None,
    grace: float = 1.0,
    most_connections: int = 1000,
) -> AsyncIterator[int]:
    """Serves until the block ends, and yields the port. Raises `OSError` if it cannot listen.

    `tls` gives the key and the certificate chain for each connection, in PEM. `shared` lets workers share the port.
    Once `refuse_new` is set, clients are told to go elsewhere, and only the calls that have begun are served.
    """
    options = {
        "grpc.max_receive_message_length": limits.body_bytes,
        "grpc.http2.bdp_probe": 0,  # Or else gRPC would take in whole requests that nobody has begun to read.
        "grpc.server_handshake_timeout_ms": int(limits.body_seconds * 1000),
        "grpc.max_connection_idle_ms": 300_000,
        "grpc.max_allowed_incoming_connections": most_connections,
        "grpc.so_reuseport": int(shared),
        "grpc.keepalive_time_ms": 30_000,
        "grpc.http2.max_pings_without_data": 0,
        "grpc.http2.min_ping_interval_without_data_ms": 5_000,
    }
    server = grpc.aio.server(options=list(options.items()))
    servicer = _Servicer(directory, limits)
    server.add_generic_rpc_handlers([servicer.handler(dialect) for dialect in DIALECTS if dialect.binding == GRPC])
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    try:
        bound = server.add_secure_port(address, _credentials(tls)) if tls else server.add_insecure_port(address)
    except RuntimeError:
        raise OSError(f"Cannot listen for gRPC on {address}. Is the port in use?") from None
    await server.start()

    async def stop_listening() -> None:
        await (refuse_new or asyncio.Event()).wait()
        await server.stop(_UNTIL_THE_END)

    stopping = asyncio.create_task(stop_listening())
    try:
        yield bound
    finally:
        await server.stop(grace)
        stopping.cancel()
        await servicer.close()


def _credentials(key_and_chain: Callable[[], tuple[bytes, bytes]]) -> grpc.ServerCredentials:
    serving = key_and_chain()

    def if_changed() -> grpc.ServerCertificateConfiguration | None:
        nonlocal serving
        before, serving = serving, key_and_chain()
        return None if serving == before else grpc.ssl_server_certificate_configuration([serving])

    first = grpc.ssl_server_certificate_configuration([serving])
    return grpc.dynamic_ssl_server_credentials(first, if_changed)  # type: ignore[arg-type]


class _Servicer:
    def __init__(self, directory: Directory, limits: RequestLimits) -> None:
        self._directory = directory
        self._limits = limits
        self._calls: set[asyncio.Task[Any]] = set()

    def handler(self, dialect: Dialect) -> grpc.GenericRpcHandler:
        """Declares each request as a stream, which is the same on the wire, so that it is not read until asked for."""
        handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {}
        for operation, rpc in protobuf.rpcs_of(dialect).items():
            if operation in STREAMS:
                handlers[rpc.name] = grpc.stream_stream_rpc_method_handler(
                    partial(self._stream, dialect, operation, rpc)
                )
            else:
                handlers[rpc.name] = grpc.stream_unary_rpc_method_handler(partial(self._unary, dialect, operation, rpc))
        return grpc.method_handlers_generic_handler(rpc.service, handlers)

    async def close(self) -> None:
        for task in self._calls:
            task.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)

    async def _unary(self, dialect: Dialect, operation: Operation, rpc: Rpc, _: object, context: Context) -> bytes:
        try:
            async with self._start(dialect, operation, rpc, context) as (started, call):
                # A caller who leaves ends the wait of its send, and nothing else, just as over HTTP.
                result = await (started if operation is Operation.SEND else self._run_shielded(started))
            if large := large_tasks_in(result):
                _until_sent(await reserve_for(large))
                reply = await _encode_large(result, dialect, rpc)
            else:
                reply = _encode(dialect.encoding.write_result(operation, result), rpc)
        except Exception as failure:
            await _abort(dialect, failure, context)
        if call.activated:
            await context.send_initial_metadata(tuple(write_extensions(dialect, call.activated).items()))
        return reply

    async def _stream(self, dialect: Dialect, operation: Operation, rpc: Rpc, _: object, context: Context) -> None:
        try:
            opened = False
            async with self._start(dialect, operation, rpc, context) as (stream, call), aclosing(stream):
                async for streamed in stream:
                    with ExitStack() as reserved:
                        if isinstance(streamed.event, LargeTask):
                            reserved.callback(await reserve_for([streamed.event]))
                            event = await _encode_large(streamed.event, dialect, rpc)
                        else:
                            event = _encode(dialect.encoding.write_event(streamed), rpc)
                        if not opened:
                            opened = True
                            first = {} if streamed.seq is None else {FIRST_EVENT_ID: str(streamed.seq)}
                            metadata = write_extensions(dialect, call.activated) | first
                            await context.send_initial_metadata(tuple(metadata.items()))
                        await context.write(event)
                    if streamed.final and dialect.closes_after_turn:
                        return
                    del streamed, event  # Their memory goes back to the budget when the next is asked for.
        except grpc.aio.BaseError:  # A write to a caller who has left.
            return
        except Exception as failure:
            await _abort(dialect, failure, context)

    @asynccontextmanager
    async def _start(
        self, dialect: Dialect, operation: Operation, rpc: Rpc, context: Context
    ) -> AsyncIterator[tuple[Any, Call]]:
        headers = gather((name, value) for name, value in context.invocation_metadata() or () if isinstance(value, str))
        requester = await self._directory(headers)
        room, limits = requester.room(), self._limits
        try:
            async with requester.turn_to_read(sends=operation in SENDS):
                data = await _read(context, limits.body_seconds)
                agent = await requester.agent(
                    protobuf.tenant_in(data, rpc.request) or headers.get(AGENT_METADATA) or None
                )
                _check_version(dialect, rpc, headers)
                params = await _decode(data, rpc, limits, room)
            del data
            call = read_call(dialect, headers)
            call.room = room
            yield dialect.invoke(agent, operation, read_request(dialect, operation, params), call), call
        finally:
            room.resize(0)

    async def _run_shielded(self, work: Coroutine[Any, Any, Any]) -> Any:
        """Runs `work` in its own task, so that a caller's disconnect does not cancel it."""
        task = asyncio.create_task(work)
        self._calls.add(task)
        task.add_done_callback(self._forget)
        await asyncio.wait([task])
        return task.result()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._calls.discard(task)
        if not task.cancelled():
            task.exception()  # Marks it as retrieved, in case the caller has gone.


async def _read(context: Context, body_seconds: float) -> bytes:
    """gRPC shows no progress within a message, so the whole of it gets ten times `body_seconds`."""
    try:
        async with asyncio.timeout(10 * body_seconds):
            data = await context.read()
    except TimeoutError:
        raise InvalidRequest("The request did not arrive in time (`limits.body_seconds`). Send it again.") from None
    if not isinstance(data, bytes):
        raise InvalidRequest("The call ended with no request.")
    return data


async def _decode(data: bytes, rpc: Rpc, limits: RequestLimits, room: Room) -> Document:
    """Counting and decoding are done in Python, so for a large request they leave the event loop."""
    try:
        if len(data) <= TINY_BYTES:
            return protobuf.decode(data, rpc.request, limits.nesting)
        values = await asyncio.to_thread(protobuf.count_values, data, rpc.request, limits.values)
        await make_room(room, len(data) + VALUE_BYTES * values)
        return await asyncio.to_thread(protobuf.decode, data, rpc.request, limits.nesting)
    except TooManyValues:
        raise too_many_values(limits.values) from None
    except TooDeep:
        raise too_deep(limits.nesting) from None
    except ValueError as error:
        raise InvalidRequest(f"The request is not a valid {rpc.request.DESCRIPTOR.name}: {error}") from None


def _until_sent(release: Callable[[], None]) -> None:
    """gRPC runs a call in one task, which goes on to send what the handler returns."""
    sending = asyncio.current_task()
    assert sending is not None
    sending.add_done_callback(lambda _: release())


def _check_version(dialect: Dialect, rpc: Rpc, headers: Mapping[str, str]) -> None:
    """Refuses a version header that contradicts the service. No header is needed, since the service implies it."""
    stated = headers.get(VERSION, "")
    if stated and negotiate(stated) != dialect.version:
        raise wrong_version(f"The service {rpc.service}", dialect.version, stated)


def _encode(text: bytes, rpc: Rpc) -> bytes:
    try:
        return protobuf.encode(from_json(text), rpc.response)
    except protobuf.Inexpressible as error:
        raise _inexpressible(error) from None


async def _encode_large(result: LargeTask | TaskPage, dialect: Dialect, rpc: Rpc) -> bytes:
    try:
        return await encode_large(result, dialect.encoding, rpc.response)
    except protobuf.Inexpressible as error:
        raise _inexpressible(error) from None


def _inexpressible(error: protobuf.Inexpressible) -> InvalidAgentResponse:
    return InvalidAgentResponse(f"{error}. Ask for the task over JSON-RPC or HTTP+JSON.")


async def _abort(dialect: Dialect, failure: Exception, context: Context) -> NoReturn:
    error = as_a2a_error(failure)
    written = dialect.write_error(error)
    status = protobuf.write_status(written)
    trailers = ((protobuf.STATUS_DETAILS, status.SerializeToString()), *error_headers(error).items())
    await context.abort(grpc.StatusCode[written["code"]], status.message, trailers)
