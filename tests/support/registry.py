"""Short ways to give a server cards and read its registry."""

import uuid

from tests.support.waiting import wait_for


def unique(stem="agent"):
    return f"{stem}-{uuid.uuid4().hex[:8]}"


def card_of(name, description="Does a job.", *, url="https://agent.invalid/", tags=("job",), **fields):
    """A 1.0 card whose endpoint does not exist."""
    return {
        "name": name,
        "description": description,
        "version": "1.0.0",
        "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "job", "name": "Job", "description": description, "tags": list(tags)}],
        **fields,
    }


def add_card(server, card=None, *, key=None, **settings):
    """Registers a card under a new name, and gives the agent as the API shows it."""
    body = {"name": unique(), "card": card or card_of("Worker"), **settings}
    return server.api("POST", "/agents", body, key=key)


def show(server, name, *, key=None):
    return server.api("GET", f"/agents/{name}", key=key)


def names(server, *, key=None, **query):
    response = server.request("GET", "/api/v1/agents", key=key, params={"limit": 1000, **query})
    assert response.status_code == 200, response.text
    return [agent["name"] for agent in response.json()["agents"]]


def refusal(server, method, path, body=None, *, key=None):
    """The status and the detail of a call under /api/v1 that must be refused with problem details."""
    response = server.request(method, "/api/v1" + path, key=key, json=body)
    assert response.headers["content-type"] == "application/problem+json", response.text
    return response.status_code, response.json()["detail"]


def wait_until(server, name, condition, what="the agent to change"):
    """The agent, once `condition` holds of it."""
    return wait_for(lambda: condition(agent := show(server, name)) and agent, what)
