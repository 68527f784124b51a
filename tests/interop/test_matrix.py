"""Every dialect to every dialect through a real gateway, with the official SDK at both ends."""

import grpc
import pytest
from a2a import types as a2a
from a2a.compat.v0_3.a2a_v0_3_pb2 import GetAgentCardRequest
from a2a.compat.v0_3.a2a_v0_3_pb2_grpc import A2AServiceStub

from tests.support.sdk_peers import EVERY_PART, AgentProcess, SdkCaller
from tests.support.server import state_of, text_of
from tests.support.wire import SIX, each_dialect


@pytest.fixture(scope="module")
def agents(server, tmp_path_factory):
    """One agent, registered six times, each with a card that offers one dialect."""
    with AgentProcess(tmp_path_factory.mktemp("matrix")) as agent:
        names = {dialect: f"matrix-{number}" for number, dialect in enumerate(SIX)}
        for dialect, name in names.items():
            server.api("POST", "/agents", {"name": name, "card": agent.card(dialect)})
        yield names


@pytest.fixture
async def caller(server, agents, calls_in, agent_speaks):
    name = agents[agent_speaks]
    card = server.request("GET", f"/agents/{name}/.well-known/agent-card.json", headers={"A2A-Version": "1.0"}).json()
    headers = {"authorization": f"Bearer {server.admin_key}"}
    if calls_in == ("0.3", "GRPC"):
        headers["waybill-agent"] = name
    async with SdkCaller(card, calls_in, headers) as made:
        yield made


@each_dialect("agent_speaks")
@each_dialect("calls_in")
async def test_any_caller_reaches_any_agent(caller):
    echoed = await caller.send(*EVERY_PART)
    assert (state_of(echoed), echoed["artifacts"][0]["parts"]) == ("completed", EVERY_PART)

    first, *updates, last = await caller.stream("chunks 3")
    chunks = [update["artifactUpdate"]["artifact"] for update in updates if "artifactUpdate" in update]
    assert text_of(first["task"]) + text_of({"artifacts": chunks}) == "0 1 2 "
    assert state_of(last["statusUpdate"]) == "completed"

    question = (await caller.stream("ask"))[-1]["statusUpdate"]
    assert (state_of(question), question["status"]["message"]["parts"]) == (
        "input-required",
        [{"text": "Which colour?"}],
    )
    assert state_of((await caller.stream("red", taskId=question["taskId"]))[-1]["statusUpdate"]) == "completed"
    assert text_of(await caller.call("get_task", a2a.GetTaskRequest(id=question["taskId"]))) == "You chose red"

    slow = await caller.send("slow", configuration={"returnImmediately": True})
    watched = caller.subscribe(slow["id"])
    assert (await anext(watched))["task"]["id"] == slow["id"]
    assert state_of(await caller.call("cancel_task", a2a.CancelTaskRequest(id=slow["id"]))) == "canceled"
    assert state_of([event async for event in watched][-1]["statusUpdate"]) == "canceled"

    with pytest.raises(a2a.ContentTypeNotSupportedError, match="asked for an error"):
        await caller.send("error")


async def test_0_3_grpc_gives_the_public_card_where_there_is_no_extended_one(server, sdk_agent):
    name = server.register(sdk_agent)
    metadata = [("authorization", f"Bearer {server.admin_key}"), ("waybill-agent", name)]
    async with grpc.aio.insecure_channel(f"127.0.0.1:{server.grpc_port}", [("grpc.enable_http_proxy", 0)]) as channel:
        card = await A2AServiceStub(channel).GetAgentCard(GetAgentCardRequest(), metadata=metadata)
    assert (card.name, card.url) == ("Echo", server.agent_url(name))
