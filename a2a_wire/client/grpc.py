"""The gRPC binding, as a client (spec 10)."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from functools import partial
from typing import Any, Final

import grpc

from a2a_wire import errors, protobuf
from a2a_wire.agent import Call
from a2a_wire.capture import Capture
from a2a_wire.client.failures import classify_error, error_in, spec_error
from a2a_wire.client.transport import Channels, Link, Reply, SizeLimit
from a2a_wire.documents import TooDeep, TooManyValues, quote
from a2a_wire.errors import A2AError, AgentBusy, CredentialRefused, LinkBroken, LinkError, NotDelivered, Unreadable
from a2a_wire.headers import FIRST_EVENT_ID, event_id, gather, read_extensions, write_call
from a2a_wire.operations import STREAMS, Operation
from a2a_wire.types import Model

_CONNECT_SECONDS: Final = 10
_BY_CODE: Final[Mapping[grpc.StatusCode, type[A2AError]]] = {
    grpc.StatusCode.INVALID_ARGUMENT: errors.InvalidParams,
    grpc.StatusCode.OUT_OF_RANGE: errors.InvalidParams,
    grpc.StatusCode.NOT_FOUND: errors.TaskNotFound,
    grpc.StatusCode.FAILED_PRECONDITION: errors.UnsupportedOperation,
    grpc.StatusCode.UNIMPLEMENTED: errors.UnsupportedOperation,
}
"""The error for a status that names none. gRPC itself raises none of these once a handler has started."""


class GrpcTransport:
    def __init__(self, link: Link, channels: Channels, renew: Callable[[], bool] | None) -> None:
        self._link = link
        self._channels = channels
        self._renew = renew
        self._rpcs = protobuf.rpcs_of(link.dialect)

    async def exchange(
        self, operation: Operation, request: Model, call: Call, limit: SizeLimit
    ) -> AsyncGenerator[Reply, None]:
        rpc = self._rpcs[operation]
        try:
            data = protobuf.encode(self._link.params(operation, request), rpc.request)
        except protobuf.Inexpressible as error:
            raise errors.InvalidParams(f"This agent is reached by gRPC, and {error}.") from None
        limit.allow_repeat(call.known_bytes + len(data))
        if capture := call.capture:
            url = self._link.interface.url.rstrip("/")
            url = f"{url if '://' in url else f'http://{url}'}/{rpc.service}/{rpc.name}"
            capture.sent("POST", url, (), data, self._decoder(rpc.request))
        for renewed in (False, True):
            channel, credential = await self._ready_channel()
            metadata = tuple((dict(credential or ()) | write_call(self._link.dialect, call)).items())
            if capture:
                capture.request_headers = list(metadata)
            method = channel.unary_stream if operation in STREAMS else channel.unary_unary
            pending = method(f"/{rpc.service}/{rpc.name}")(data, metadata=metadata)
            answered = False
            try:
                reply = await (pending.read() if operation in STREAMS else pending)
                headers = gather(pair for pair in await pending.initial_metadata() if isinstance(pair[1], str))
                call.activated = read_extensions(headers)
                seq = event_id(headers.get(FIRST_EVENT_ID, ""))
                if capture:
                    capture.replied(None, headers.items())
                    capture.is_complete = operation not in STREAMS
                while reply is not grpc.aio.EOF:
                    answered = True
                    if capture:
                        capture.read(reply)
                        capture.end_frame(self._decoder(rpc.response))
                    limit.check(len(reply))
                    if call.room:  # gRPC gives no size in advance, so only the decoding can wait.
                        await call.room.grow(len(reply))
                    yield Reply(self._decode(reply, rpc, limit), len(reply), seq)
                    del reply  # It may be large, and the next long in coming.
                    if call.room and operation in STREAMS:
                        call.room.resize(0)
                    seq = None if seq is None else seq + 1
                    reply = await pending.read() if operation in STREAMS else grpc.aio.EOF
                if capture:
                    capture.is_complete = True
                return
            except grpc.aio.AioRpcError as error:
                if capture:
                    _note_failure(capture, error)
                expired = error.code() is grpc.StatusCode.UNAUTHENTICATED and not answered and not renewed
                if not (expired and self._renew and self._renew()):
                    raise self._failure(error, operation, limit, answered=answered) from None
            except asyncio.CancelledError:
                # gRPC reports a channel that was closed under a call as if we had been cancelled.
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                raise LinkBroken("The gRPC channel to the agent was closed.") from None
            finally:
                pending.cancel()

    async def _ready_channel(self) -> tuple[Any, Any]:
        """Connects before the call, since only a failure to connect proves that nothing was sent."""
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                channel, credential = await self._channels(self._link.interface.url)
                while (state := channel.get_state(try_to_connect=True)) is not grpc.ChannelConnectivity.READY:
                    if state in (grpc.ChannelConnectivity.TRANSIENT_FAILURE, grpc.ChannelConnectivity.SHUTDOWN):
                        raise ConnectionRefusedError("no gRPC connection could be made. Check its address and TLS.")
                    await channel.wait_for_state_change(state)
        except (OSError, grpc.aio.UsageError) as error:
            raise NotDelivered(f"The agent could not be reached: {str(error) or 'connecting timed out'}") from None
        return channel, credential

    def _decoder(self, kind: Any) -> Callable[[bytes], Any]:
        return partial(protobuf.decode, kind=kind, max_depth=self._link.max_depth)

    def _decode(self, data: bytes, rpc: protobuf.Rpc, limit: SizeLimit) -> Any:
        try:
            if len(data) > 2 * limit.values:
                protobuf.count_values(data, rpc.response, limit.values)
            return protobuf.decode(data, rpc.response, self._link.max_depth)
        except TooManyValues:
            raise limit.too_many_values() from None
        except TooDeep:
            raise self._link.too_deep() from None
        except ValueError as error:
            raise Unreadable(f"The agent's reply is not A2A ({error}). It sent: {quote(data)}") from None

    def _failure(
        self, error: grpc.aio.AioRpcError, operation: Operation, limit: SizeLimit, *, answered: bool
    ) -> A2AError | LinkError:
        code, text = error.code(), error.details() or ""
        if code in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED):
            return CredentialRefused(f"The agent refused our credential with {code.name}.")
        packed = dict(tuple(error.trailing_metadata() or ())).get(protobuf.STATUS_DETAILS)
        details = protobuf.read_details(packed) if isinstance(packed, bytes) else []
        # Version 0.3 puts the error's name before its message.
        name, _, rest = text.partition(": ")
        body = {"type": name, "message": rest} if rest and spec_error(name) else {"message": text}
        if code is grpc.StatusCode.RESOURCE_EXHAUSTED:
            if "larger than max" in text or "too large" in text.lower():
                ours = not text.startswith("SERVER") and ("CLIENT" in text or answered or "ecompress" in text)
                return limit.error() if ours else errors.TooLarge("The agent refused the request as too large.")
            # gRPC also raises this code by itself, at any point in a call. Only one that says so is a 429.
            busy = error_in(body | {"details": details}, 200)
            if not answered and busy and (isinstance(busy, errors.RateLimited) or busy.retry_after is not None):
                return AgentBusy("The agent is busy (RESOURCE_EXHAUSTED).", retry_after=busy.retry_after)
        if stated := error_in(body | {"details": details}, 0):
            return classify_error(stated)
        if code is grpc.StatusCode.FAILED_PRECONDITION and operation is Operation.CANCEL_TASK:
            return errors.TaskNotCancelable(text or code.name, details=details)
        if code in _BY_CODE:
            return _BY_CODE[code](text or code.name, details=details)
        return LinkBroken(f"The call to the agent ended with {code.name}: {quote(text.encode())}")


def _note_failure(capture: Capture, error: grpc.aio.AioRpcError) -> None:
    status = [("grpc-status", f"{error.code().value[0]} {error.code().name}"), ("grpc-message", error.details() or "")]
    if capture.replied_after is None:
        capture.replied(None, ())
    capture.reply_headers += status
