"""An agent's `usage` setting. The events have the shapes that Agno, Mastra and Google ADK send."""

import pytest

from a2a_wire.types import Task
from gateway.delegation.extension import Usage
from gateway.rules.usage import UsageReader
from tests.support.scripted_agent import CUT, TASK_ID, Hold, chunk, message, status, task
from tests.support.server import state_of

STREAM = "SendStreamingMessage"
AGNO = {"tokens": "metrics.total_tokens", "usdPerMillionTokens": 3}
BUDGET = {"waybill": {"budget": {"tokens": 100}}}


def outcome(server, agent, **fields):
    detail = server.api("GET", f"/tasks/{server.send(agent, 'go', **fields)['id']}")
    return detail["state"], detail["answer"]["text"], detail["spent"]["tokens"], detail["spent"]["usd"]


def said(metadata, role="ROLE_AGENT"):
    return message("done")["message"] | {"metadata": metadata, "role": role}


def test_usage_in_a_task_that_follows_the_closing_status_is_counted(company, scripted_agent):
    closing = task("completed", history=[said({"metrics": {"total_tokens": 2000}})])
    scripted_agent.on(STREAM, status("working"), message("done"), status("completed"), closing)
    assert outcome(company, company.register(scripted_agent, usage=AGNO, priceUsd=1)) == (
        "completed",
        "done",
        2000,
        0.006,
    )
    assert TASK_ID not in [call.params["id"] for call in scripted_agent.calls("GetTask")]


def test_usage_that_only_the_stored_task_has_is_asked_for(company, scripted_agent):
    scripted_agent.on(STREAM, task("working"), chunk("done"), status("completed"))
    scripted_agent.on("GetTask", task("completed", metadata={"execution": {"usage": {"totalTokens": 40}}})["task"])
    agent = company.register(scripted_agent, usage={"tokens": "execution.usage.totalTokens"})
    assert outcome(company, agent) == ("completed", "done", 40, 0)


@pytest.mark.parametrize("then", [CUT, b"data: nonsense\n\n", Hold()], ids=["cut", "unreadable", "silent"])
def test_a_task_ends_as_its_agent_said_when_no_usage_comes(company, scripted_agent, then):
    scripted_agent.on(STREAM, task("working"), chunk("done"), status("completed"), then)
    ended = company.send(company.register(scripted_agent, usage=AGNO), "go", metadata=BUDGET)
    detail = company.api("GET", f"/tasks/{ended['id']}")
    assert (state_of(ended), detail["answer"]["text"], detail["legs"][0]["unreported"]) == ("completed", "done", True)
    assert "reported no tokens" in detail["warnings"][0]


def test_each_model_calls_tokens_are_added_once_and_held_to_the_budget(company, scripted_agent):
    first, second = (
        status("working", text, metadata={"adk_usage_metadata": {"totalTokenCount": count}})
        for text, count in (("look", 50.0), ("done", 70.0))
    )
    scripted_agent.on(STREAM, task("working"), first, first, second, chunk("done"), status("completed"))
    scripted_agent.on("CancelTask", task("canceled")["task"])
    agent = company.register(scripted_agent, usage={"tokens": "adk_usage_metadata.totalTokenCount", "perMessage": True})
    assert outcome(company, agent) == ("completed", "done", 120, 0)
    assert outcome(company, agent, metadata=BUDGET)[::2] == ("failed", 120)


def test_a_direct_reply_reports_too(company, scripted_agent):
    scripted_agent.on(STREAM, {"message": said({"metrics": {"total_tokens": 1000}})})
    key = company.key()
    company.send(company.register(scripted_agent, usage=AGNO), "go", key=key)
    assert [(row["tokens"], row["usd"]) for row in company.api("GET", "/usage", key=key)["rows"]] == [(1000, 0.003)]


@pytest.mark.parametrize(
    ("history", "tokens"),
    [
        ([said({"a.example/v1": {"n": 5}}), said({"a.example/v1": {"n": 7}})], 7),
        ([said({"a.example/v1": {"n": 5}}, role="ROLE_USER")], None),
        *(([said({"a.example/v1": {"n": odd}})], None) for odd in (-1, True, "5", 10**30, None, {}, [5])),
        ([said({"a.example/v1": 5})], None),
    ],
)
def test_only_a_number_that_the_agent_wrote_is_usage(history, tokens):
    event = Task.model_validate(task("completed", history=history)["task"])
    found = UsageReader(tokens="a.example/v1.n").total(event, Usage(), lambda _: False)
    assert (found and found.tokens) == tokens
