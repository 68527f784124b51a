"""Each of our clients against the official server, and each of our servers against the official client."""

import pytest
from a2a import types as a2a

from a2a_wire import errors, types
from a2a_wire.agent import Call
from a2a_wire.types import Part, TaskState
from agent_cards.model import AgentInterface
from tests.support.sdk_peers import EVERY_PART, AgentProcess, SdkCaller, card_offering
from tests.support.wire import SIX, collect, each_dialect, saying, serving

HOOK = {
    "id": "c1",
    "url": "https://hooks.invalid/",
    "token": "k",
    "authentication": {"scheme": "Bearer", "credentials": "s"},
}


@pytest.fixture(scope="module")
def official(tmp_path_factory):
    with AgentProcess(tmp_path_factory.mktemp("official")) as agent:
        yield agent


@each_dialect()
async def test_our_client_does_every_operation_on_the_official_server(official, clients, dialect):
    client = clients(AgentInterface.model_validate(official.interface(dialect)))
    parts = [Part.model_validate(part) for part in EVERY_PART]
    request = saying()
    echoed = await client.send(request.replace(message=request.message.replace(parts=parts)), Call())
    assert (echoed.status.state, echoed.artifacts[0].parts) == (TaskState.COMPLETED, parts)
    assert (await client.send(saying("direct hi"), Call())).parts == [Part(text="hi")]
    assert await client.get_task(types.GetTaskRequest(id=echoed.id), Call()) == echoed

    *_, question = await collect(client.stream(saying("ask"), Call()))
    assert (question.event.status.state, question.final) == (TaskState.INPUT_REQUIRED, True)
    answered = await client.send(saying("red", task_id=question.event.task_id), Call())
    assert answered.artifacts[0].parts == [Part(text="You chose red")]

    at_once = types.SendConfiguration(return_immediately=True)
    slow = await client.send(saying("slow").replace(configuration=at_once), Call())
    config = types.PushConfig.model_validate(HOOK | {"taskId": slow.id})
    named, every = types.PushConfigRequest(task_id=slow.id, id="c1"), types.ListPushConfigsRequest(task_id=slow.id)
    assert await client.create_push_config(config, Call()) == config
    assert await client.get_push_config(named, Call()) == config
    assert (await client.list_push_configs(every, Call())).configs == [config]
    await client.delete_push_config(named, Call())
    assert (await client.list_push_configs(every, Call())).configs == []

    stream = client.subscribe(types.SubscribeRequest(id=slow.id), Call())
    assert (await anext(stream)).event.id == slow.id
    assert (await client.cancel_task(types.CancelRequest(id=slow.id), Call())).status.state is TaskState.CANCELED
    assert (await collect(stream))[-1].event.status.state is TaskState.CANCELED

    assert (await client.extended_card(Call())).name == "Extended"
    if dialect[0] == "1.0":
        page = await client.list_tasks(types.ListTasksRequest(context_id=slow.context_id), Call())
        assert [task.id for task in page.tasks] == [slow.id]
    with pytest.raises(errors.TaskNotFound):
        await client.get_task(types.GetTaskRequest(id="unknown"), Call())
    with pytest.raises(errors.TaskNotCancelable):
        await client.cancel_task(types.CancelRequest(id=echoed.id), Call())
    with pytest.raises(errors.ContentTypeNotSupported, match="asked for an error"):
        await collect(client.stream(saying("error"), Call()))
    assert clients.repairs == []


@pytest.fixture
async def caller(official, clients, dialect):
    """The official client, calling our server, behind which the official agent does the work."""

    async def directory(name, headers):
        return clients(AgentInterface.model_validate(official.interface(SIX[0])))

    async with (
        serving(directory) as endpoint,
        SdkCaller(card_offering(endpoint.interface(dialect).to_dict()), dialect) as made,
    ):
        yield made


@each_dialect()
async def test_the_official_client_does_every_operation_on_our_server(caller, dialect):
    echoed = await caller.send(*EVERY_PART)
    assert (echoed["status"]["state"], echoed["artifacts"][0]["parts"]) == ("TASK_STATE_COMPLETED", EVERY_PART)
    assert (await caller.send("direct hi"))["parts"] == [{"text": "hi"}]
    assert await caller.call("get_task", a2a.GetTaskRequest(id=echoed["id"])) == echoed

    question = (await caller.stream("ask"))[-1]["statusUpdate"]
    assert question["status"]["state"] == "TASK_STATE_INPUT_REQUIRED"
    answered = await caller.send("red", taskId=question["taskId"])
    assert answered["artifacts"][0]["parts"] == [{"text": "You chose red"}]

    slow = await caller.send("slow", configuration={"returnImmediately": True})
    config, named = HOOK | {"taskId": slow["id"]}, {"task_id": slow["id"], "id": "c1"}
    every = a2a.ListTaskPushNotificationConfigsRequest(task_id=slow["id"])
    create = a2a.TaskPushNotificationConfig(task_id=slow["id"], **HOOK)
    assert await caller.call("create_task_push_notification_config", create) == config
    get = a2a.GetTaskPushNotificationConfigRequest(**named)
    assert await caller.call("get_task_push_notification_config", get) == config
    assert await caller.call("list_task_push_notification_configs", every) == {"configs": [config]}
    await caller.call("delete_task_push_notification_config", a2a.DeleteTaskPushNotificationConfigRequest(**named))
    assert await caller.call("list_task_push_notification_configs", every) == {}

    stream = caller.subscribe(slow["id"])
    assert (await anext(stream))["task"]["id"] == slow["id"]
    canceled = await caller.call("cancel_task", a2a.CancelTaskRequest(id=slow["id"]))
    last = [event async for event in stream][-1]["statusUpdate"]
    assert canceled["status"]["state"] == last["status"]["state"] == "TASK_STATE_CANCELED"

    if dialect[0] == "1.0":
        page = await caller.call("list_tasks", a2a.ListTasksRequest(context_id=slow["contextId"]))
        assert [task["id"] for task in page["tasks"]] == [slow["id"]]
    with pytest.raises(a2a.TaskNotFoundError):
        await caller.call("get_task", a2a.GetTaskRequest(id="unknown"))
    with pytest.raises(a2a.TaskNotCancelableError):
        await caller.call("cancel_task", a2a.CancelTaskRequest(id=echoed["id"]))
    with pytest.raises(a2a.ContentTypeNotSupportedError, match="asked for an error"):
        await caller.stream("error")
    assert (await caller.call("get_extended_agent_card", a2a.GetExtendedAgentCardRequest()))["name"] == "Extended"
