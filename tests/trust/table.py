"""Who gets what, on every route and from every tool. `stage.py` has the callers, and fills each `<name>`.

`ok` is a success, which holds the row's `shows` if it has one. `hid` is a success without it. A number is that
refusal, or its like in another binding: for the console, 401 is the way to the sign-in page.
"""

import re
from dataclasses import dataclass, field

from a2a_wire.dialects import DIALECTS
from a2a_wire.operations import REQUESTS, Operation
from agent_cards.model import GRPC, JSONRPC
from tests.trust.stage import INTERNAL, MCP_HEADERS, PRIVATE, SIGNING_KEY, mcp_request

COLUMNS = "none bad owner other confined publisher rival approver admin"
# fmt: off
#                     none bad owner other confined publisher rival approver admin
ANYONE             = "ok   ok  ok    ok    ok       ok        ok    ok       ok"
OPEN               = "ok   401 ok    ok    ok       ok        ok    ok       ok"
SHOWN_TO_NOBODY    = "hid  401 hid   hid   hid      hid       hid   hid      hid"
SIGNED_IN          = "401  401 ok    ok    ok       ok        ok    ok       ok"
AGENTS_USERS       = "401  401 ok    ok    404      ok        ok    ok       ok"
LISTED_TO_USERS    = "401  401 ok    ok    hid      ok        ok    ok       ok"
PUBLISHERS         = "401  401 403   403   403      ok        ok    403      ok"
ITS_PUBLISHER      = "401  401 403   403   403      ok        403   403      ok"
AGENTS_PUBLISHER   = "401  401 403   403   403      ok        404   403      ok"
OWNER              = "401  401 ok    404   404      404       404   404      404"
OWNER_ON_ANY_KEY   = "401  401 ok    404   ok       404       404   404      404"
UPLOADER_OR_ADMIN  = "401  401 ok    404   ok       404       404   404      ok"
OWNERS_LIST        = "401  401 ok    hid   404      hid       hid   hid      hid"
LISTED_TO_OWNER    = "401  401 ok    hid   hid      hid       hid   hid      hid"
OWNER_OR_ADMIN     = "401  401 ok    404   404      404       404   404      ok"
LISTED_TO_BOTH     = "401  401 ok    hid   hid      hid       hid   hid      ok"
AND_APPROVER       = "401  401 ok    404   404      404       404   ok       ok"
LISTED_TO_APPROVER = "401  401 ok    hid   hid      hid       hid   ok       ok"
APPROVERS          = "401  401 403   403   403      403       403   ok       ok"
ADMINS             = "401  401 403   403   403      403       403   403      ok"
MEMBERS            = "401  401 404   404   404      404       404   404      ok"
LISTED_TO_ADMINS   = "401  401 hid   hid   hid      hid       hid   hid      ok"
SIGNED_OUT         = "401  401 401   401   401      401       401   401      401"
# fmt: on


@dataclass(frozen=True)
class Row:
    covers: str
    """A route, an operation in a dialect, or a tool."""
    expected: str
    request: dict = field(default_factory=dict)
    """`method` and `url`, then any of `params`, `json`, `data` and `headers`. For gRPC, `rpc` and `json`."""
    shows: str = ""
    changes: bool = False
    """Whether a success uses up the things that it names."""


def route(covers, expected, *, shows="", at=None, **request):
    method, pattern = covers.split()
    url = pattern.format_map({"name": "desk", "task_id": "<asking>"} | (at or {}))
    return Row(covers, expected, {"method": method, "url": url, **request}, shows, changes=method != "GET")


def mcp(method, expected, *, shows="", tasks=False, **params):
    request = {"method": "POST", "url": "/mcp", **mcp_request(method, params, tasks=tasks)}
    return Row(f"MCP {params.get('name', method)}", expected, request, shows, changes="cancel" in str(request))


def tool(name, expected, *, shows="", **arguments):
    return mcp("tools/call", expected, shows=shows, name=name, arguments=arguments)


def a2a(operation, expected, *, shows="", **fields):
    """A row for each dialect that has the operation."""
    for dialect in DIALECTS:
        if name := dialect.names.get(operation):
            params = dialect.encoding.write_request(operation, REQUESTS[operation].model_validate(fields))
            headers = {"a2a-version": dialect.version}
            if dialect.binding == GRPC:
                request = {"rpc": (dialect, operation), "json": params}
                headers["waybill-agent"] = "desk"
            elif dialect.binding == JSONRPC:
                envelope = {"jsonrpc": "2.0", "id": 1, "method": name, "params": params}
                request = {"method": "POST", "url": "/agents/desk", "json": envelope}
            else:
                verb, *_, path = name.split()
                request = {"method": verb, "url": f"/agents/desk{path.format_map(fields)}"}
                request |= {"json": params} if verb == "POST" else {}
            changes = bool(re.match("cancel|delete", operation)) or "<asking>" in str(fields.get("message"))
            covers = f"A2A {dialect.version} {dialect.binding} {operation}"
            yield Row(covers, expected, request | {"headers": headers}, shows, changes)


