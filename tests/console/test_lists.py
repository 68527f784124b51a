import uuid

from tests.support.console import Visitor
from tests.support.scripted_agent import Hold, task
from tests.support.waiting import wait_for
from waybill.console.lists import page_links, through_last_day

STREAM = "SendStreamingMessage"


def test_the_way_back_retraces_the_way_forward_and_its_links_stay_short():
    queries = [{}]
    for number in range(2, 40):
        queries.append({name: str(value) for name, value in page_links(queries[-1], f"c{number}").next.items()})
    assert len(queries[-1]["back"].split()) == 20
    assert [page_links(query, None).number for query in queries] == list(range(1, 40))
    assert [page_links(query, None).previous for query in queries[:2]] == [None, {}]
    assert [page_links(query, None).previous["cursor"] for query in queries[2:]] == [f"c{n}" for n in range(2, 39)]


def test_a_last_day_is_taken_in_whole_and_a_time_is_left_as_it_is():
    assert through_last_day({"until": "2030-01-31"}) == {"until": "2030-02-01"}
    for until in ("2030-01-31T10:00", "9999-12-31", "soon", ""):
        assert through_last_day({"until": until}) == {"until": until}


def test_the_queue_and_the_groups_of_states_are_read_on_both_stores(each_server, scripted_agent):
    scripted_agent.on(STREAM, task("failed")).on(STREAM, task("working"), hold := Hold())
    name, key = each_server.register(scripted_agent, maxTasks=1, queueSeconds=300), each_server.key()
    failed, working = each_server.send(name, "1", key=key), each_server.send(name, "2", key=key, wait=False)
    hold.wait_until_reached()
    queued = each_server.send(name, "3", key=key, wait=False)

    def listed(query):
        return {each["id"] for each in each_server.api("GET", f"/tasks?{query}", key=key)["tasks"]}

    (queue,) = wait_for(lambda: each_server.api("GET", "/queue", key=key)["queues"], "a queue")
    assert (queue["agent"], queue["tasks"], queue["callers"]) == (name, 1, 1)
    assert listed(f"state=queued&agent={name}") == {queued["id"]}
    assert listed("state=unfinished") == {working["id"], queued["id"]}
    assert listed("state=failed-or-rejected&reason=none") == {failed["id"]}
    assert each_server.api("GET", "/queue", key=each_server.key())["queues"] == []
    each_server.api("DELETE", f"/agents/{name}")


def test_a_wrong_filter_or_form_gets_a_page_that_explains(server):
    admin, workspace = Visitor(server.url, server.admin_key), f"/workspaces/w{uuid.uuid4().hex[:8]}"
    server.api("PUT", workspace, {})
    paths = ["/tasks?since=x", "/tasks?reason=x", "/audit?until=1-1", "/audit?target=%00", "/policies?caller=%00"]
    paths += ["/queue?cursor=x", f"{workspace}?month=13", f"{workspace}/export?by=x", "/partners/nobody"]
    answers = [
        *map(admin.get, paths),
        admin.get("/wire", params={"task": "no-such-task"}, follow_redirects=True),
        admin.submit(workspace, monthly_usd="nan"),
        admin.submit(workspace, open_tasks="0"),
        admin.submit("/agents/nobody/weights", **{"backend": "a", "weight a": "1.5"}),
        *(admin.submit("/catalogs", act=act, catalog="\0") for act in ("follow", "unfollow", "reread", "x")),
    ]
    for answer in answers:
        assert 400 <= answer.status_code < 500 and 'role="alert"' in answer.text, answer.request
    assert "The first date should be a date, such as 2030-01-31." in answers[0].text
    assert "The tasks a month should be a whole number." in admin.submit(workspace, monthly_tasks="1.5").text
    assert "The address must be filled in." in admin.submit("/register", url=" ").text
