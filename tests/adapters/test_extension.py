"""Hosts that have the Tasks extension."""

import uuid

import pytest
from mcp import MCPError, types

from tests.support.mcp_hosts import CreatedTask, Tasks, mcp_client, typing
from tests.support.waiting import eventually


async def never_called(context, request):
    raise AssertionError("A task's questions come through tasks/get.")


@pytest.fixture
async def client(server, key):
    async with mcp_client(server, key, extensions=[Tasks()], elicitation_callback=never_called) as connected:
        yield connected


async def reaches(client, task, **wanted):
    async def arrived():
        found = await Tasks.request(client, "get", task.task_id)
        return wanted.items() <= found.items() and found

    return await eventually(arrived, f"an MCP task with {wanted}")


async def test_a_quick_answer_is_no_task(client, ask):
    assert Tasks.identifier in client.server_capabilities.extensions
    assert (await Tasks.call(client, ask, message="hello")).structured_content["text"] == "hello"


async def test_slow_work_is_a_task_with_the_agents_status_message(client, ask, agent):
    gate = uuid.uuid4().hex
    task = await Tasks.call(client, ask, message=f"report {gate}", wait_seconds=0)
    assert (type(task), task.status) == (CreatedTask, "working")
    await reaches(client, task, status="working", statusMessage="Half way.")
    agent.release(gate)
    done = await reaches(client, task, status="completed")
    assert (done["result"]["structuredContent"]["text"], done["result"]["isError"]) == ("Done.", False)


async def test_a_question_is_an_input_request_and_a_repeated_answer_is_sent_once(client, ask, agent):
    task, colour = await Tasks.call(client, ask, message="ask"), uuid.uuid4().hex
    ((key, request),) = (await reaches(client, task, status="input_required"))["inputRequests"].items()
    assert "Which colour?" in request["params"]["message"]
    for answers in ({"stale": typing("wrong")}, {key: typing(colour)}, {key: typing(colour)}):
        await Tasks.request(client, "update", task.task_id, input_responses=answers)
    done = await reaches(client, task, status="completed")
    assert done["result"]["structuredContent"]["text"] == f"You chose {colour}"
    assert len(agent.heard(colour)) == 1


async def test_a_declined_question_ends_the_call_but_not_the_agents_task(client, ask):
    task = await Tasks.call(client, ask, message="ask")
    (key,) = (await reaches(client, task, status="input_required"))["inputRequests"]
    await Tasks.request(client, "update", task.task_id, input_responses={key: {"action": "decline"}})
    fields = (await reaches(client, task, status="completed"))["result"]["structuredContent"]
    assert fields["state"] == "input-required"
    answer = await Tasks.call(client, ask, message="red", task_id=fields["task_id"])
    assert answer.structured_content["text"] == "You chose red"


async def test_signing_in_is_a_url_request_and_the_task_then_waits(client, ask, agent):
    gate = uuid.uuid4().hex
    task = await Tasks.call(client, ask, message=f"sign-in {gate}")
    ((key, request),) = (await reaches(client, task, status="input_required"))["inputRequests"].items()
    assert (request["params"]["mode"], request["params"]["url"]) == ("url", "https://bank.invalid/in?s=1")
    await Tasks.request(client, "update", task.task_id, input_responses={key: {"action": "accept"}})
    await reaches(client, task, status="working")
    agent.release(gate)
    await reaches(client, task, status="completed")


async def test_a_task_that_ends_badly_is_completed_with_an_error(client, ask):
    task = await Tasks.call(client, ask, message="slow never", wait_seconds=0)
    await client.call_tool("cancel_task", {"task_id": task.task_id})
    result = (await reaches(client, task, status="completed"))["result"]
    assert (result["isError"], result["structuredContent"]["state"]) == (True, "canceled")


async def test_cancelling_reaches_the_agent(client, ask, agent):
    request = f"slow {uuid.uuid4().hex}"
    task = await Tasks.call(client, ask, message=request, wait_seconds=0)
    heard = agent.wait_to_hear(request)
    await Tasks.request(client, "cancel", task.task_id)
    await reaches(client, task, status="cancelled")
    assert heard.task_id in agent.canceled


async def test_without_elicitation_the_question_is_the_result(server, key, ask):
    async with mcp_client(server, key, extensions=[Tasks()]) as client:
        assert (await Tasks.call(client, ask, message="ask")).structured_content["state"] == "input-required"


async def test_a_task_needs_its_callers_key_and_the_extension(client, server, key, ask):
    task = await Tasks.call(client, ask, message="slow never", wait_seconds=0)
    for someone, extensions, code in [
        (server.key(), [Tasks()], types.INVALID_PARAMS),
        (key, [], types.MISSING_REQUIRED_CLIENT_CAPABILITY),
    ]:
        async with mcp_client(server, someone, extensions=extensions) as other:
            for verb in ("get", "cancel"):
                with pytest.raises(MCPError) as refused:
                    await Tasks.request(other, verb, task.task_id)
                assert refused.value.code == code
