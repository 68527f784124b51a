"""Agents with one fault each: (the check that has to catch it, what is wrong, the fault)."""

import asyncio
import json

from joserfc import jws

from agent_cards.canonical import sdk_form, spec_form
from agent_cards.signatures import sign_card
from tests.conformance.reference import ALICE, ENDED, EXTENSION, GRPC, OLD, REST, RPC, Fault, Refuse

SEND, STREAM, GET, LIST, CANCEL = "SendMessage", "SendStreamingMessage", "GetTask", "ListTasks", "CancelTask"
SUBSCRIBE, CARD = "SubscribeToTask", "GetExtendedAgentCard"
PUSH_CREATE, PUSH_GET = "CreateTaskPushNotificationConfig", "GetTaskPushNotificationConfig"
PUSH_LIST, PUSH_DELETE = "ListTaskPushNotificationConfigs", "DeleteTaskPushNotificationConfig"


def objects(value, key):
    """Every object, at any depth, that has the key."""
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    found = [each for child in children for each in objects(child, key)]
    return [value, *found] if isinstance(value, dict) and key in value else found


def editing(key, change, *ops, **more):
    """Changes each object that has the key, in the results of these operations or of all."""

    def result(call, value):
        for each in objects(value, key) if call.op in ops or not ops else ():
            change(each)

    return Fault(result=result, **more)


def on(op, change, **more):
    return Fault(request=lambda call: call.op == op and change(call), **more)


def ignoring(op, parameter):
    return on(op, lambda call: call.params.pop(parameter, None))


def refuse(name):
    raise Refuse(name)


def instead(op, old, new, **more):
    """Where the operation should fail with `old`, it fails with `new` or, if that is a function, returns its value."""

    async def around(call, results):
        try:
            async for result in results:
                yield result
        except Refuse as error:
            if error.name != old or op not in (None, call.op):
                raise
            if isinstance(new, str):
                raise Refuse(new) from None
            yield new(call)

    return Fault(around=around, **more)


def stream(rearrange, word=None, op=STREAM, **more):
    """Rearranges the events of a streamed message: the ordinary one, or the one with this text."""

    async def around(call, results):
        text = call.op == op and "".join(part.get("text", "") for part in call.params["message"].get("parts", ()))
        if text and (text == word if word else text.startswith("This is")):
            for event in rearrange([json.loads(json.dumps(event)) async for event in results]):
                yield event
        else:
            async for result in results:
                yield result

    return Fault(around=around, **more)


def replying(change, **more):
    return Fault(reply=lambda call, reply: change(reply), **more)


def bare_error(status, when, **more):
    """Where `when(call)` holds, the reply is a web framework's: an HTTP status and no error of the binding's."""

    def reply(call, reply):
        if when(call):
            reply.status, reply.body, reply.headers = status, b"Something broke", {"Content-Type": "text/plain"}

    return Fault(reply=reply, **more)


def rpc_code(old, new):
    return replying(lambda r: r.body.get("error", {}).get("code") == old and r.body["error"].update(code=new))


def stored(call):
    params = call.params.get("message", call.params)
    return call.agent.tasks.get(params.get("taskId") or params.get("id"))


def some_task(call):
    task_id = call.params.get("id") or "made-up"
    return {"id": task_id, "contextId": "c", "status": {"state": "TASK_STATE_COMPLETED"}}


def as_alice(call):
    if "authorization" in call.headers and "secret" in call.headers["authorization"]:
        call.headers["authorization"] = f"Bearer {ALICE}"


def open_door(call):
    call.headers.setdefault("authorization", f"Bearer {ALICE}")


def signing(header, form=spec_form):
    def sign(card, key):
        fields = {"alg": "ES256", "typ": "JOSE", "kid": key.kid} | header
        token = jws.serialize_compact({k: v for k, v in fields.items() if v}, form(card).payload, key)
        protected, _, signature = token.split(".")
        return card | {"signatures": [{"protected": protected, "signature": signature}]}

    return sign


