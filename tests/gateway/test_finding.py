"""Finding tasks by their words, short id, time and reason."""

import base64
import json

import pytest

from foundation.engines import postgres_engine, sqlite_engine
from gateway.rules.summary import request_text, summary_of, words_of
from gateway.store import listing
from gateway.store.tables import task_words
from tests.support.scripted_agent import message, task
from waybill.locations import STORE


def command(*parts):
    return json.dumps({"kind": "message", "request": {"message": {"parts": parts}}}, ensure_ascii=False).encode()


def found(team, key=None, **query):
    response = team.server.request("GET", "/api/v1/tasks", params=query, key=key or team.key)
    assert response.is_success, response.text
    return response.json()


def ids(team, **query):
    return [row["id"] for row in found(team, **query)["tasks"]]


def test_a_summary_is_one_line_of_the_texts_data_and_file_names():
    parts = {"text": " Pay\r\n\x1b[31mnow\0"}, {"data": {"sum": 12}}, {"raw": "AAAA", "filename": "bill.pdf"}
    assert request_text(command(*parts)) == 'Pay [31mnow {"sum":12} bill.pdf'
    assert summary_of(request_text(command({"text": "é" * 3_000_000}))) == "é" * 199 + "…"
    assert request_text(b"(damaged)") == request_text(b'{"kind":"look"}') == request_text(b"") == ""


@pytest.mark.parametrize(
    ("text", "search"),
    [
        ("Invoice #4711, re-sent", "4711 INVOICE sent"),
        ("Zürich Straße", "ZURICH strasse"),
        ("order_id café", "order cafe\u0301"),
        ("请查一下发票号码A12", "发票号 a12"),
        ("Счёт за май", "счет"),
    ],
)
def test_words_match_whatever_their_case_accents_and_script(text, search):
    assert set() < set(words_of(search)) <= set(words_of(text))


def test_tasks_are_found_by_words_short_id_time_and_reason(team):
    server, name = team.server, team.member()
    texts = "Invoice 4711 from Zürich", "invoice 4712", "Where is my parcel? 100%"
    team.scripts = {text: [[task("completed")]] for text in (*texts, "receipt", "invoice 4711")}
    team.scripts["Hello there"] = [[message("Hi.")]]
    first, second, third = (server.send(name, text, key=team.key)["id"] for text in texts)
    server.send(name, "Hello there", key=team.key)
    costly = server.send(team.member(priceUsd=2), "Buy", key=team.key, metadata={"waybill": {"budget": {"usd": 1}}})
    scan = {"raw": base64.b64encode(bytes(300_000)).decode(), "filename": "scan.png"}
    with_file = server.send(name, "", key=team.key, parts=[scan, {"text": "receipt"}])["id"]
    others = server.send(name, "invoice 4711", key=server.key())["id"]

    assert ids(team, q="INVOICE") == [second, first]
    assert ids(team, q="zurich, invoice") == ids(team, q=first[-8:]) == ids(team, q=f" {first.upper()} ") == [first]
    assert ids(team, q="invoice parcel") == ids(team, q="%") == ids(team, q=others[-8:]) == []
    assert ids(team, q="invoice 4711", key=server.admin_key, agent=name) == [others, first]
    assert ids(team, q="scan receipt") == [with_file]
    assert [(row["direct"], row["summary"]) for row in found(team, q="hello")["tasks"]] == [(True, "Hello there")]
    assert ids(team, reason="budget") == ids(team, state="rejected", q="buy") == [costly["id"]]

    rows = {row["id"]: row for row in found(team)["tasks"]}
    assert [rows[each]["summary"] for each in (first, second, third)] == list(texts)
    assert ids(team, since=rows[second]["updatedAt"], until=rows[third]["updatedAt"]) == [second]

    page = found(team, q="invoice", limit=1)
    assert (page["total"], page["totalIsCapped"], found(team, limit=1)["total"]) == (2, False, 6)
    rest = found(team, q="invoice", limit=1, cursor=page["next"])
    assert ([row["id"] for row in rest["tasks"]], rest["next"], rest["total"]) == ([first], None, 2)
    for bad in ({"reason": "whim"}, {"since": "yesterday"}, {"q": "a\0"}, {"q": "a", "cursor": "x"}):
        assert server.request("GET", "/api/v1/tasks", params=bad).status_code == 400


def test_an_admins_filter_by_agent_has_every_callers_tasks_and_those_handed_to_it(team):
    admin, name, other = team.server.admin_key, team.member(), team.member()
    done = [task("completed")]
    direct = [team.send(name, done, key=key)["id"] for key in (team.key, team.server.key(), team.server.key())]
    handed = team.send(other, [task("completed", metadata={"waybill": {"handoff": {"to": name}}})], wait=False)
    team.show_when(handed, activeAgent=name)
    page = found(team, admin, agent=name, limit=3)
    rest = ids(team, key=admin, agent=name, cursor=page["next"])
    assert ([row["id"] for row in page["tasks"]] + rest, page["total"]) == ([handed["id"], *direct[::-1]], 4)
    assert ids(team, key=admin, agent=team.member()) == []


def test_among_many_tasks_a_search_takes_the_newest_matches(team, monkeypatch):
    server, name = team.server, team.member()
    team.scripts = {"red": [[task("completed")]] * 4, "blue": [[task("completed")]]}
    sent = [server.send(name, text, key=team.key)["id"] for text in ("red", "red", "red", "red", "blue")]
    assert ids(team, q="red") == sent[3::-1]
    url = server.env.get("WAYBILL_DATABASE")
    engine = postgres_engine(url) if url else sqlite_engine(server.data_dir / STORE)
    monkeypatch.setattr(listing, "MOST_COUNTED", 2)
    with engine.connect() as connection:
        words = {row.task_id: set(row.hashes.split()) for row in connection.execute(task_words.select())}
        everybody = listing.Selection()
        newest = listing.search(connection, everybody, list(words[sent[0]] & words[sent[1]]), "", 2)
        assert ([each.id for each in newest.tasks], newest.total) == ([sent[3], sent[2]], 3)
        assert listing.counted_page(connection, everybody, "", 1).total == 3
    engine.dispose()


def test_the_command_line_takes_the_filters_and_shows_the_request(lite):
    for text in ("Quince jam", "Quince\njelly"):
        lite.scripts[text] = [[task("completed")]]
        lite.server.send(lite.member(), text)
    listed = lite.server.cli("tasks", "list", "-q", "quince", "--since", "1h", "--limit", 1)
    assert "Quince jelly" in listed.stdout and "1 of 2" in listed.stderr
