"""Deleting a task with its tree, erasing what was delegated for a caller, and each agent's retention."""

from tests.support.scripted_agent import Hold, status, task
from tests.support.team import Team
from tests.support.waiting import wait_for

DONE = [task("completed")]


def is_there(team, sent):
    return team.server.request("GET", f"/api/v1/tasks/{sent['id']}").status_code != 404


def delete(team, sent, key=None):
    return team.server.request("DELETE", f"/api/v1/tasks/{sent['id']}", key=key or team.key)


def test_a_finished_task_is_deleted_with_all_below_it_and_nothing_else(team):
    hold, other = Hold(), team.server.key()
    root = team.send(team.member(), [task(), hold, status("completed")], wait=False)
    sibling, child = team.under(root, DONE, key=other), team.under(root, key=other)
    grandchild = team.under(child, DONE, key=other)
    assert "The task is unfinished" in delete(team, root).text
    assert delete(team, sibling).status_code == 404
    assert delete(team, sibling, other).status_code == 204
    hold.release()
    team.ending(root)
    refused = delete(team, root)
    assert refused.status_code == 409 and "below" in refused.text
    assert [is_there(team, each) for each in (root, sibling, child, grandchild)] == [True, False, True, True]

    team.act(child, "cancel")
    assert delete(team, root).status_code == 204
    assert not any(is_there(team, each) for each in (root, child, grandchild))
    assert team.server.api("GET", "/tasks", key=other)["total"] == 0
    assert team.server.api("GET", "/audit?action=task.delete")["entries"][0]["facts"] == {"taskId": root["id"]}


def erase(team, sent):
    (caller,) = team.server.api("GET", f"/callers?name={team.show(sent)['caller']}")["callers"]
    team.server.api("DELETE", f"/callers/{caller['id']}")


def test_erasing_a_caller_erases_what_was_delegated_below_its_tasks(team):
    other, root = team.server.key(), team.send(team.member())
    erased = team.under(root, key=team.server.key())
    beside, below = team.under(root, DONE, key=other), team.under(erased, key=other)
    lowest = team.under(below, DONE, key=other)
    erase(team, erased)
    assert [is_there(team, each) for each in (root, beside, erased, below, lowest)] == [True, True, False, False, False]


def test_each_agent_keeps_its_tasks_for_its_own_time_and_erasure_reaches_past_an_expired_one(
    start_server, scripted_agent
):
    team = Team(start_server(config="retention_days = 0.00001\nlimits.requests_per_second = 0"), scripted_agent)
    hold, lasting, brief = Hold(), team.member(retentionDays=7), team.member(retentionDays=7)
    kept, shortened = team.send(lasting, DONE), team.send(brief, DONE)
    root = team.send(team.member(), [task(), hold, status("completed")], wait=False)
    child = team.under(root, DONE, name=lasting, key=team.server.key())
    team.server.api("DELETE", f"/agents/{lasting}")
    hold.release()
    wait_for(lambda: not is_there(team, root))
    assert all(is_there(team, each) for each in (kept, shortened, child))

    team.server.api("PATCH", f"/agents/{brief}", {"retentionDays": 0.000001})
    wait_for(lambda: not is_there(team, shortened))
    erase(team, kept)
    assert not is_there(team, child)


def test_the_command_asks_before_it_deletes(lite):
    sent = lite.send(lite.member(), DONE)
    assert "and all below it?" in lite.server.cli("tasks", "delete", sent["id"], input="y\n").stderr
    assert not is_there(lite, sent)
