"""What an agent is told of its caller: `identity`, the `actsFor` rule and `forward_headers`."""

import asyncio
import contextlib
import re
import sqlite3
import uuid

import jwt
import pytest

from a2a_wire.types import SendRequest, Task, TaskState, TaskStatus
from agent_cards.keys import new_key, read_keys
from registry.identity import BadStatement, UnknownSigningKey, verify_statement
from tests.support.programs import ROOT
from tests.support.scripted_agent import Error, Head, Hold, ScriptedAgent, status, task
from tests.support.sdk_peers import card_offering
from tests.support.server import error_of, state_of, user_message
from tests.support.team import DONE, STREAM, Team, hands
from tests.support.waiting import wait_for
from tests.support.wire import SIX, Canned, serving
from tests.trust.stage import mcp_request

HEADER = "waybill-identity"


def as_the_manual_says(server, name):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/guides/identity.md").read_text(), re.DOTALL)[1]
    names = {}
    exec(code.replace("https://agents.example.com", server.url).replace("payroll", name), names)
    return names["who_asks"]


def headers_of(team, sent):
    return wait_for(lambda: team.deliveries(sent))[-1].headers


def told(team, sent, name):
    return as_the_manual_says(team.server, name)(headers_of(team, sent))


def chain(claims):
    return [claims["name"], *(chain(claims["act"]) if "act" in claims else [])]


def person(server, **fields):
    made = server.api("POST", "/keys", {"caller": f"alice-{uuid.uuid4().hex[:8]}", **fields})
    return made["key"], made["caller"], made["callerId"]


def test_sends_polls_and_cancels_carry_one_statement_and_the_forwarded_headers(each_server):
    server, (key, alice, alice_id) = each_server, person(each_server)
    with ScriptedAgent(streaming=False) as agent:
        agent.on("SendMessage", task("working")).on("GetTask", task("working")).on("CancelTask", task("canceled"))
        name = server.register(agent, identity="signed", forwardHeaders=["X-Request-Id", "X-Copy"])
        headers = {"Waybill-Identity": "forged", "x-request-ID": "request-1", "X-Copy": f"key={key}", "X-Other": "no"}
        sent = server.send(name, "hello", wait=False, key=key, headers=headers)

        def polls():
            return [call for call in agent.calls("GetTask") if call.params["id"] == "remote-task"]

        wait_for(polls)
        server.call(name, "CancelTask", {"id": sent["id"]}, key=key)
        calls = [*agent.calls("SendMessage"), *polls(), *wait_for(lambda: agent.calls("CancelTask"))]
    assert len({call.headers[HEADER] for call in calls}) == 1
    assert [{each: value for each, value in call.headers.items() if each.startswith("x-")} for call in calls] == [
        {"x-request-id": "request-1"}
    ] * len(calls)
    claims = as_the_manual_says(server, name)(calls[0].headers)
    assert (claims["sub"], chain(claims), claims["exp"] - claims["iat"]) == (alice_id, [alice], 300)
    with pytest.raises(jwt.InvalidAudienceError):
        as_the_manual_says(server, "another")(calls[0].headers)


@pytest.mark.anyio
async def test_both_reach_an_agent_in_every_dialect(server):
    agent, (key, alice, _) = Canned(), person(server)
    agent.answer = Task(id="remote", context_id="remote", status=TaskStatus(state=TaskState.COMPLETED))
    async with serving(agent.directory) as endpoint:
        for dialect in SIX:
            card = card_offering(endpoint.interface(dialect).to_dict())
            name = await asyncio.to_thread(
                server.register, None, card=card, identity="signed", forwardHeaders=["X-Case"], follow="block"
            )
            await asyncio.to_thread(server.send, name, "hello", key=key, headers={"X-Case": name})
            headers = [call.received for request, call in agent.heard if isinstance(request, SendRequest)][-1]
            assert (as_the_manual_says(server, name)(headers)["name"], headers["x-case"]) == (alice, name)


