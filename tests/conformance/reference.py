"""A correct agent, written from the spec alone: 1.0 in three bindings, and 0.3 in JSON-RPC.

It knows nothing of faults. It passes everything through the hooks of a `Fault`, which by default change nothing.
"""

import asyncio
import copy
import json
import re
import uuid
from collections.abc import Callable
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import aiohttp
import grpc
from a2a.types import a2a_pb2
from aiohttp import web
from google.protobuf import any_pb2, json_format, message_factory
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from agent_cards.keys import new_key, public_key_set
from agent_cards.signatures import sign_card

ALICE, BOB = "alice-secret/token", "bob-secret-token"
EXTENSION = "urn:example:receipts:v1"
RPC, REST, GRPC, OLD = ("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("GRPC", "1.0"), ("JSONRPC", "0.3")
SCENARIO = {name: name for name in ("long", "question", "failure", "direct", "authorization")}
ENDED = {f"TASK_STATE_{state}" for state in ("COMPLETED", "FAILED", "CANCELED", "REJECTED")}
ERRORS = {
    "TASK_NOT_FOUND": (-32001, "NOT_FOUND", 404),
    "TASK_NOT_CANCELABLE": (-32002, "FAILED_PRECONDITION", 400),
    "PUSH_NOTIFICATION_NOT_SUPPORTED": (-32003, "FAILED_PRECONDITION", 400),
    "UNSUPPORTED_OPERATION": (-32004, "FAILED_PRECONDITION", 400),
    "CONTENT_TYPE_NOT_SUPPORTED": (-32005, "INVALID_ARGUMENT", 400),
    "EXTENDED_AGENT_CARD_NOT_CONFIGURED": (-32007, "FAILED_PRECONDITION", 400),
    "EXTENSION_SUPPORT_REQUIRED": (-32008, "FAILED_PRECONDITION", 400),
    "VERSION_NOT_SUPPORTED": (-32009, "FAILED_PRECONDITION", 400),
    "parse": (-32700, "INVALID_ARGUMENT", 400),
    "request": (-32600, "INVALID_ARGUMENT", 400),
    "method": (-32601, "UNIMPLEMENTED", 404),
    "params": (-32602, "INVALID_ARGUMENT", 400),
    "internal": (-32603, "INTERNAL", 500),
    "unauthenticated": (-32050, "UNAUTHENTICATED", 401),
    "forbidden": (-32051, "PERMISSION_DENIED", 403),
}
CONFIGS = r"/tasks/(?P<taskId>[^/]+)/pushNotificationConfigs"
ROUTES = {
    "POST /message:send": "SendMessage",
    "POST /message:stream": "SendStreamingMessage",
    "GET /tasks": "ListTasks",
    "GET /tasks/(?P<id>[^/:]+)": "GetTask",
    "POST /tasks/(?P<id>[^/]+):cancel": "CancelTask",
    "POST /tasks/(?P<id>[^/]+):subscribe": "SubscribeToTask",
    f"POST {CONFIGS}": "CreateTaskPushNotificationConfig",
    f"GET {CONFIGS}": "ListTaskPushNotificationConfigs",
    f"GET {CONFIGS}/(?P<id>[^/]+)": "GetTaskPushNotificationConfig",
    f"DELETE {CONFIGS}/(?P<id>[^/]+)": "DeleteTaskPushNotificationConfig",
    "GET /extendedAgentCard": "GetExtendedAgentCard",
}
OLD_METHODS = {
    "message/send": "SendMessage",
    "message/stream": "SendStreamingMessage",
    "tasks/get": "GetTask",
    "tasks/cancel": "CancelTask",
    "tasks/resubscribe": "SubscribeToTask",
    "tasks/pushNotificationConfig/set": "CreateTaskPushNotificationConfig",
    "tasks/pushNotificationConfig/get": "GetTaskPushNotificationConfig",
    "tasks/pushNotificationConfig/list": "ListTaskPushNotificationConfigs",
    "tasks/pushNotificationConfig/delete": "DeleteTaskPushNotificationConfig",
    "agent/getAuthenticatedExtendedCard": "GetExtendedAgentCard",
}
STREAMING = ("SendStreamingMessage", "SubscribeToTask")


class Refuse(Exception):
    def __init__(self, name, message="The request was refused."):
        self.name, self.message = name, message
        self.rpc, self.grpc, self.http = ERRORS[name]
        info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": name, "domain": "a2a-protocol.org"}
        self.details = [info] if name.isupper() else []


@dataclass
class Call:
    agent: "ReferenceAgent"
    dialect: tuple
    op: str
    params: dict
    headers: dict
    caller: str = ""


@dataclass
class Reply:
    """An HTTP reply, or one event of a stream."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


def unchanged(*_):
    return None


async def proceed(call, events):
    async for event in events:
        yield event


@dataclass
class Fault:
    """Each hook edits its last argument in place, except `around`, which wraps the results of an operation."""

    dialects: tuple = (RPC,)
    declares: dict = field(default_factory=dict)
    origin: str | None = None
    card: Callable = unchanged
    sign: Callable = sign_card
    request: Callable = unchanged
    around: Callable = proceed
    result: Callable = unchanged
    error: Callable = unchanged
    reply: Callable = unchanged
    card_reply: Callable = unchanged
    webhook: Callable = unchanged


@dataclass
class Stored:
    task: dict
    owner: str
    configs: dict = field(default_factory=dict)
    watchers: list = field(default_factory=list)


class ReferenceAgent:
    def __init__(self, fault=None):
        self.fault = fault or Fault()
        self.capabilities = {"streaming": True, "pushNotifications": True, "extendedAgentCard": True}
        self.capabilities |= {"extensions": [{"uri": EXTENSION, "required": True}]} | self.fault.declares
        self.key = new_key()
        self.tasks = {}
        self.calls = []
        self._clock = datetime.now(UTC)

    async def __aenter__(self):
        self._stack = AsyncExitStack()
        self._http = await self._stack.enter_async_context(aiohttp.ClientSession())
        runner = web.ServerRunner(web.Server(self._serve, handler_cancellation=True), shutdown_timeout=0.1)
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        origin = self.fault.origin or self.url
        self.addresses = {RPC: f"{origin}/rpc", REST: f"{origin}/rest", OLD: f"{origin}/rpc"}
        if GRPC in self.fault.dialects:
            server = grpc.aio.server(handlers=[self._grpc_service()])
            self.addresses[GRPC] = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
            await server.start()
            self._stack.push_async_callback(server.stop, None)
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    def card(self):
        return {
            "name": "Reference",
            "description": "Does what the spec says.",
            "version": "1.0.0",
            "supportedInterfaces": [
                {"url": self.addresses[each], "protocolBinding": each[0], "protocolVersion": each[1]}
                for each in self.fault.dialects
            ],
            "capabilities": dict(self.capabilities),
            "securitySchemes": {"key": {"httpAuthSecurityScheme": {"scheme": "bearer"}}},
            "securityRequirements": [{"schemes": {"key": {"list": ["use"]}}}],
            "defaultInputModes": ["text/plain"],
            "defaultOutputModes": ["text/plain"],
            "skills": [{"id": "echo", "name": "Echo", "description": "Answers.", "tags": ["test"]}],
        }

    # The operations. Each yields its results.

    async def run(self, call):
        self.calls.append(call)
        try:
            self.fault.request(call)
            async with aclosing(self.fault.around(call, self._dispatch(call))) as results:
                async for result in results:
                    result = json.loads(json.dumps(result))
                    self.fault.result(call, result)
                    yield result
        except Refuse as error:
            self.fault.error(call, error)
            raise

    async def _dispatch(self, call):
        call.caller = call.headers.get("authorization", "").removeprefix("Bearer ")
        if call.caller not in (ALICE, BOB):
            raise Refuse("unauthenticated")
        if not (call.headers.get("a2a-version", "0.3") + ".").startswith(call.dialect[1] + "."):
            raise Refuse("VERSION_NOT_SUPPORTED")
        if "PushNotification" in call.op and not self.capabilities["pushNotifications"]:
            raise Refuse("PUSH_NOTIFICATION_NOT_SUPPORTED")
        if call.op in STREAMING and not self.capabilities["streaming"]:
            raise Refuse("UNSUPPORTED_OPERATION")
        async with aclosing(getattr(self, call.op)(call, call.params)) as results:
            async for result in results:
                yield result

    def find(self, call, task_id):
        if not task_id:
            raise Refuse("params", "id is required.")
        if task_id not in self.tasks or self.tasks[task_id].owner != call.caller:
            raise Refuse("TASK_NOT_FOUND")
        return self.tasks[task_id]

    async def SendMessage(self, call, params):
        events = [event async for event in self.SendStreamingMessage(call, params)]
        yield events[0] if "message" in events[0] else {"task": self.tasks[events[0]["task"]["id"]].task}

    async def SendStreamingMessage(self, call, params):
        message = params.get("message", {})
        if not message.get("parts"):
            raise Refuse("params", "message.parts needs at least one element.")
        if any("text" not in part for part in message["parts"]):
            raise Refuse("CONTENT_TYPE_NOT_SUPPORTED")
        if EXTENSION not in call.headers.get("a2a-extensions", call.headers.get("x-a2a-extensions", "")):
            raise Refuse("EXTENSION_SUPPORT_REQUIRED")
        word, context = message["parts"][0]["text"], message.get("contextId", str(uuid.uuid4()))
        if "taskId" in message:
            stored = self.find(call, message["taskId"])
            if stored.task["status"]["state"] in ENDED:
                raise Refuse("UNSUPPORTED_OPERATION")
            if message.get("contextId") not in (None, stored.task["contextId"]):
                raise Refuse("params", "contextId is not the task's.")
        elif word == "direct":
            yield {"message": _saying("Hello.") | {"contextId": context}}
            return
        else:
            task = {"id": str(uuid.uuid4()), "contextId": context, "status": self._status("SUBMITTED"), "history": []}
            stored = self.tasks[task["id"]] = Stored(task, call.caller)
        stored.task["history"].append(message)
        if config := params.get("configuration", {}).get("taskPushNotificationConfig"):
            stored.configs[config["id"]] = config

        yield {"task": stored.task}
        yield await self.move(stored, "WORKING")
        if word == "question":
            yield await self.move(stored, "INPUT_REQUIRED", "Which one?")
        elif word == "authorization":
            yield await self.move(stored, "AUTH_REQUIRED", "Sign in first.")
        elif word == "failure":
            yield await self.move(stored, "FAILED", "It went wrong.")
        elif word != "long":
            stored.task["artifacts"] = [{"artifactId": "answer", "parts": [{"text": "Do"}, {"text": "ne."}]}]
            for last, text in enumerate(("Do", "ne.")):
                chunk = {"artifactId": "answer", "parts": [{"text": text}]}
                yield await self._publish(stored, "artifactUpdate", artifact=chunk, append=last > 0, lastChunk=last > 0)
            yield await self.move(stored, "COMPLETED", "That is all.")

    async def GetTask(self, call, params):
        yield _trimmed(self.find(call, params.get("id")).task, params)

    async def ListTasks(self, call, params):
        size, start = params.get("pageSize", 50), int(params.get("pageToken", 0))
        if not 1 <= size <= 100:
            raise Refuse("params", "pageSize runs from 1 to 100.")
        tasks = [
            task
            for task in (stored.task for stored in self.tasks.values() if stored.owner == call.caller)
            if params.get("contextId") in (None, task["contextId"])
            and params.get("status") in (None, task["status"]["state"])
            and params.get("statusTimestampAfter", "") <= task["status"]["timestamp"]
        ]
        tasks.sort(key=lambda task: task["status"]["timestamp"], reverse=True)
        page = [_trimmed(task, params) for task in tasks[start : start + size]]
        for task in [] if params.get("includeArtifacts") else page:
            task.pop("artifacts", None)
        token = str(start + size) if start + size < len(tasks) else ""
        yield {"tasks": page, "nextPageToken": token, "pageSize": size, "totalSize": len(tasks)}

    async def CancelTask(self, call, params):
        stored = self.find(call, params.get("id"))
        if stored.task["status"]["state"] in ENDED:
            raise Refuse("TASK_NOT_CANCELABLE")
        await self.move(stored, "WORKING", "Stopping.")
        await self.move(stored, "CANCELED")
        yield stored.task

    async def SubscribeToTask(self, call, params):
        stored = self.find(call, params.get("id"))
        if stored.task["status"]["state"] in ENDED:
            raise Refuse("UNSUPPORTED_OPERATION")
        stored.watchers.append(queue := asyncio.Queue())
        yield {"task": stored.task}
        while event := await queue.get():
            yield event

    async def CreateTaskPushNotificationConfig(self, call, params):
        self.find(call, params["taskId"]).configs[params["id"]] = params
        yield params

    async def GetTaskPushNotificationConfig(self, call, params):
        if not (config := self.find(call, params["taskId"]).configs.get(params["id"])):
            raise Refuse("TASK_NOT_FOUND")
        yield config

    async def ListTaskPushNotificationConfigs(self, call, params):
        yield {"configs": list(self.find(call, params["taskId"]).configs.values())}

    async def DeleteTaskPushNotificationConfig(self, call, params):
        self.find(call, params["taskId"]).configs.pop(params["id"], None)
        yield {}

    async def GetExtendedAgentCard(self, call, params):
        if not self.capabilities["extendedAgentCard"]:
            raise Refuse("UNSUPPORTED_OPERATION")
        yield self.card()

    def _status(self, state):
        self._clock += timedelta(milliseconds=1)
        return {"state": f"TASK_STATE_{state}", "timestamp": self._clock.isoformat(timespec="milliseconds")[:-6] + "Z"}

    async def move(self, stored, state, words=None):
        stored.task["status"] = status = self._status(state) | ({"message": _saying(words)} if words else {})
        stored.task["history"] += [status["message"]] if words else []
        event = await self._publish(stored, "statusUpdate", status=status)
        for queue in stored.watchers if status["state"] in ENDED else ():
            queue.put_nowait(None)
        return event

    async def _publish(self, stored, kind, **fields):
        event = {kind: {"taskId": stored.task["id"], "contextId": stored.task["contextId"], **fields}}
        for queue in stored.watchers:
            queue.put_nowait(event)
        for config in list(stored.configs.values()):
            authorization = "{scheme} {credentials}".format(**config["authentication"])
            post = Reply(copy.deepcopy(event), headers={"Authorization": authorization})
            self.fault.webhook(post)
            headers = {"Content-Type": "application/a2a+json", **post.headers}
            with suppress(aiohttp.ClientError):
                if post.body:
                    (await self._http.post(config["url"], data=json.dumps(post.body), headers=headers)).release()
        return event

    # The bindings.

    async def _serve(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        if request.path == "/.well-known/jwks.json":
            return web.json_response(public_key_set([self.key]))
        if request.path == "/rpc":
            return await self._jsonrpc(request, headers)
        for pattern, op in ROUTES.items():
            if found := re.fullmatch(pattern.replace(" ", " /rest"), f"{request.method} {request.path}"):
                query = {k: json.loads(v) if k in _TYPED else v for k, v in request.query.items()}
                params = json.loads(await request.read() or "{}") | query | found.groupdict()
                call = Call(self, REST, op, params, headers)
                return await self._answer(request, call, self.run(call), lambda result: result, _rest_error)
        self.fault.card(card := self.card())
        reply = Reply(self.fault.sign(card, self.key), headers={"Cache-Control": "max-age=60", "ETag": '"1"'})
        reply.status = 200 if request.path == "/.well-known/agent-card.json" else 404
        self.fault.card_reply(request.path, reply)
        return _response(reply, "application/json")

    async def _jsonrpc(self, request, headers):
        old = OLD in self.fault.dialects and "a2a-version" not in headers
        call, body = Call(self, OLD if old else RPC, "", {}, headers), {}

        async def results():
            try:
                body.update(json.loads(await request.read()))
            except ValueError:
                raise Refuse("parse") from None
            if "method" not in body:
                raise Refuse("request")
            call.op = OLD_METHODS.get(body["method"], "") if old else body["method"]
            call.params = _from_old(call.op, body.get("params", {})) if old else body.get("params", {})
            if call.op not in ROUTES.values():
                raise Refuse("method")
            async with aclosing(self.run(call)) as found:
                async for result in found:
                    yield _to_old(call.op, result) if old else result

        def envelope(**fields):
            return {"jsonrpc": "2.0", "id": body.get("id"), **fields}

        def refusal(error):
            fields = {"code": error.rpc, "message": error.message} | ({"data": error.details} if error.details else {})
            return Reply(envelope(error=fields), error.http if error.name == "unauthenticated" else 200)

        return await self._answer(request, call, results(), lambda result: envelope(result=result), refusal)

    async def _answer(self, request, call, results, wrap, refusal):
        media_type = "application/a2a+json" if call.dialect == REST else "application/json"
        stream = None
        try:
            async with aclosing(results):
                async for result in results:
                    reply = Reply(wrap(result), headers=dict(_HSTS))
                    self.fault.reply(call, reply)
                    if call.op not in STREAMING:
                        return _response(reply, media_type)
                    if stream is None:
                        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream", **reply.headers})
                        await stream.prepare(request)
                    with suppress(ConnectionError):
                        await stream.write(b": keep-alive\r\n\r\ndata: " + _bytes(reply.body) + b"\r\n\r\n")
        except Refuse as error:
            reply = refusal(error)
            reply.headers |= _HSTS | ({"WWW-Authenticate": "Bearer"} if reply.status == 401 else {})
            self.fault.reply(call, reply)
            return _response(reply, media_type)
        except ConnectionAbortedError:
            request.transport.abort()
        return web.Response(content_type="text/event-stream") if stream is None else stream

    def _grpc_service(self):
        service = a2a_pb2.DESCRIPTOR.services_by_name["A2AService"]

        def handler(method):
            async def handle(raw, context):
                params = json_format.MessageToDict(message_factory.GetMessageClass(method.input_type).FromString(raw))
                call = Call(self, GRPC, method.name, params, dict(context.invocation_metadata()))
                try:
                    async for result in self.run(call):
                        output = message_factory.GetMessageClass(method.output_type)()
                        yield json_format.ParseDict(result, output).SerializeToString()
                except Refuse as error:
                    code = grpc.StatusCode[error.grpc].value[0]
                    details = [json_format.ParseDict(detail, any_pb2.Any()) for detail in error.details]
                    status = status_pb2.Status(code=code, message=error.message, details=details)
                    await context.abort_with_status(rpc_status.to_status(status))

            return grpc.unary_stream_rpc_method_handler(handle)

        assert error_details_pb2.ErrorInfo  # Imported so that protobuf can pack it by name.
        return grpc.method_handlers_generic_handler(service.full_name, {m.name: handler(m) for m in service.methods})


_TYPED = ("pageSize", "historyLength", "includeArtifacts")
_HSTS = {"Strict-Transport-Security": "max-age=3600"}


def _saying(words):
    return {"messageId": str(uuid.uuid4()), "role": "ROLE_AGENT", "parts": [{"text": words}]}


def _trimmed(task, params):
    task = dict(task)
    if (length := params.get("historyLength")) == 0:
        del task["history"]
    elif length:
        task["history"] = task["history"][-length:]
    return task


def _bytes(body):
    return body if isinstance(body, bytes) else json.dumps(body).encode()


def _response(reply, media_type):
    headers = {"Content-Type": media_type, **reply.headers}
    return web.Response(body=_bytes(reply.body), status=reply.status, headers=headers)


def _rest_error(error):
    return Reply({"error": {"code": error.http, "message": error.message, "details": error.details}}, error.http)


def _unkind(value):
    return {name: item for name, item in value.items() if name != "kind"}


def _from_old(op, params):
    def config(old):
        return old | {"authentication": old["authentication"] | {"scheme": old["authentication"]["schemes"][0]}}

    if op.startswith("Create"):
        return {"taskId": params["taskId"], **config(params["pushNotificationConfig"])}
    if "PushNotification" in op:
        return {"taskId": params["id"], "id": params.get("pushNotificationConfigId")}
    if "message" not in params:
        return params
    parts = [_unkind(part) for part in params["message"]["parts"]]
    webhook = params["configuration"].get("pushNotificationConfig")
    return {
        "message": _unkind(params["message"]) | {"role": "ROLE_USER", "parts": parts},
        "configuration": {"taskPushNotificationConfig": webhook and config(webhook)},
    }


def _to_old(op, result):
    if op == "GetExtendedAgentCard":
        return result
    if op.startswith("List"):
        return [_to_old("GetTaskPushNotificationConfig", config) for config in result["configs"]]
    if "PushNotification" in op:
        return {"taskId": result["taskId"], "pushNotificationConfig": result} if result else None
    [(name, body)] = [("task", result)] if op in ("GetTask", "CancelTask") else result.items()
    final = {"final": body["status"]["state"] != "TASK_STATE_WORKING"} if name == "statusUpdate" else {}
    return _old_spelling(body) | {"kind": name.replace("Update", "-update")} | final


def _old_spelling(value):
    if isinstance(value, list):
        return [_old_spelling(item) for item in value]
    if isinstance(value, dict):
        kind = {"kind": "message"} if "messageId" in value else {"kind": "text"} if "text" in value else {}
        return {name: _old_spelling(item) for name, item in value.items()} | kind
    if isinstance(value, str) and value.startswith(("TASK_STATE_", "ROLE_")):
        return value.removeprefix("TASK_STATE_").removeprefix("ROLE_").lower().replace("_", "-")
    return value
