"""A call that an agent answers with a message or an error is no A2A task, but operators see it and its cost."""

import contextlib
import re

import pytest

from tests.support.console import Visitor
from tests.support.scripted_agent import Error, message
from tests.support.server import error_of, state_of, user_message
from tests.support.team import DONE

INFO = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "INVALID_PARAMS", "metadata": {"sku": "B-7"}}
FIELDS = {"@type": "type.googleapis.com/google.rpc.BadRequest", "fieldViolations": [{"field": "quantity"}]}


@pytest.fixture
def name(team):
    """An agent that has answered one call with a message, one with an error and one with a task."""
    name = team.member(priceUsd=0.25)
    refusal = [Error(-32602, "Too many.", [INFO, FIELDS])]  # It is asked with a context id, and then without.
    team.scripts |= {"Greet": [[message("Hello.")]], "Order": [refusal, refusal]}
    assert team.server.send(name, "Greet", key=team.key)["parts"] == [{"text": "Hello."}]
    refused = team.server.rpc(name, "SendMessage", {"message": user_message("Order")}, key=team.key)
    assert error_of(refused) == "INVALID_PARAMS"
    team.send(name, DONE)
    return name


def listed(team, name):
    """Oldest first."""
    return sorted(team.server.api("GET", f"/tasks?agent={name}", key=team.key)["tasks"], key=lambda row: row["id"])


def test_direct_calls_are_listed_with_their_cost(team, name):
    assert [(row["state"], row.get("direct"), row["spent"]["usd"]) for row in listed(team, name)] == [
        ("completed", True, 0.25),
        ("failed", True, 0.25),
        ("completed", False, 0.25),
    ]


def test_a_direct_call_can_be_watched(lite):
    lite.scripts["Greet"] = [[message("Hello.")]]
    lite.server.send(name := lite.member(), "Greet", key=lite.key)
    watched = lite.server.cli("tasks", "watch", listed(lite, name)[0]["id"])
    assert (watched.returncode, watched.stdout.strip()) == (0, "Hello.")


def test_a_direct_call_shows_its_request_and_its_reply_or_error(team, name):
    reply, error, _ = (team.show(row, key=team.key)["task"] for row in listed(team, name))
    assert (state_of(reply), reply["history"][0]["parts"]) == ("completed", [{"text": "Greet"}])
    assert reply["status"]["message"]["parts"] == [{"text": "Hello."}]
    assert (state_of(error), error["history"][0]["parts"]) == ("failed", [{"text": "Order"}])
    said = error["status"]["message"]
    assert "Too many." in said["parts"][0]["text"]
    assert said["metadata"]["waybill"]["error"] == {
        "type": "InvalidParams",
        "message": "Too many.",
        "metadata": {"sku": "B-7"},
        "details": [FIELDS],
    }
    assert team.server.request("GET", f"/api/v1/tasks/{reply['id']}", key=team.server.key()).status_code == 404


def test_direct_calls_are_counted_in_the_overview(team, name):
    with contextlib.closing(Visitor(team.server.url, team.key)) as visitor:
        page = visitor.get("/", follow_redirects=True).text
    figures = [re.sub(r"</?a\b[^>]*>", "", line) for line in page.splitlines() if "<dt>" in line]
    for figure in ("Tasks</dt><dd>3 ", "Failed or rejected</dt><dd>1 ", "Spent</dt><dd>$0.75 "):
        assert any(figure in line for line in figures), figures


def test_a2a_does_not_show_direct_calls(team, name):
    reply, error, real = listed(team, name)
    page = team.server.call(name, "ListTasks", key=team.key)
    assert ([each["id"] for each in page["tasks"]], page["totalSize"]) == ([real["id"]], 1)
    for row in (reply, error):
        assert error_of(team.server.rpc(name, "GetTask", {"id": row["id"]}, key=team.key)) == "TASK_NOT_FOUND"