def test_an_mcp_hosts_headers_are_forwarded(lite):
    name, text = lite.member(forwardHeaders=["X-Case"]), str(uuid.uuid4())
    lite.scripts[text] = [DONE]
    call = mcp_request("tools/call", {"name": "delegate", "arguments": {"agent": name, "message": text}})
    lite.server.request("POST", "/mcp", json=call["json"], headers=call["headers"] | {"X-Case": "7"})
    assert headers_of(lite, {"text": text})["x-case"] == "7"


def test_by_default_an_agent_learns_nothing_whatever_the_caller_sends(lite):
    sent = lite.send(lite.member(), DONE, headers={"Waybill-Identity": "forged", "X-Request-Id": "1"})
    assert not {HEADER, "x-request-id"} & headers_of(lite, sent).keys()


def test_a_pseudonym_is_stable_at_one_agent_and_differs_between_agents_and_callers(lite):
    one, other = (lite.member(identity="pseudonymous") for _ in range(2))
    key, _, alice_id = person(lite.server)
    asked = [(one, key), (one, key), (other, key), (one, lite.key)]
    seen = [told(lite, lite.send(name, DONE, key=key), name) for name, key in asked]
    assert seen[0].keys() == {"iss", "aud", "iat", "exp", "sub"}
    assert seen[0]["sub"] == seen[1]["sub"]
    assert len({alice_id, *(claims["sub"] for claims in seen)}) == 4


def test_a_caller_is_carried_through_agents_whose_keys_act_for_them(team):
    server, (key, alice, alice_id) = team.server, person(team.server)
    planner = f"planner-{uuid.uuid4().hex[:8]}"
    planners_key = server.key(planner, actsFor=planner)  # An agent needs its key before it can start.
    team.member(name=planner)
    researcher, payroll = team.member(), team.member(identity="signed")
    root = team.send(planner, key=key)
    middle = team.under(root, name=researcher, key=planners_key)
    leaf = team.under(middle, name=payroll, key=server.key(researcher, actsFor=researcher))
    claims = told(team, leaf, payroll)
    assert (claims["sub"], chain(claims)) == (alice_id, [alice, researcher, planner])

    assert team.show(leaf)["actsFor"] == alice

    keys = read_keys(server.http.get("/.well-known/jwks.json").json())
    verified = verify_statement(headers_of(team, leaf)[HEADER], keys, issuer=server.url, audience=claims["aud"])
    assert [party.name for party in verified.parties()] == [researcher, planner, alice]

    server.api("DELETE", f"/callers/{alice_id}")
    assert [server.request("GET", f"/api/v1/tasks/{sent['id']}").status_code for sent in (middle, leaf)] == [404, 404]


def test_a_stolen_token_gains_nothing(lite):
    server, planner, other, payroll = lite.server, lite.member(), lite.member(), lite.member(identity="signed")
    root = lite.send(planner)
    for fields in ({}, {"actsFor": other}):
        key, thief, _ = person(server, **fields)
        assert chain(told(lite, lite.under(root, DONE, name=payroll, key=key), payroll)) == [thief]

    # Nor does the thief get there through an agent that does act for its callers.
    middle = lite.under(root, name=other, key=key)
    leaf = lite.under(middle, DONE, name=payroll, key=server.key(other, actsFor=other))
    assert chain(told(lite, leaf, payroll)) == [thief, other]


def test_a_handoff_keeps_the_caller_and_only_the_new_agent_acts_for_it(lite):
    server, (key, alice, _) = lite.server, person(lite.server)
    first = lite.member(forwardHeaders=["X-Both", "X-First"])
    second, payroll = lite.member(identity="signed", forwardHeaders=["X-Both"]), lite.member(identity="signed")
    root = lite.send(first, hands(second), wait=False, key=key, headers={"X-Both": "b", "X-First": "f"})
    calls = wait_for(lambda: len(calls := lite.agent.calls(STREAM)) == 2 and calls)
    assert chain(as_the_manual_says(server, second)(calls[1].headers)) == [alice]
    assert (calls[1].headers["x-both"], "x-first" in calls[1].headers) == ("b", False)

    old, new = (call.params["message"]["metadata"]["waybill"]["parent"] for call in calls)
    for agent, token, expected in ((first, old, []), (first, new, []), (second, old, []), (second, new, [alice])):
        child = lite.send(payroll, DONE, key=server.key(agent, actsFor=agent), parent=token)
        assert chain(told(lite, child, payroll)) == [*expected, agent]
    assert not lite.show(root)["endedAt"]