def as_v03_card(card):
    [interface] = card.pop("supportedInterfaces")
    del card["securityRequirements"], card["capabilities"]["extendedAgentCard"]
    card.update(url=interface["url"], protocolVersion="0.3.0", security=[{"key": []}])
    card.update(securitySchemes={"key": {"type": "http", "scheme": "bearer"}})


def moved_card(path, reply):
    reply.status = 200 if path == "/.well-known/agent.json" else 404


def extra_interface(**fields):
    return Fault(card=lambda card: card["supportedInterfaces"].append(card["supportedInterfaces"][0] | fields))


def hang_up(call):
    raise ConnectionAbortedError


async def never_closing(call, results):
    async for result in results:
        yield result
    if call.op == STREAM and "contextId" in call.params["message"]:
        await asyncio.Event().wait()


async def always_blocking(call, results):
    async for result in results:
        if call.op == SEND and call.params["message"]["parts"][0]["text"] == "long":
            await asyncio.sleep(0.6)  # The work, which outlasts the grace that this agent is given.
            await call.agent.move(call.agent.tasks[result["task"]["id"]], "COMPLETED")
        yield result


def subscription(keep):
    """Drops the events of a subscription for which `keep(subscriber's number, event's number)` is false."""

    async def around(call, results):
        number, watcher = 0, len(stored(call).watchers) if call.op == SUBSCRIBE and stored(call) else None
        async for result in results:
            if watcher is None or keep(watcher, number):
                yield result
            number += 1

    return Fault(around=around)


async def third_subscriber_cancels(call, results):
    async for result in results:
        if call.op == SUBSCRIBE and len(stored(call).watchers) == 3:
            # Done just before it leaves, so that the suite's next request cannot come first.
            result = json.loads(json.dumps(result))
            await call.agent.move(stored(call), "CANCELED")
        yield result


async def update_first(call, results):
    async for result in results:
        task = result.get("task") if call.op == SUBSCRIBE else None
        ids = task and {"taskId": task["id"], "contextId": task["contextId"]}
        yield {"statusUpdate": ids | {"status": task["status"]}} if task else result


async def keeps_deleted_webhooks(call, results):
    if call.op == PUSH_CREATE and stored(call):
        stored(call).configs[f"copy of {call.params['id']}"] = call.params
    async for result in results:
        yield result


def revive(call):
    if (found := stored(call)) and found.task["status"]["state"] in ENDED:
        found.task["status"]["state"] = "TASK_STATE_WORKING"


def revive_after_refusing(call, error):
    if call.op == CANCEL and error.name == "TASK_NOT_CANCELABLE":
        revive(call)


def oldest_first(call, task):
    if call.op == GET and call.params.get("historyLength"):
        task["history"] = stored(call).task["history"][: call.params["historyLength"]]


def second_delete_restores(call):
    if (found := stored(call)) and call.params["id"] not in found.configs:
        created = next(each for each in call.agent.calls if each.op == PUSH_CREATE and stored(each))
        found.configs[call.params["id"]] = created.params
        call.params = call.params | {"id": "nothing"}


def own_store(call):
    """Tasks are visible only through the binding that started them."""
    task = stored(call) and stored(call).task
    sends = (each for each in call.agent.calls if task and each.params.get("message") is task["history"][0])
    if task and next(sends).dialect != call.dialect:
        raise Refuse("TASK_NOT_FOUND")


def two_faced(**declared):
    return {"card": lambda card: card["capabilities"].update(declared)}


def forget_task_id(call):
    if (found := stored(call)) and "contextId" not in call.params["message"]:
        waiting = found.task["status"]["state"] == "TASK_STATE_INPUT_REQUIRED"
        call.params["message"] = {k: v for k, v in call.params["message"].items() if k != "taskId" or not waiting}


def new_context_on_answer(call, result):
    if call.op == SEND and "taskId" in call.params["message"]:
        result["task"]["contextId"] = "another"


