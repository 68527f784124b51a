import subprocess

import pytest
from a2a.helpers import new_text_part

from tests.support.mcp_hosts import MODERN, Host, tool_of
from tests.support.programs import ROOT, side_python
from tests.support.sdk_agent import SdkAgent


@pytest.fixture(scope="session")
def agent():
    """The shared behaviours, and more: `report NAME` says how it is getting on, `sign-in NAME` says where, and
    `mutter TEXT` answers while it is still working, as Microsoft Agent Framework does."""
    with SdkAgent() as started:
        behaviours, usual = started.behaviours, started.behaviours._work

        async def work(task, word, rest, message):
            if word == "mutter":
                await task.start_work(task.new_agent_message([new_text_part(rest)]))
                return await task.complete()
            if word == "report":
                await task.start_work(task.new_agent_message([new_text_part("Half way.")]))
            elif word == "sign-in":
                await task.requires_auth(task.new_agent_message([new_text_part("Go to https://bank.invalid/in?s=1.")]))
            else:
                return await usual(task, word, rest, message)
            await behaviours._until_released(rest)
            return await task.complete(task.new_agent_message([new_text_part("Done.")]))

        behaviours._work = work
        yield started


@pytest.fixture(scope="session")
def name(server, agent):
    return server.register(agent)


@pytest.fixture(scope="session")
def ask(name):
    return tool_of(name)


@pytest.fixture
def key(server, name):
    """A new caller, who may use only the one agent."""
    return server.key(agents=[name])


@pytest.fixture(scope="session")
def sdk1():
    command = [side_python("mcp1"), ROOT / "tests" / "support" / "mcp1_host.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process
        process.kill()


@pytest.fixture(params=[f"sdk2 {MODERN}", "sdk2 2025-11-25", "sdk1 2025-11-25", "sdk1 2025-06-18"])
def any_host(request, server, key):
    sdk, version = request.param.split()
    return Host(server, key, version, request.getfixturevalue("sdk1") if sdk == "sdk1" else None)


@pytest.fixture
def host(server, key):
    return Host(server, key, MODERN)