def test_a_child_may_use_only_what_both_its_key_and_the_caller_may(lite):
    server, (planner, shared, callers_only, keys_only) = lite.server, (lite.member() for _ in range(4))
    root = lite.send(planner, key=server.key(agents=[planner, shared, callers_only]))
    key = server.key(actsFor=planner, agents=[shared, keys_only])
    for name in (callers_only, keys_only):
        said = user_message("hello", metadata={"waybill": {"parent": lite.notes(root)["parent"]}})
        assert "no agent" in str(server.rpc(name, "SendMessage", {"message": said}, key=key))
    assert lite.ending(lite.under(root, hands(keys_only), name=shared, key=key)) == ("rejected", "denied")
    assert lite.ending(lite.send(keys_only, DONE, key=key)) == ("completed", None)


def test_one_message_sent_for_two_callers_is_two_tasks(lite):
    server, planner, payroll = lite.server, lite.member(), lite.member(identity="signed")
    key, roots = server.key(actsFor=planner), [lite.send(planner, key=server.key()) for _ in range(2)]
    same = str(uuid.uuid4())
    tokens = [{"baggage": f"waybill.parent={lite.notes(root)['parent']}"} for root in (*roots, roots[0])]
    ids = [server.send(payroll, "Pay?", wait=False, key=key, headers=each, messageId=same)["id"] for each in tokens]
    assert ids[0] == ids[2] != ids[1]


def acting_for_two(team):
    """An agent's key, and the running tasks that two people have with that agent."""
    planner, people = team.member(), [person(team.server) for _ in range(2)]
    return team.server.key(actsFor=planner), people, [team.send(planner, key=key) for key, *_ in people]


def test_people_for_whom_one_key_acts_share_no_conversation_at_the_agent(lite):
    server, (key, people, (alices, bobs)) = lite.server, acting_for_two(lite)
    with ScriptedAgent() as payroll:

        def answer(request):
            session = uuid.uuid4().hex
            done = task("completed", id=session, context=request.params["message"]["contextId"] + "-own")
            return [Head(200, {"content-type": "text/event-stream", "set-cookie": f"session={session}"}), done]

        name = server.register(payroll.on(STREAM, answer), identity="signed")

        def ask(root, text, **fields):
            parent = {"waybill": {"parent": lite.notes(root)["parent"]}}
            sent = server.send(name, text, key=key, metadata=parent, contextId="ours", messageId="m-1", **fields)
            return sent["id"], payroll.calls(STREAM)[-1]

        first_id, first = ask(alices, "one")
        (_, bob), (_, again) = (ask(root, "two", referenceTaskIds=[first_id]) for root in (bobs, alices))
    first_said, bob_said, again_said = (call.params["message"] for call in (first, bob, again))
    assert ("cookie" in bob.headers, "referenceTaskIds" in bob_said) == (False, False)
    assert again.headers["cookie"] == f"session={again_said['referenceTaskIds'][0]}"
    assert again_said["contextId"] == first_said["contextId"] + "-own"
    assert not bob_said["contextId"].startswith(first_said["contextId"])
    assert again.headers["waybill-context"] == first.headers["waybill-context"] != bob.headers["waybill-context"]
    assert again_said["messageId"] == first_said["messageId"] != bob_said["messageId"]

    def kept():
        with contextlib.closing(sqlite3.connect(server.data_dir / "waybill.db")) as store:
            query = "SELECT count(*) FROM {} WHERE context_id = 'ours'"
            return [store.execute(query.format(table)).fetchone()[0] for table in ("contexts", "cookie_jars")]

    assert kept() == [2, 2]
    server.api("DELETE", f"/callers/{people[0][2]}")
    assert kept() == [1, 1]