def forbidden_if_it_exists(call):
    if (found := stored(call)) and found.owner not in call.headers.get("authorization", ""):
        raise Refuse("forbidden")


def rename(each, old, new):
    each[new] = each.pop(old)


A_MESSAGE = {"message": {"messageId": "m", "contextId": "c", "role": "ROLE_AGENT", "parts": [{"text": "Hi."}]}}
ON_REST, ON_GRPC, ON_OLD = {"dialects": (REST,)}, {"dialects": (GRPC,)}, {"dialects": (OLD,)}

# fmt: off
FAULTS = [
    ("card.valid", "no version", Fault(card=lambda card: card.pop("version"))),
    ("card.valid", "skills as an object", Fault(card=lambda card: card.update(skills=card["skills"][0]))),
    ("card.valid", "a web page", Fault(card_reply=lambda _, reply: setattr(reply, "body", b"<html>"))),
    ("card.media-types", "a bare word", Fault(card=lambda card: card.update(defaultOutputModes=["text"]))),
    ("card.location", "only at agent.json", Fault(card_reply=moved_card)),
    ("card.preferred-transport", "left out", Fault(card=as_v03_card, **ON_OLD)),
    ("card.version-numbers", "1.0.1",
     Fault(card=lambda card: card["supportedInterfaces"][0].update(protocolVersion="1.0.1"))),
    ("card.binding-names", "a bare word", extra_interface(protocolBinding="WEBSOCKET")),
    ("card.cache-control", "left out", Fault(card_reply=lambda _, reply: reply.headers.pop("Cache-Control"))),
    ("card.etag", "left out", Fault(card_reply=lambda _, reply: reply.headers.pop("ETag"))),
    ("signature.header", "no kid", Fault(sign=signing({"kid": None}))),
    ("signature.type", "JWT", Fault(sign=signing({"typ": "JWT"}))),
    ("signature.verifies", "edited after signing",
     Fault(sign=lambda card, key: sign_card(card, key) | {"name": "Edited"})),
    ("signature.canonical", "empty values pruned",
     Fault(card=lambda card: card["capabilities"].update(extensions=[{"uri": EXTENSION, "required": True,
           "params": {"note": ""}}]), sign=signing({}, sdk_form))),

    ("interface.reachable", "a binding that is not served", extra_interface(protocolBinding="HTTP+JSON")),
    ("interface.answers", "drops the connection", on(PUSH_LIST, hang_up)),
    ("interface.operations", "no ListTasks", on(LIST, lambda call: refuse("method"))),
    ("interface.operations", "no ListTasks over gRPC", on(LIST, lambda call: refuse("method"), **ON_GRPC)),
    ("http.media-type", "text/plain",
     Fault(reply=lambda call, reply: call.op == GET and reply.headers.update({"Content-Type": "text/plain"}))),
    ("http.a2a-media-type", "plain JSON",
     Fault(reply=lambda call, reply: call.op == GET and reply.headers.update({"Content-Type": "application/json"}),
           **ON_REST)),
    ("data.readable", "NaN", editing("totalSize", lambda page: page.update(score=float("nan")))),
    ("data.readable", "Latin-1",
     Fault(reply=lambda call, reply: call.op == PUSH_DELETE and setattr(reply, "body", b'{"a": "\xe9"}'), **ON_REST)),
    ("jsonrpc.envelope", "no version", replying(lambda reply: reply.body.pop("jsonrpc"))),
    ("jsonrpc.envelope", "a null error", replying(lambda reply: reply.body.setdefault("error", None))),
    ("jsonrpc.id", "always a string", replying(lambda reply: reply.body.update(id=str(reply.body["id"])))),
    ("jsonrpc.id", "missing from events",
     Fault(reply=lambda call, reply: call.op == STREAM and reply.body.pop("id"))),
    ("jsonrpc.parse-error", "an internal error", rpc_code(-32700, -32603)),
    ("jsonrpc.invalid-request", "taken for an unknown method", rpc_code(-32600, -32601)),
    ("jsonrpc.unknown-method", "an invalid request", rpc_code(-32601, -32600)),
    ("jsonrpc.invalid-params", "an internal error", instead(GET, "params", "internal")),
    ("data.required", "no messageId", editing("message", lambda each: each["message"].pop("messageId"), STREAM)),
    ("data.required", "an artifact with no parts", editing("artifactId", lambda each: each.update(parts=[]))),
    ("data.required", "no contextId over gRPC", editing("append", lambda each: each.pop("contextId"), **ON_GRPC)),
    ("data.required", "no kind in 0.3",
     Fault(reply=lambda call, reply: call.op == GET and reply.body.get("result", {}).pop("kind", 0), **ON_OLD)),
    ("data.types", "a number as text", editing("totalSize", lambda page: page.update(totalSize="many"))),
    ("data.types", "null in 0.3", editing("artifactId", lambda each: each.update(name=None), **ON_OLD)),
    ("data.camel-case", "snake_case", editing("artifactId", lambda each: rename(each, "artifactId", "artifact_id"))),
    ("data.enums", "0.3's states", editing("state", lambda each: each.update(state=each["state"][11:].lower()))),
    ("data.enums", "0.3's roles", editing("role", lambda each: each.update(role=each["role"][5:].lower()))),
    ("data.one-of", "text and a URL", editing("text", lambda part: part.update(url="urn:x"))),
    ("data.one-of", "an unwrapped task",
     Fault(result=lambda call, r: call.op == SEND and "task" in r and r.update(r.pop("task"), kind="task"))),
    ("data.timestamps", "an offset",
     editing("timestamp", lambda each: each.update(timestamp=each["timestamp"].replace("Z", "+00:00")))),
    ("data.timestamps", "seconds since 1970", editing("timestamp", lambda each: each.update(timestamp=1.7e9))),
    ("data.unknown-fields", "refused", on(CANCEL, lambda call: set(call.params) != {"id"} and refuse("params"))),

    ("error.form", "no message", Fault(error=lambda call, e: e.name.isupper() and setattr(e, "message", ""))),
    ("error.form", "a gRPC code in the body",
     replying(lambda reply: reply.status == 404 and reply.body["error"].update(code=5), **ON_REST)),
    ("error.details", "untyped", Fault(error=lambda call, error: error.details.append({"hint": "none"}))),
    ("error.info", "left out", Fault(error=lambda call, error: error.details.clear(), **ON_REST)),
    ("error.info", "another domain over gRPC",
     Fault(error=lambda call, error: [each.update(domain="example.com") for each in error.details], **ON_GRPC)),
    ("error.jsonrpc-info", "left out", Fault(error=lambda call, error: error.details.clear())),
    ("error.codes", "409 for not cancelable",
     Fault(error=lambda call, e: e.name == "TASK_NOT_CANCELABLE" and setattr(e, "http", 409), **ON_REST)),
    ("error.codes", "UNIMPLEMENTED for unsupported",
     Fault(error=lambda call, e: e.name == "UNSUPPORTED_OPERATION" and setattr(e, "grpc", "UNIMPLEMENTED"), **ON_GRPC)),
    ("error.names-parameter", "a vague message", Fault(error=lambda call, error: setattr(error, "message", "No."))),
    ("version.unsupported", "any will do",
     Fault(request=lambda call: call.headers.get("a2a-version") == "99.0"
           and call.headers.update({"a2a-version": "1.0"}))),
    ("version.patch", "refused",
     Fault(request=lambda call: call.headers.get("a2a-version") != "1.0" and refuse("VERSION_NOT_SUPPORTED"))),
    ("version.default", "taken for 1.0", Fault(request=lambda call: call.headers.setdefault("a2a-version", "1.0"))),

    ("capability.streaming", "declared only", Fault(declares={"streaming": False}, **two_faced(streaming=True))),
    ("capability.no-streaming", "served anyway", Fault(**two_faced(streaming=False))),
    ("capability.push", "declared only",
     Fault(declares={"pushNotifications": False}, **two_faced(pushNotifications=True))),
    ("capability.no-push", "the wrong error",
     instead(None, "PUSH_NOTIFICATION_NOT_SUPPORTED", "UNSUPPORTED_OPERATION", declares={"pushNotifications": False})),
    ("capability.extended-card", "no skills", editing("skills", lambda card: card.pop("skills"), CARD)),
    ("capability.no-extended-card", "the wrong error",
     instead(CARD, "UNSUPPORTED_OPERATION", "EXTENDED_AGENT_CARD_NOT_CONFIGURED",
             declares={"extendedAgentCard": False})),
    ("extension.required", "not enforced", on(SEND, lambda call: call.headers.update({"a2a-extensions": EXTENSION}))),
    ("extension.unknown", "refused",
     Fault(request=lambda call: "," in call.headers.get("a2a-extensions", "") and refuse("params"))),

    ("send.reply", "an internal error",
     Fault(result=lambda call, result: call.op == SEND and refuse("internal"))),
    ("send.blocks", "returns at once", stream(lambda events: [{"task": events[0]["task"] | {"status": {
        "state": "TASK_STATE_WORKING"}}}], op=SEND)),
    ("send.whole-task", "no artifacts", editing("artifacts", lambda task: task.pop("artifacts"), SEND)),
    ("send.immediately", "always blocks", Fault(around=always_blocking)),
    ("send.validation", "takes no parts",
     on(SEND, lambda call: call.params["message"]["parts"] or call.params["message"].update(parts=[{"text": "x"}]))),
    ("send.unknown-task", "creates it", on(SEND, lambda call: stored(call) or call.params["message"].pop("taskId", 0))),
    ("send.finished-task", "the wrong error", instead(SEND, "UNSUPPORTED_OPERATION", "params")),
    ("send.finished-task", "restarts it in 0.3", on(SEND, revive, **ON_OLD)),
    ("send.follow-up", "starts a new task", on(SEND, forget_task_id)),
    ("send.media-type", "takes anything", instead(SEND, "CONTENT_TYPE_NOT_SUPPORTED", lambda call: A_MESSAGE)),
    ("message.role", "speaks as the user",
     stream(lambda events: [{"message": events[0]["message"] | {"role": "ROLE_USER"}}], "direct")),
    ("context.in-reply", "left out",
     stream(lambda events: [{"message": events[0]["message"] | {"contextId": ""}}], "direct")),
    ("context.never-replaced", "replaced",
     on(SEND, lambda call: "taskId" in call.params["message"] or call.params["message"].pop("contextId", 0))),
    ("context.continues", "a new one each time", on(STREAM, lambda call: call.params["message"].pop("contextId", 0))),
    ("context.inferred", "a new one", Fault(result=new_context_on_answer)),
    ("context.mismatch", "not compared",
     on(SEND, lambda call: "taskId" in call.params["message"] and call.params["message"].pop("contextId", 0))),

    ("task.unique-id", "one id for all", Fault(result=lambda call, result: call.op == SEND and result["task"]["status"][
        "state"].endswith("REQUIRED") and result["task"].update(id=next(iter(call.agent.tasks))))),
    ("task.stays-ended", "works again", Fault(error=revive_after_refusing)),
    ("task.explains-authorization", "no message",
     editing("state", lambda status: "AUTH" in status["state"] and status.pop("message"))),
    ("get.task", "forgets tasks", on(GET, lambda call: stored(call) and refuse("TASK_NOT_FOUND"))),
    ("get.unknown-task", "an internal error", instead(GET, "TASK_NOT_FOUND", "internal")),
    ("get.unknown-task", "makes one up", instead(GET, "TASK_NOT_FOUND", some_task, **ON_OLD)),
    ("history.limit", "ignored", ignoring(GET, "historyLength")),
    ("history.limit", "zero taken for unset",
     on(LIST, lambda call: call.params.get("historyLength") or call.params.pop("historyLength", 0))),
    ("history.recent", "keeps the oldest", Fault(result=oldest_first)),
    ("history.omitted", "an empty list", editing("contextId", lambda task: task.setdefault("history", []), GET)),
    ("artifact.unique-id", "a chunk each",
     editing("artifacts", lambda task: task["artifacts"].extend(task["artifacts"]))),
    ("artifact.for-results", "in the status message", Fault(result=lambda call, result: [
        task.pop("artifacts") for task in objects(result, "artifacts")], declares={"streaming": False})),
    ("cancel.running", "an internal error",
     Fault(result=lambda call, task: call.op == CANCEL and refuse("internal"))),
    ("cancel.repeated", "an internal error", on(CANCEL, lambda call: stored(call) and stored(call).task["status"][
        "state"] == "TASK_STATE_CANCELED" and refuse("internal"))),
    ("cancel.finished-task", "succeeds", instead(CANCEL, "TASK_NOT_CANCELABLE", lambda call: stored(call).task)),
    ("cancel.unknown-task", "not cancelable", on(CANCEL, lambda call: "authorization" in call.headers and not stored(
        call) and refuse("TASK_NOT_CANCELABLE"))),

    ("stream.media-type", "JSON", Fault(
        reply=lambda call, reply: call.op == STREAM and reply.headers.update({"Content-Type": "application/json"}))),
    ("stream.task-first", "an update first", stream(lambda events: events[1:])),
    ("stream.task-first", "an update first over gRPC", stream(lambda events: events[1:], **ON_GRPC)),
    ("stream.only-updates", "a bare message", stream(lambda events: [events[0], {"message": A_MESSAGE["message"] | {
        "contextId": events[0]["task"]["contextId"]}}, *events[1:]])),
    ("stream.single-message", "two messages", stream(lambda events: events * 2, "direct")),
    ("stream.one-task", "another id", editing("append", lambda update: update.update(taskId="another"))),
    ("stream.closes", "an artifact after the end", stream(lambda e: [*e[:3], e[4], e[3]])),
    ("stream.order", "an older status later", stream(lambda e: [*e[:2], {"statusUpdate": e[1]["statusUpdate"] | {
        "status": e[0]["task"]["status"]}}, *e[2:]])),
    ("stream.to-the-end", "no last status", stream(lambda events: events[:-1])),
    ("stream.to-the-end", "silent on failure", stream(lambda events: events[:-1], "failure")),
    ("stream.closes", "left open", Fault(around=never_closing)),
    ("stream.final-flag", "always set",
     replying(lambda reply: [each.update(final=True) for each in objects(reply.body, "final")], **ON_OLD)),
    ("artifact.chunks", "appends to nothing", editing("append", lambda update: update.update(append=True))),
    ("artifact.chunks", "every chunk the last", editing("append", lambda update: update.update(lastChunk=True))),
    ("artifact.kept", "not stored", editing("append", lambda update: update["artifact"].update(artifactId="other"))),
    ("subscribe.task-first", "an update first", Fault(around=update_first)),
    ("subscribe.follows", "not told of the cancel", subscription(lambda watcher, event: event < 2)),
    ("subscribe.broadcast", "one queue for all", subscription(lambda watcher, event: watcher != 1 or event != 2)),
    ("subscribe.independent", "leaving cancels", Fault(around=third_subscriber_cancels)),
    ("subscribe.finished-task", "a snapshot",
     instead(SUBSCRIBE, "UNSUPPORTED_OPERATION", lambda call: {"task": stored(call).task})),
    ("subscribe.unknown-task", "the wrong error",
     on(SUBSCRIBE, lambda call: stored(call) or refuse("UNSUPPORTED_OPERATION"))),

    ("list.fields", "no empty token",
     editing("nextPageToken", lambda page: page["nextPageToken"] or page.pop("nextPageToken"))),
    ("list.own-tasks", "always empty", editing("tasks", lambda page: page.update(tasks=[], nextPageToken=""))),
    ("list.filters", "status ignored", ignoring(LIST, "status")),
    ("list.filters", "time ignored", ignoring(LIST, "statusTimestampAfter")),
    ("list.order", "oldest first", editing("tasks", lambda page: page["tasks"].reverse())),
    ("list.paging", "token ignored", ignoring(LIST, "pageToken")),
    ("list.paging", "size ignored",
     on(LIST, lambda call: call.params.get("pageSize") == 1 and call.params.pop("pageSize"))),
    ("list.artifacts", "an empty list", editing("contextId", lambda task: task.setdefault("artifacts", []), LIST)),
    ("list.artifacts-included", "never", ignoring(LIST, "includeArtifacts")),
    ("list.validation", "clamped",
     on(LIST, lambda call: call.params.get("pageSize") == -1 and call.params.pop("pageSize"))),

    ("push.create", "no id", editing("url", lambda config: config.pop("id"), PUSH_CREATE)),
    ("push.get", "another URL", editing("url", lambda config: config.update(url="urn:other"), PUSH_GET)),
    ("push.list", "always empty", editing("configs", lambda page: page.update(configs=[]))),
    ("push.delete", "does nothing", on(PUSH_DELETE, lambda call: call.params.update(id="nothing"))),
    ("push.delete-twice", "brings it back", on(PUSH_DELETE, second_delete_restores)),
    ("push.unknown-task", "an empty list", instead(PUSH_LIST, "TASK_NOT_FOUND", lambda call: {})),
    ("push.delivery", "never sent", Fault(webhook=lambda post: post.body.clear())),
    ("push.delivery", "inline configs ignored", ignoring(STREAM, "configuration")),
    ("push.payload", "unwrapped", Fault(webhook=lambda post: setattr(post, "body", next(iter(post.body.values()))))),
    ("push.authentication", "left out", Fault(webhook=lambda post: post.headers.clear())),
    ("push.stops", "still called", Fault(around=keeps_deleted_webhooks)),

    ("tls.required", "plain HTTP", Fault(origin="http://agent.test")),
    ("tls.hsts", "left out", replying(lambda reply: reply.headers.pop("Strict-Transport-Security"),
                                      origin="https://agent.test")),
    ("auth.required", "not for listing", on(LIST, open_door)),
    ("auth.required", "not for messages", on(SEND, open_door, **ON_OLD)),
    ("auth.verified", "any token will do", Fault(request=lambda call: "secret" in call.headers.get(
        "authorization", "secret") or call.headers.update(authorization=f"Bearer {ALICE}"))),
    ("auth.status", "403", Fault(error=lambda call, e: e.http == 401 and setattr(e, "http", 403), **ON_REST)),
    ("auth.challenge", "left out", replying(lambda reply: reply.headers.pop("WWW-Authenticate", None))),
    ("auth.extended-card", "open to all", on(CARD, open_door)),
    ("isolation.tasks", "anyone may get", on(GET, as_alice)),
    ("isolation.tasks", "anyone may cancel", on(CANCEL, as_alice)),
    ("isolation.listing", "one list for all", on(LIST, as_alice)),
    ("isolation.webhooks", "anyone may read", on(PUSH_GET, as_alice)),
    ("isolation.existence", "forbidden", on(GET, forbidden_if_it_exists)),

    ("bindings.same-tasks", "a store each", on(GET, own_store, dialects=(RPC, REST))),
    ("bindings.same-errors", "no extended card over HTTP+JSON", on(CARD, lambda call: call.dialect == REST and refuse(
        "EXTENDED_AGENT_CARD_NOT_CONFIGURED"), dialects=(RPC, REST))),
    ("bindings.same-authentication", "none over gRPC",
     Fault(request=lambda call: call.dialect == GRPC and open_door(call), dialects=(RPC, GRPC))),
]
# fmt: on
