"""A gateway with every kind of caller, and the things that they ask for: agents, tasks, files and keys."""

import contextlib
import re
import uuid
from datetime import UTC, datetime, timedelta

from agent_cards import keys
from registry.partners.invitations import Invitation
from tests.support.mcp_hosts import MODERN
from tests.support.provider import AUDIENCE, new_key
from tests.support.registry import card_of, unique
from tests.support.scripted_agent import ScriptedAgent, task
from tests.support.server import Server
from tests.support.waiting import wait_for

PRIVATE = "words-of-the-owner"
"""In the owner's messages, and so in the agent's answers to them."""
INTERNAL = "inside-job"
"""In the description of each agent that is not public."""
SIGNING_KEY = keys.new_key().as_dict(private=False)
"""Of the clerk, as another gateway."""
MCP_HEADERS = {"accept": "application/json, text/event-stream"}


def trusting(provider):
    """The config of a server that takes this provider's tokens."""
    return f"""
        [issuers.company]
        url = "{provider.url}"
        audience = "{AUDIENCE}"
        roles = {{ operators = "admin", managers = "approver", builders = "publisher" }}
        require_claims = {{ tenant = "ours" }}
    """


def mcp_request(method, params, *, tasks=False):
    """The body and headers of a request that stands alone. With `tasks`, the host has the Tasks extension."""
    abilities = {"extensions": {"io.modelcontextprotocol/tasks": {}}, "elicitation": {"form": {}}}
    meta = {
        "io.modelcontextprotocol/protocolVersion": MODERN,
        "io.modelcontextprotocol/clientCapabilities": abilities if tasks else {},
    }
    name = params.get("name") or params.get("uri") or params.get("taskId")
    return {
        "json": {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}},
        "headers": MCP_HEADERS
        | {"mcp-protocol-version": MODERN, "mcp-method": method}
        | ({"mcp-name": name} if name else {}),
    }


class Clerk(ScriptedAgent):
    """Finishes with a file if told "finish", and else asks a question. Also a catalog, an inviter and a webhook."""

    def __init__(self):
        super().__init__(description=INTERNAL, capabilities={"extendedAgentCard": True})
        self.on("SendMessage", self._answer)
        self._heard = {}
        self.on("GetTask", lambda request: self._question(request.params["id"]))
        self.on("CancelTask", lambda request: task("canceled", id=request.params["id"]))
        self.on("GetExtendedAgentCard", self.card)
        self.on("GET /report.txt", PRIVATE.encode())
        self.on("GET /.well-known/ard.json", {"entries": []})
        self.on("GET /inviter/.well-known/jwks.json", {"keys": [SIGNING_KEY]})
        self.on("GET /inviter/.well-known/ard.json", {"entries": []})
        self.on("POST /inviter/api/v1/invitations/redeem", {"key": "the-clerks-key"})
        self.on("POST /hook", b"")

    def _answer(self, request):
        message = request.params["message"]
        task_id = message.get("taskId") or str(uuid.uuid4())
        self._heard.setdefault(task_id, str(message["parts"]))
        if "finish" not in str(message["parts"]):
            return self._question(task_id)
        parts = [{"url": f"{self.url}/report.txt"}, {"text": PRIVATE}, {"text": PRIVATE, "filename": "notes.txt"}]
        return task("completed", id=task_id, artifacts=[{"artifactId": "report", "parts": parts}])

    def _question(self, task_id):
        return task("input-required", PRIVATE if PRIVATE in self._heard.get(task_id, "") else "Well?", id=task_id)


