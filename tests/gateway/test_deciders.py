"""Whoever comes second to a decision is told who was first."""

from concurrent.futures import ThreadPoolExecutor

import pytest


def act(server, task_id, verb, key, **body):
    return server.request("POST", f"/api/v1/tasks/{task_id}/{verb}", key=key, json=body)


@pytest.mark.parametrize(("verb", "done"), [("approve", "approved"), ("deny", "denied")])
def test_of_several_approvers_at_once_one_decides_and_the_others_learn_who(server, sdk_agent, verb, done):
    name = server.register(sdk_agent, approval=True)
    held, names = server.send(name, "hello")["id"], [f"{name}-approver-{number}" for number in range(4)]
    keys, seq = [server.key(each, role="approver") for each in names], server.api("GET", f"/tasks/{held}")["seq"]
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda key: act(server, held, verb, key, ifSeq=seq), keys))
    assert sorted(each.status_code for each in answers) == [200, 409, 409, 409]
    first = names[[each.status_code for each in answers].index(200)]
    late = [each for each in answers if each.is_error] + [act(server, held, "approve", keys[0])]
    assert {each.json()["detail"] for each in late} == {f"{first} has already {done} this task. Nothing was done."}
    assert act(server, held, verb, server.key(role="approver", agents=["other"]), ifSeq=seq).status_code == 404


def test_an_approver_is_told_of_a_cancel_and_nothing_of_a_task_that_was_never_held(server, sdk_agent):
    key = server.key(role="approver")
    held, asking = (server.send(server.register(sdk_agent, approval=on), "ask")["id"] for on in (True, False))
    seq = server.api("GET", f"/tasks/{asking}")["seq"]
    server.api("POST", f"/tasks/{held}/cancel")
    server.api("POST", f"/tasks/{asking}/answer", {"text": "red"})
    assert "no longer waits" in act(server, held, "approve", key).json()["detail"]
    assert act(server, asking, "approve", key, ifSeq=seq).status_code == 404
    assert "admin has already answered" in act(server, asking, "answer", None, text="blue", ifSeq=seq).json()["detail"]