def saying(**fields):
    return {"messageId": "<new>", "role": "ROLE_USER", "parts": [{"text": "hello"}], **fields}


SPARE, HELD, DONE = {"name": "<spare>"}, {"task_id": "<held>"}, {"task_id": "<done>"}
SESSION = MCP_HEADERS | {"mcp-session-id": "<session>", "mcp-protocol-version": "2025-11-25"}
TASK, PAGE = "/api/v1/tasks/{task_id}", "/console/tasks/{task_id}"
LINK, LINKED = "/files/{task_id}/{key}/{signature}", {"task_id": "<linked>", "key": "<upload>"}
REDEEM, REDEMPTION = "POST /api/v1/invitations/redeem", {"url": "<url>", "signingKey": SIGNING_KEY}

A2A = [
    *a2a(Operation.SEND, AGENTS_USERS, message=saying()),
    *a2a(Operation.SEND, OWNER, message=saying(taskId="<asking>")),
    *a2a(Operation.STREAM, AGENTS_USERS, message=saying()),
    *a2a(Operation.STREAM, OWNER, message=saying(taskId="<asking>")),
    *a2a(Operation.GET_TASK, OWNER, id="<done>", shows=PRIVATE),
    *a2a(Operation.LIST_TASKS, OWNERS_LIST, shows="<asking>"),
    *a2a(Operation.CANCEL_TASK, OWNER, id="<asking>"),
    *a2a(Operation.SUBSCRIBE, OWNER, id="<asking>", shows=PRIVATE),
    *a2a(Operation.CREATE_PUSH_CONFIG, OWNER, taskId="<asking>", id="new", url="<url>/hook"),
    *a2a(Operation.GET_PUSH_CONFIG, OWNER, taskId="<hooked>", id="hook", shows="/hook"),
    *a2a(Operation.LIST_PUSH_CONFIGS, OWNER, taskId="<hooked>", shows="/hook"),
    *a2a(Operation.DELETE_PUSH_CONFIG, OWNER, taskId="<hooked>", id="hook"),
    *a2a(Operation.EXTENDED_CARD, AGENTS_USERS, shows=INTERNAL),
]

MCP = [
    route("GET /mcp", OWNER_ON_ANY_KEY, headers=SESSION),
    route("DELETE /mcp", OWNER_ON_ANY_KEY, headers=SESSION),
    route("POST /mcp", OWNER_ON_ANY_KEY, headers=SESSION, json={"jsonrpc": "2.0", "id": 1, "method": "ping"}),
    mcp("tools/list", LISTED_TO_USERS, shows=INTERNAL),
    tool("ask_desk", AGENTS_USERS, message="hello"),
    tool("ask_desk", OWNER, message="hello", task_id="<asking>"),
    tool("ask_shop", OWNER, message="hello", files=[{"url": "waybill://tasks/<done>/text"}]),
    tool("delegate", AGENTS_USERS, agent="desk", message="hello"),
    tool("delegate", OWNER, agent="desk", message="hello", task_id="<asking>"),
    tool("find_agents", LISTED_TO_USERS, query="script", shows=INTERNAL),
    tool("get_task", OWNER, task_id="<done>", shows=PRIVATE),
    tool("wait_tasks", OWNER, task_ids=["<done>"], shows=PRIVATE),
    tool("list_tasks", LISTED_TO_OWNER, shows="<asking>"),
    tool("cancel_task", OWNER, task_id="<asking>"),
    mcp("resources/read", OWNER, uri="waybill://tasks/<done>/text", shows=PRIVATE),
    mcp("tasks/get", OWNER, tasks=True, taskId="<handle>"),
    mcp("tasks/update", OWNER, tasks=True, taskId="<handle>", inputResponses={}),
    mcp("tasks/cancel", OWNER, tasks=True, taskId="<handle>"),
]

HELLO = {"model": "desk", "messages": [{"role": "user", "content": "hello"}]}
CHAT = [
    route("GET /v1/models", LISTED_TO_USERS, shows=INTERNAL),
    route("GET /v1/models/{name}", AGENTS_USERS, shows=INTERNAL),
    route("POST /v1/chat/completions", AGENTS_USERS, json=HELLO),
]