class Stage:
    """Fills each `<name>` of a request with that method's value, which is kept until it is `spent`."""

    def __init__(self, server, clerk, provider):
        self.server, self.clerk, self.provider = server, clerk, provider
        self.owner, self.publisher = server.key("owner"), server.key(role="publisher")
        self._made = {}
        self._register("desk")
        self._register("guarded", approval=True)
        self._register("shared", visibility="partners")
        self._register("shop", card=card_of("Shop", "Open to all.", url=clerk.url), visibility="public")

    def callers(self):
        """The credentials of each column of the table."""
        server, token = self.server, self.provider.token
        revoked = server.api("POST", "/keys", {"caller": "owner", "role": "admin"})
        server.api("DELETE", f"/keys/{revoked['id']}")
        return {
            "none": {"no credential": ""},
            "bad": {
                "an unknown key": "wb_" + "x" * 43,
                "a revoked key": revoked["key"],
                "an expired key": expired_key(server, caller="owner", role="admin"),
                "an expired token": token(roles="operators", seconds=-5),
                "a token for another audience": token(roles="operators", aud="urn:example:other"),
                "a stranger's token from the same issuer": token(roles="operators", tenant="theirs"),
                "a forged token": token(roles="operators", key=new_key(self.provider.key.kid)),
            },
            "owner": {"the owner": self.owner},
            "other": {"another caller": server.key(), "a token with the owner's name": token("owner", name="owner")},
            "confined": {"the owner's key for another agent": server.key("owner", agents=["shop"])},
            "publisher": {"the agents' publisher": self.publisher},
            "rival": {"another publisher": token("rival", roles="builders")},
            "approver": {"an approver": server.key(role="approver")},
            "admin": {"the admin": server.admin_key, "an admin by token": token("boss", roles="operators")},
        }

    def fill(self, value):
        if isinstance(value, dict):
            return {key: self.fill(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.fill(inner) for inner in value]
        return re.sub(r"<(\w+)>", lambda found: self[found[1]], value) if isinstance(value, str) else value

    def spent(self, value):
        for name in re.findall(r"<(\w+)>", str(value)):
            self._made.pop(name, None)

    def __getitem__(self, name):
        if name == "new":
            return unique()
        if name not in self._made:
            self._made[name] = getattr(self, f"_{name}")()
        return self._made[name]

    def _register(self, name=None, **settings):
        body = {"name": name or unique(), "card": self.clerk.card, **settings}
        return self.server.api("POST", "/agents", body, key=self.publisher)["name"]

    def _send(self, agent, text=""):
        return self.server.send(agent, f"{PRIVATE} {text}", key=self.owner, wait=agent == "desk")["id"]

    def _url(self):
        return self.clerk.url

    def _spare(self):
        return self._register()

    def _pooled(self):
        agent = {"backends": [{"url": self.clerk.url, "label": "v2"}]}
        return self.server.api("POST", "/agents", agent, key=self.publisher)["name"]

    def _moved(self):
        """An agent whose new card is held."""
        change = {"card": card_of("Moved", INTERNAL)}
        return self.server.api("PATCH", f"/agents/{self._register()}", change, key=self.publisher)["name"]

    def _refused(self):
        return self.server.api("POST", f"/agents/{self._moved()}/refuse")["name"]

    def _tested(self):
        self.server.api("POST", "/agents/desk/conformance", {"readOnly": True})
        return "desk"

    def _asking(self):
        return self._send("desk")

    def _done(self):
        return self._send("desk", "finish")

    def _held(self):
        return self._send("guarded")

    def _taken(self):
        return self.server.api("POST", f"/tasks/{self._asking()}/take-over")["id"]

    def _hooked(self):
        """A task with the push config `hook`."""
        config = {"taskId": self._asking(), "id": "hook", "url": f"{self.clerk.url}/hook", "token": PRIVATE}
        return self.server.call("desk", "CreateTaskPushNotificationConfig", config, key=self.owner)["taskId"]

    def _file(self):
        done = self.server.get_task("desk", self["done"], key=self.owner)
        return done["artifacts"][0]["parts"][0]["url"].rpartition("/")[2]

    def _upload(self):
        return self.server.request("POST", "/api/v1/files", key=self.owner, content=PRIVATE).json()["id"]

    def _linked(self):
        """An unfinished task whose agent has been sent a link to the upload."""
        parts = [{"text": "Read this."}, {"url": f"{self.server.url}/api/v1/files/{self['upload']}"}]
        task = self.server.send("desk", "", key=self.owner, parts=parts)
        self._made["signature"] = (
            self.clerk.calls("SendMessage")[-1].params["message"]["parts"][1]["url"].split("/")[-1]
        )
        return task["id"]

    def _token(self):
        """What the agent is given with a task of the owner's."""
        self._asking()
        return self.clerk.calls("SendMessage")[-1].params["message"]["metadata"]["waybill"]["parent"]

    def _key(self):
        return self.server.api("POST", "/keys", {"caller": unique()})["id"]

    def _used(self):
        """An agent that the owner alone has used."""
        self.server.send(name := self._register(), "finish", key=self.owner)
        return name

    def _workspace(self):
        return self.server.api("PUT", f"/workspaces/{unique()}", {})["name"]

    def _partner(self):
        return self.server.api("POST", "/partners", {"name": unique(), "agents": ["shared"]})["name"]

    def _invitation(self):
        """The secret in a code of this gateway's."""
        code = self.server.api("POST", "/partners", {"name": unique(), "agents": ["shared"]})["code"]
        return Invitation.from_code(code).secret.get_secret_value()

    def _code(self):
        return Invitation(url=f"{self.clerk.url}/inviter", secret="good", signing_key=SIGNING_KEY).to_code()

    def _catalog(self):
        return self.server.api("POST", "/catalogs", {"name": unique()[-12:].strip("-"), "url": self.clerk.url})["name"]

    def _caller(self):
        return self.server.api("POST", "/keys", {"caller": unique()})["callerId"]

    def _session(self):
        params = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "host", "version": "1"}}
        body = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
        opened = self.server.request("POST", "/mcp", key=self.owner, json=body, headers=MCP_HEADERS)
        return opened.headers["mcp-session-id"]

    def _handle(self):
        """A task of the owner's, as MCP's Tasks extension names it."""
        call = {"name": "ask_desk", "arguments": {"message": PRIVATE}}
        answer = self.server.request("POST", "/mcp", key=self.owner, **mcp_request("tools/call", call, tasks=True))
        return re.search(r'"taskId":"([^"]+)"', answer.text)[1]


def expired_key(server, **terms):
    def made():  # On a loaded machine, the moment may have passed before the request is read.
        soon = (datetime.now(UTC) + timedelta(seconds=0.5)).isoformat()
        return server.request("POST", "/api/v1/keys", json=terms | {"expiresAt": soon}).json().get("key")

    key = wait_for(made, "a key")
    wait_for(lambda: "expired" in server.request("GET", "/api/v1/me", key=key).text, "the key to expire")
    return key


@contextlib.contextmanager
def open_stage(folder, provider, database=None):
    with Clerk() as clerk:
        config = f"""
            default_agent = "desk"
            egress.allow = ["127.0.0.1"]
            limits.requests_per_second = 0
            registry = {{ probe_seconds = 0, refresh_seconds = 0 }}
            catalogs.partner.url = "{clerk.url}"
            {trusting(provider)}
        """
        with Server(folder, config=config, database=database, grpc=True) as server:
            yield Stage(server, clerk, provider)