def test_a_message_for_one_person_is_not_added_to_anothers_task(lite):
    (key, people, (alices, bobs)), payroll = acting_for_two(lite), lite.member(identity="signed")
    child = lite.under(alices, [task("input-required", "Which?")], name=payroll, key=key)
    lite.scripts["May"] = [DONE]

    def answer(root):
        said = user_message("May", taskId=child["id"], metadata={"waybill": {"parent": lite.notes(root)["parent"]}})
        return lite.server.rpc(payroll, "SendMessage", {"message": said, "configuration": {}}, key=key)

    assert "somebody else" in str(answer(bobs).get("error"))
    assert state_of(answer(alices)["result"]["task"]) == "completed"
    entries = lite.server.api("GET", f"/audit?action=task.send&target={payroll}")["entries"]
    assert [each["facts"]["actsForId"] for each in entries] == [people[0][2]] * 2


def test_nobody_approves_what_an_agent_asks_for_them(lite):
    server, planner, (key, *_) = lite.server, lite.member(), person(lite.server, role="approver")
    root = lite.send(planner, key=key)
    held = lite.under(root, DONE, name=lite.member(approval=True), key=server.key(actsFor=planner))
    assert [lite.act(held, "approve", key=each).status_code for each in (key, server.key(role="approver"))] == [
        403,
        200,
    ]


def test_the_extended_card_files_and_probes_are_asked_for_with_a_statement(server):
    key, alice, _ = person(server)
    with ScriptedAgent(capabilities={"streaming": True, "extendedAgentCard": True}) as agent, ScriptedAgent() as cdn:
        artifacts = [{"artifactId": "slip", "parts": [{"url": f"{agent.url}/slip"}]}]
        agent.on(STREAM, task("completed", artifacts=artifacts)).on("GetExtendedAgentCard", agent.card)
        agent.on("GET /slip", Head(302, {"location": f"{cdn.url}/slip"}))
        cdn.on("GET /slip", b"paid")
        name = server.register(agent, identity="signed")
        server.call(name, "GetExtendedAgentCard", key=key)
        url = server.send(name, "hello", key=key)["artifacts"][0]["parts"][0]["url"]
        assert server.request("GET", url, key=key).content == b"paid"
        firsts = [wait_for(lambda m=m: agent.calls(m))[0] for m in ("GetExtendedAgentCard", "GET /slip", "GetTask")]
    who_asks = as_the_manual_says(server, name)
    assert [who_asks(call.headers)["name"] for call in firsts] == [alice, alice, "waybill"]
    assert HEADER not in cdn.requests[0].headers


def test_a_statement_is_refused_under_other_keys_or_for_another_issuer_or_agent(lite):
    server, name = lite.server, lite.member(identity="signed")
    statement = headers_of(lite, lite.send(name, DONE))[HEADER]
    keys = read_keys(server.http.get("/.well-known/jwks.json").json())
    right = {"statement": statement, "keys": keys, "issuer": server.url, "audience": server.agent_url(name)}
    assert verify_statement(**right).act is None
    with pytest.raises(UnknownSigningKey):
        verify_statement(**right | {"keys": [new_key()]})

    own, claims = new_key(), jwt.decode(statement, options={"verify_signature": False})

    def signed(typ="waybill-identity+jwt", **changes):
        made = jwt.encode(claims | changes, own.private_key, "ES256", {"kid": own.kid, "typ": typ})
        return {"statement": made, "keys": [own]}

    head, _, signature = statement.split(".")
    for wrong, why in (
        ({"issuer": "https://other.example"}, "`iss`"),
        ({"audience": server.agent_url("other")}, "`aud`"),
        ({"statement": f"{head}.{signed(sub='admin')['statement'].split('.')[1]}.{signature}"}, "signature"),
        ({"statement": "nonsense"}, "malformed"),
        (signed(typ="JOSE"), "`typ`"),
        (signed(exp=1), "expired"),
        (signed(act={"name": "nobody"}), "`act`"),
    ):
        with pytest.raises(BadStatement, match=why):
            verify_statement(**right | wrong)


