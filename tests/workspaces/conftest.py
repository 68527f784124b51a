import uuid

import pytest

from tests.support.provider import Provider
from tests.support.scripted_agent import ScriptedAgent, task
from tests.support.server import Server
from tests.trust.stage import trusting


@pytest.fixture(scope="package")
def provider(tmp_path_factory):
    with Provider(tmp_path_factory.mktemp("provider")) as started:
        yield started


@pytest.fixture(scope="package")
def company(tmp_path_factory, provider):
    """A shared server that takes the provider's tokens."""
    config = f'egress.allow = ["127.0.0.1"]\nlimits.requests_per_second = 0\n{trusting(provider)}\n'
    with Server(tmp_path_factory.mktemp("company"), config=config) as started:
        yield started


@pytest.fixture
def workspace(company):
    """Makes a workspace, whose group has the same name. Settings are in camelCase."""

    def make(prefix="w", **settings):
        name = f"{prefix}-{uuid.uuid4().hex[:8]}"
        return company.api("PUT", f"/workspaces/{name}", {"groups": [name], **settings})["name"]

    return make


@pytest.fixture
def worker():
    """An agent that completes whatever it is sent."""
    with ScriptedAgent(streaming=False, description="Counts the beans.") as agent:
        agent.on("SendMessage", task("completed", artifact="done"))
        yield agent