DISCOVERY = [
    *(route(f"GET {path}", ANYONE) for path in ("/", "/healthz", "/readyz")),
    route("GET /agents/.well-known/{file}", ANYONE.replace("ok", "404"), at={"file": "agent-card.json"}),
    route("GET /.well-known/jwks.json", OPEN),
    *(
        route(f"OPTIONS {base}/.well-known/{card}", OPEN)
        for base in ("", "/agents/{name}")
        for card in ("agent-card.json", "agent.json")
    ),
    route("GET /agents/{name}/.well-known/agent-card.json", AGENTS_USERS, at={"name": "shared"}, shows=INTERNAL),
    route("GET /.well-known/oauth-protected-resource", OPEN),
    route("GET /.well-known/oauth-protected-resource/mcp", OPEN),
    *(
        row
        for card in ("/.well-known/agent-card.json", "/.well-known/agent.json")
        for row in (
            route(f"GET {card}", AGENTS_USERS, shows=INTERNAL),
            route(f"GET /agents/{{name}}{card}", AGENTS_USERS, shows=INTERNAL),
            route(f"GET /agents/{{name}}{card}", OPEN, at={"name": "shop"}, shows="Open to all"),
        )
    ),
    *(
        route(covers, expected, shows=shows, **request)
        for expected, shows in ((OPEN, "Open to all"), (SHOWN_TO_NOBODY, INTERNAL))
        for covers, request in (
            ("GET /.well-known/ard.json", {}),
            ("GET /.well-known/ai-catalog.json", {}),
            ("GET /ard/agents", {}),
            ("POST /ard/search", {"json": {"query": {"text": "job"}}}),
            ("POST /ard/explore", {"json": {"resultType": {"facets": [{"field": "description"}]}}}),
        )
    ),
]

