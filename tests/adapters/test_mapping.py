"""Every state and kind of part, through the official clients, from an agent on the official SDK."""

import base64
import uuid

import pytest

from tests.support.mcp_hosts import typing


def base64_of(content):
    return base64.b64encode(content).decode()


async def test_the_answer_and_its_ids_are_in_both_the_text_and_the_structure(any_host, ask, name):
    answer = await any_host.call(ask, message="chunks 3")
    fields = answer.fields
    assert (fields["state"], fields["text"], fields["agent"], answer.is_error) == ("completed", "0 1 2 ", name, False)
    assert all(fields[field] in answer.text for field in ("text", "task_id", "context_id", "state"))


async def test_a_slow_task_gives_a_handle_that_get_task_redeems(any_host, ask, agent):
    gate = uuid.uuid4().hex
    handle = await any_host.call(ask, message=f"slow {gate}", query="?wait=0.2")
    assert handle.fields["state"] in ("submitted", "working")
    assert "get_task" in handle.text
    assert not handle.is_error
    agent.release(gate)
    done = await any_host.call("get_task", task_id=handle.fields["task_id"])
    assert (done.fields["state"], done.fields["text"]) == ("completed", "before after")


async def test_a_plain_host_gets_the_question_and_how_to_answer_it(any_host, ask):
    question = await any_host.call(ask, message="ask")
    task_id = question.fields["task_id"]
    assert (question.fields["state"], question.fields["text"]) == ("input-required", "Which colour?")
    assert f'task_id="{task_id}"' in question.text
    done = await any_host.call(ask, message="teal", task_id=task_id)
    assert (done.fields["task_id"], done.fields["text"]) == (task_id, "You chose teal")


async def test_a_host_with_elicitation_shows_a_form_and_the_request_is_sent_once(any_host, ask, agent):
    request = f"ask {uuid.uuid4().hex}"
    done = await any_host.call(ask, message=request, replies=[typing("teal")])
    assert (done.fields["state"], done.fields["text"]) == ("completed", "You chose teal")
    assert ["Which colour?" in form["message"] for form in done.asked] == [True]
    assert len(agent.heard(request)) == 1


async def test_a_declined_form_leaves_the_question_to_the_model(any_host, ask):
    question = await any_host.call(ask, message="ask", replies=[{"action": "decline"}])
    assert (question.fields["state"], len(question.asked)) == ("input-required", 1)
    assert (await any_host.call(ask, message="red", task_id=question.fields["task_id"])).fields[
        "text"
    ] == "You chose red"


async def test_a_plain_host_is_told_where_to_sign_in(any_host, ask):
    answer = await any_host.call(ask, message="sign-in never")
    assert answer.fields["state"] == "auth-required"
    assert "https://bank.invalid/in?s=1" in answer.text


async def test_signing_in_is_a_url_elicitation(any_host, ask):
    answer = await any_host.call(ask, message="sign-in never", replies=[{"action": "decline"}])
    assert [(asked["mode"], asked["url"]) for asked in answer.asked] == [("url", "https://bank.invalid/in?s=1")]
    assert answer.fields["state"] == "auth-required"


async def test_signing_in_is_never_a_form(any_host, ask):
    answer = await any_host.call(ask, message="auth", replies=[typing("hunter2")])
    assert (answer.fields["state"], answer.fields["text"], answer.asked) == ("auth-required", "Sign in first.", [])


@pytest.mark.parametrize(
    ("word", "state", "why"), [("fail", "failed", "It went wrong."), ("reject", "rejected", "Not for me.")]
)
async def test_a_task_that_ends_badly_is_an_error_with_the_reason(any_host, ask, word, state, why):
    answer = await any_host.call(ask, message=word)
    assert (answer.is_error, answer.fields["state"], answer.fields["text"]) == (True, state, why)
    assert why in answer.text


async def test_cancelling_succeeds_and_the_cancelled_task_is_an_error(any_host, ask, agent):
    request = f"slow {uuid.uuid4().hex}"
    task_id = (await any_host.call(ask, message=request, wait_seconds=0)).fields["task_id"]
    heard = agent.wait_to_hear(request)
    assert not (await any_host.call("cancel_task", task_id=task_id)).is_error
    after = await any_host.call("get_task", task_id=task_id)
    assert (after.is_error, after.fields["state"]) == (True, "canceled")
    assert heard.task_id in agent.canceled


async def test_status_messages_are_progress(any_host, ask, name):
    task_id = any_host.server.send(name, "report never", wait=False, key=any_host.key)["id"]
    for _ in range(100):
        if "Half way." in (await any_host.call("get_task", task_id=task_id, wait_seconds=0.3)).progress:
            return
    pytest.fail("The status message never came as progress.")


async def test_data_images_and_files_cross_both_ways(any_host, ask):
    files = [
        {"name": "dot.png", "media_type": "image/png", "base64": base64_of(b"\x89PNG dot")},
        {"name": "terms.pdf", "media_type": "application/pdf", "base64": base64_of(b"%PDF terms")},
        {"name": "far.csv", "media_type": "text/csv", "url": "https://files.invalid/far.csv"},
    ]
    answer = await any_host.call(ask, message="echo", data={"size": "XL", "rush": True}, files=files)
    assert answer.fields["data"] == {"size": "XL", "rush": True}
    assert '"size":"XL"' in answer.text
    assert [(image["mimeType"], image["data"]) for image in answer.blocks("image")] == [
        ("image/png", files[0]["base64"])
    ]
    kept, far = answer.blocks("resource_link")
    assert (kept["name"], far["uri"]) == ("terms.pdf", files[2]["url"])
    assert (await any_host.read(kept["uri"]))["blob"] == files[1]["base64"]
    assert [file["name"] for file in answer.fields["files"]] == ["dot.png", "terms.pdf", "far.csv"]


async def test_a_large_result_is_cut_and_the_whole_can_be_read(any_host, ask):
    whole = "é" * 600_000
    answer = await any_host.call(ask, message=whole)
    assert len(answer.text.encode()) < 32_000
    assert "cut to 15,000 of 600,000 characters" in answer.text
    (link,) = answer.blocks("resource_link")
    assert (await any_host.read(link["uri"]))["text"] == whole