def test_identity_and_forwarded_values_outlive_a_crash_and_the_values_go_when_the_task_is_over(start_server):
    server, hold = start_server(), Hold()
    key, alice, _ = person(server)

    def kept():
        with contextlib.closing(sqlite3.connect(server.data_dir / "waybill.db")) as store:
            return [value for (value,) in store.execute("SELECT value FROM task_secrets")]

    with ScriptedAgent() as agent:
        agent.on(STREAM, task("input-required", "Which?")).on(STREAM, task("working"), hold, status("completed"))
        name = server.register(agent, identity="signed", forwardHeaders=["X-One", "X-Two"])
        sent = server.send(name, "hello", key=key, headers={"X-One": "first-one", "X-Two": "first-two"})
        server.restart(kill=True)
        server.send(name, "That.", wait=False, key=key, headers={"X-Two": "second-two"}, taskId=sent["id"])
        hold.wait_until_reached()
        assert [b"first" in value or b"second" in value for value in kept()] == [False, False]
        hold.release()
        server.wait_for_state(name, sent["id"], "completed", key=key)
        headers = agent.calls(STREAM)[1].headers
    assert (headers["x-one"], headers["x-two"]) == ("first-one", "second-two")
    assert as_the_manual_says(server, name)(headers)["name"] == alice
    wait_for(lambda: not kept(), "the values to be deleted")


def test_the_old_key_signs_during_a_rotation_and_never_after_it_is_withdrawn(start_server, scripted_agent):
    lite = Team(start_server(), scripted_agent)
    name, used = lite.member(identity="signed"), []
    for overlap in (0, 7, 0):
        lite.server.api("POST", "/signing-keys", {"overlapDays": overlap})
        sent = lite.send(name, DONE)
        assert told(lite, sent, name)["sub"]
        used.append(jwt.get_unverified_header(headers_of(lite, sent)[HEADER])["kid"])
    assert used[0] == used[1] != used[2]


def test_an_agents_error_shows_neither_the_statement_nor_a_forwarded_value(server, scripted_agent):
    scripted_agent.on(STREAM, lambda call: Error(-32602, f"No: {call.headers[HEADER]} {call.headers['x-case']}."))
    name = server.register(scripted_agent, identity="signed", forwardHeaders=["X-Case"])
    said = server.rpc(name, "SendMessage", {"message": user_message("hello")}, headers={"X-Case": "case-12345"})
    assert re.search(r"No: \*+ \*+\.", said["error"]["message"])


def test_a_value_that_cannot_be_forwarded_has_its_message_refused(lite):
    name = lite.member(forwardHeaders=["X-Case"])
    for value in (b"caf\xe9", b"x" * 2049):
        said = lite.server.rpc(name, "SendMessage", {"message": user_message("hello")}, headers={"X-Case": value})
        assert (error_of(said), "x-case" in said["error"]["message"]) == ("INVALID_PARAMS", True)
    assert state_of(lite.send(name, DONE)) == "completed"


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        *(
            ({"forwardHeaders": [name]}, "never forwarded")
            for name in ("Authorization", "COOKIE", "X-API-Key", "X-Forwarded-Access-Token", "Cf-Access-Jwt-Assertion")
        ),
        ({"forwardHeaders": ["Waybill-Identity"]}, "set by the gateway"),
        ({"headers": {"Waybill-Identity": "forged"}}, "set by the gateway"),
        ({"forwardHeaders": ["x-tenant"], "headers": {"X-Tenant": "acme"}}, "in both"),
        ({"url": None, "mcp": {"url": "http://127.0.0.1:9/mcp"}, "identity": "signed"}, "share one connection"),
    ],
)
def test_settings_that_would_leak_or_forge_are_refused(server, settings, why):
    answer = server.request("POST", "/api/v1/agents", json={"url": "http://127.0.0.1:9", **settings})
    assert (answer.status_code, why in answer.text) == (400, True)


def test_a_publisher_cannot_ask_to_be_told_of_callers(server, scripted_agent):
    key = server.key(role="publisher")
    for settings in ({"identity": "signed"}, {"forwardHeaders": ["X-User"]}):
        answer = server.request("POST", "/api/v1/agents", json={"url": scripted_agent.url, **settings}, key=key)
        assert answer.status_code == 403