API = [
    route("GET /metrics", LISTED_TO_USERS, shows='agent="desk"'),
    route("GET /api/v1/openapi.json", OPEN),
    route("GET /api/v1/me", SIGNED_IN),
    route("GET /api/v1/keys", ADMINS),
    route("POST /api/v1/keys", ADMINS, json={"caller": "<new>"}),
    route("POST /api/v1/keys", ADMINS, json={"caller": "<new>", "actsFor": "desk"}),
    route("DELETE /api/v1/keys/{id}", ADMINS, at={"id": "<key>"}),
    route("DELETE /api/v1/keys/{id}", ADMINS, at={"id": "<key>"}, params={"cancelTasks": "true"}),
    route("PATCH /api/v1/keys/{id}", ADMINS, at={"id": "<key>"}, json={"agents": ["desk"]}),
    route("GET /api/v1/partners", ADMINS, shows="<partner>"),
    route("POST /api/v1/partners", ADMINS, json={"name": "<new>", "agents": ["shared"]}),
    route("PATCH /api/v1/partners/{name}", ADMINS, at={"name": "<partner>"}, json={"agents": ["shared"]}),
    route("DELETE /api/v1/partners/{name}", ADMINS, at={"name": "<partner>"}),
    route(REDEEM, OPEN, json=REDEMPTION | {"secret": "<invitation>"}, shows="wb_"),
    route(REDEEM, OPEN.replace("ok", "410"), json=REDEMPTION | {"secret": "guessed"}),
    route("GET /api/v1/callers", ADMINS),
    route("DELETE /api/v1/callers/{id}", ADMINS, at={"id": "<caller>"}),
    route("GET /api/v1/workspaces", LISTED_TO_ADMINS, shows="<workspace>"),
    route("GET /api/v1/workspaces/{name}", MEMBERS, at={"name": "<workspace>"}),
    route("GET /api/v1/workspaces/{name}/usage", MEMBERS, at={"name": "<workspace>"}),
    route("GET /api/v1/usage", LISTED_TO_BOTH, params={"by": "agent"}, shows="<used>"),
    route("PUT /api/v1/workspaces/{name}", ADMINS, at={"name": "<workspace>"}, json={}),
    route("DELETE /api/v1/workspaces/{name}", ADMINS, at={"name": "<workspace>"}),
    route("GET /api/v1/audit", ADMINS),
    route("GET /api/v1/audit/export", ADMINS, params={"action": "key"}),
    route("POST /api/v1/signing-keys", ADMINS, json={"overlapDays": 0}),
    route("GET /api/v1/catalogs", ADMINS),
    route("POST /api/v1/catalogs", ADMINS, json={"code": "<code>", "name": "inviter"}),
    route("DELETE /api/v1/catalogs/{name}", ADMINS, at={"name": "<catalog>"}),
    route("POST /api/v1/catalogs/{name}/refresh", ADMINS, at={"name": "partner"}),
    route("GET /api/v1/agents", LISTED_TO_USERS, shows=INTERNAL),
    route("GET /api/v1/agents", LISTED_TO_USERS, params={"q": "script"}, shows=INTERNAL),
    route("POST /api/v1/agents", PUBLISHERS, json={"name": "<new>", "url": "<url>/"}),
    route("GET /api/v1/agents/{name}", AGENTS_USERS, shows=INTERNAL),
    route("PATCH /api/v1/agents/{name}", ITS_PUBLISHER, at=SPARE, json={"idempotent": True}),
    route("PATCH /api/v1/agents/{name}", ADMINS, at=SPARE, json={"identity": "signed", "forwardHeaders": ["X-Case"]}),
    route("DELETE /api/v1/agents/{name}", ITS_PUBLISHER, at=SPARE),
    route("POST /api/v1/agents/{name}/weights", ITS_PUBLISHER, at={"name": "<pooled>"}, json={"weights": {"v2": 0}}),
    route("POST /api/v1/agents/{name}/refresh", ITS_PUBLISHER),
    route("POST /api/v1/agents/{name}/approve", ADMINS, at={"name": "<moved>"}),
    route("POST /api/v1/agents/{name}/refuse", ADMINS, at={"name": "<moved>"}),
    route("POST /api/v1/agents/{name}/reconsider", ADMINS, at={"name": "<refused>"}),
    route("GET /api/v1/agents/{name}/versions", ITS_PUBLISHER),
    route("GET /api/v1/agents/{name}/versions/{version}", ITS_PUBLISHER, at={"version": 1}, shows=INTERNAL),
    route("POST /api/v1/agents/{name}/conformance", ADMINS, json={"readOnly": True}),
    route("GET /api/v1/agents/{name}/conformance", ITS_PUBLISHER, at={"name": "<tested>"}),
    route("GET /agents/{name}/files/{task_id}/{key}", OWNER_OR_ADMIN, at=DONE | {"key": "<file>"}, shows=PRIVATE),
    route("POST /api/v1/files", SIGNED_IN, json="A file."),
    route("GET /api/v1/files/{id}", UPLOADER_OR_ADMIN, at={"id": "<upload>"}, shows=PRIVATE),
    route(f"GET {LINK}", OPEN, at=LINKED | {"signature": "<signature>"}, shows=PRIVATE),
    route(f"GET {LINK}", OPEN.replace("ok", "404"), at=LINKED | {"signature": "forged"}),
    route("GET /api/v1/tasks", LISTED_TO_BOTH, shows="<asking>"),
    route("GET /api/v1/tasks", LISTED_TO_APPROVER, params={"held": "true"}, shows="<held>"),
    route("POST /api/v1/tasks/wait", OWNER_OR_ADMIN, json={"taskIds": ["<done>"], "seconds": 0}, shows=PRIVATE),
    route("GET /api/v1/queue", SIGNED_IN),
    route("GET /api/v1/team", LISTED_TO_BOTH, params={"parent": "<token>"}, shows=PRIVATE),
    route(f"GET {TASK}/wire", AGENTS_PUBLISHER),
    *(route(f"GET {TASK}{below}", OWNER_OR_ADMIN, shows=PRIVATE) for below in ("", "/events", "/tree", "/export")),
    route(f"GET {TASK}/answer/files/{{index}}", OWNER_OR_ADMIN, at=DONE | {"index": "1"}, shows=PRIVATE),
    route(f"GET {TASK}", AND_APPROVER, at=HELD, shows=PRIVATE),
    route(f"DELETE {TASK}", OWNER_OR_ADMIN, at=DONE),
    route(f"POST {TASK}/cancel", OWNER_OR_ADMIN),
    route(f"POST {TASK}/approve", APPROVERS, at=HELD),
    route(f"POST {TASK}/deny", APPROVERS, at=HELD),
    route(f"POST {TASK}/finish", APPROVERS, at={"task_id": "<taken>"}, json={"text": "Done."}),
    *(route(f"POST {TASK}/{act}", ADMINS) for act in ("take-over", "pause", "resume")),
    route(f"POST {TASK}/answer", ADMINS, json={"text": "Blue."}),
    route(f"POST {TASK}/budget", ADMINS, json={"tasks": 1}),
]

WEIGHTS = {"backend": "v2", "weight v2": "0"}
CONSOLE = [
    route("GET /console/static/{name}", ANYONE, at={"name": "console.css"}),
    route("GET /console/sign-in", ANYONE),
    route("POST /console/sign-in", SIGNED_IN.replace("401", "400", 1), data={"key": "CREDENTIAL"}),
    route("GET /console/sign-in/oidc", ANYONE.replace("ok", "404"), params={"issuer": "company"}),
    route("GET /console/sign-in/callback", ANYONE.replace("ok", "400"), params={"code": "a", "state": "b"}),
    route("POST /console/sign-out", SIGNED_OUT, data={}),
    route("GET /console", SIGNED_IN),
    route("GET /console/agents", LISTED_TO_USERS, shows=INTERNAL),
    route("GET /console/register", PUBLISHERS),
    route("POST /console/register", PUBLISHERS, data={"name": "<new>", "url": "<url>/"}),
    route("GET /console/agents/{name}", AGENTS_USERS, shows=INTERNAL),
    route("POST /console/agents/{name}", ITS_PUBLISHER, at=SPARE, data={"act": "remove"}),
    route("POST /console/agents/{name}", ADMINS, at={"name": "<moved>"}, data={"act": "approve_card"}),
    route("GET /console/agents/{name}/conformance", ITS_PUBLISHER, at={"name": "<tested>"}),
    route("POST /console/agents/{name}/conformance", ADMINS, at={"name": "<tested>"}, data={}),
    route(
        "GET /console/agents/{name}/conformance/report.{extension}",
        ITS_PUBLISHER,
        at={"name": "<tested>", "extension": "json"},
    ),
    route("GET /console/agents/{name}/try", AGENTS_USERS),
    route("POST /console/agents/{name}/try", AGENTS_USERS, data={"text": "hello", "context": "<new>"}),
    route("GET /console/tasks", LISTED_TO_BOTH, shows="<asking>"),
    route("GET /console/inbox", LISTED_TO_APPROVER, shows="<held>"),
    *(route(f"GET {PAGE}{below}", OWNER_OR_ADMIN, shows=PRIVATE) for below in ("", "/events", "/export")),
    route(f"GET {PAGE}/parts/{{place}}", OWNER_OR_ADMIN, at=DONE | {"place": "a0-0"}, shows=PRIVATE),
    route(f"POST {PAGE}", OWNER, data={"act": "reply", "text": "hello"}),
    route(f"POST {PAGE}", OWNER_OR_ADMIN, data={"act": "cancel"}),
    route(f"POST {PAGE}", APPROVERS, at=HELD, data={"act": "deny", "reason": "No."}),
    route(f"POST {PAGE}", ADMINS, data={"act": "budget", "usd": "1", "tokens": "1", "tasks": "1"}),
    route(f"GET {PAGE}/wire", AGENTS_PUBLISHER),
    route(f"POST {PAGE}/delete", OWNER_OR_ADMIN, at=DONE, data={}),
    route("GET /console/wire", SIGNED_IN, params={"task": "<asking>"}),
    route("POST /console/agents/{name}/capture", ITS_PUBLISHER, at=SPARE, data={"act": "start"}),
    route("POST /console/agents/{name}/weights", ITS_PUBLISHER, at={"name": "<pooled>"}, data=WEIGHTS),
    route("GET /console/queue", SIGNED_IN),
    route("GET /console/workspaces", LISTED_TO_ADMINS, shows="<workspace>"),
    route("GET /console/workspaces/{name}", MEMBERS, at={"name": "<workspace>"}),
    route("POST /console/workspaces/{name}", MEMBERS, at={"name": "<workspace>"}, data={"open_tasks": "5"}),
    route("GET /console/workspaces/{name}/export", MEMBERS, at={"name": "<workspace>"}),
    route("GET /console/partners", ADMINS, shows="<partner>"),
    route("POST /console/partners", ADMINS, data={"name": "<new>", "agents": "shared"}),
    route("GET /console/partners/{name}", ADMINS, at={"name": "<partner>"}),
    route("POST /console/partners/{name}", ADMINS, at={"name": "<partner>"}, data={"agents": "shared"}),
    route("POST /console/partners/{name}", ADMINS, at={"name": "<partner>"}, data={"act": "remove"}),
    route("POST /console/catalogs", ADMINS, data={"act": "reread", "catalog": "partner"}),
    route("GET /console/policies", ADMINS),
    route("GET /console/keys", ADMINS),
    route("POST /console/keys", ADMINS, data={"caller": "<new>", "role": "caller", "agents": "desk", "days": "1"}),
    route("POST /console/keys", ADMINS, data={"act": "revoke", "id": "<key>"}),
    route("GET /console/audit", ADMINS),
    route("GET /console/audit/export", ADMINS, params={"action": "key"}),
]

TABLE = [*A2A, *MCP, *CHAT, *DISCOVERY, *API, *CONSOLE]
