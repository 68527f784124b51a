"""Detectors, and the scan of messages and streams, with no server."""

import base64
import subprocess
import sys

import pytest
from pydantic import ValidationError

from a2a_wire.types import Artifact, ArtifactUpdate, Message, Part, Role, StatusUpdate, Task, TaskState, TaskStatus
from gateway.policies.rules import Rules
from gateway.policies.scan import Scan
from gateway.policies.settings import PolicySettings
from gateway.policies.streams import StreamScan
from gateway.rules.carriers import carriers_of

CARD = "4111 1111 1111 1111"
KEY = "-----BEGIN RSA PRIVATE KEY-----\nMIIEow IBAAK\nCAQEA==\n-----END RSA PRIVATE KEY-----"
PLANTED = [
    ("card_number", CARD),
    ("card_number", "5555555555554444"),
    ("card_number", "3782-822463-10005"),
    ("card_number", CARD.replace(" ", "\N{NO-BREAK SPACE}")),
    *(("card_number", CARD.replace(" ", gap)) for gap in (".", " - ", "_", "%20")),
    ("card_number", "4111 1111\r\n1111 1111"),
    ("card_number", "41111111 11111111"),
    ("card_number", CARD.translate({ord("0") + digit: ord("\N{FULLWIDTH DIGIT ZERO}") + digit for digit in range(10)})),
    ("iban", "DE89 3704 0044 0532 0130 00"),
    ("iban", "gb82west12345698765432"),
    ("email", "zoë.o+tag@mail.example.com"),
    ("secret", "AKIA" + "IOSFODNN7EXAMPLE"),
    ("secret", "Bearer " + "a1b2" * 8),
    ("secret", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl"),
    ("secret", KEY),
    ("pattern 1", "EMP-123456"),
]


def scan(**settings):
    settings = settings or {"detect": ["secret", "email", "card_number", "iban"], "patterns": ["EMP-[0-9]{6}"]}
    return Scan(Rules({"p": PolicySettings(**settings)}, "a", "result", b"salt"))


def said(text, number=0):
    return Message(message_id=f"m{number}", role=Role.AGENT, parts=[Part(text=text)])


def status(message=None, state=TaskState.WORKING):
    return StatusUpdate(task_id="t", context_id="", status=TaskStatus(state=state, message=message))


def chunk(text, artifact_id="a", name="", **flags):
    artifact = Artifact(artifact_id=artifact_id, name=name, parts=[Part(text=text)])
    return ArtifactUpdate(task_id="t", context_id="", artifact=artifact, **flags)


def text_in(events):
    return "".join(part.text for event in events for carrier in carriers_of(event) for part in carrier.parts)


DONE = status(state=TaskState.COMPLETED)
WAYS = {
    "appended": lambda text, number: chunk(text, append=number > 0),
    "fresh-ids": lambda text, number: chunk(text, f"a{number}", "answer", last_chunk=True),
    "fresh-appends": lambda text, number: chunk(text, f"a{number}", "answer", append=True, last_chunk=True),
    "nameless": lambda text, number: chunk(text, f"a{number}"),
    "statuses": lambda text, number: status(said(text, number)),
    "messages": lambda text, number: said(text),
}


@pytest.mark.parametrize(("name", "planted"), PLANTED)
def test_a_match_is_cut_and_the_decision_does_not_quote_it(name, planted):
    scanning = scan()
    assert scanning.text(f"Ünïcode: {planted}, then more.") == f"Ünïcode: [redacted: {name}], then more."
    assert [each.reason for each in scanning.take_decisions()] == [f"Found: {name}."]


@pytest.mark.parametrize(
    "text",
    [
        "4111 1111 1111 1112",
        "DE88 3704 0044 0532 0130 00",
        "1700000000000004",
        "0.4111111111111111",
        "4111.1111 1111.1111",
        "41111111.11111111",
        "4111\n1111\n1111\n1111",
        "EAN 4006381333023",
        "77a84fa0-1ef3-4111-1111-11111111e3d2",
        "d41d8cd94111111111111111ecf8427e",
        "4 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1",
        "risk-assessment-of-the-whole-quarter",
        "meet @ noon",
    ],
)
def test_what_fails_its_checksum_or_only_looks_alike_is_left(text):
    scanning = scan()
    assert (scanning.text(text), scanning.take_decisions()) == (text, [])


def test_a_card_number_is_found_beside_other_numbers():
    assert scan().text(f"2024 {CARD} 12 27") == "2024 [redacted: card_number] 12 27"
    assert scan().text(f"1.{CARD}") == "1.[redacted: card_number]"


@pytest.mark.parametrize(
    ("given", "left"),
    [
        ("pay%204111111111111111", "pay%20[redacted: card_number]"),
        ("ann%40example.com", "[redacted: email]"),
        ("EMP%2D123456", "[redacted: pattern 1]"),
        ("a%20b", "a%20b"),
    ],
)
def test_a_url_is_read_as_its_server_would(given, left):
    assert scan().parts([Part(url=f"https://a.test/?q={given}")]) == [Part(url=f"https://a.test/?q={left}")]


@pytest.mark.parametrize("content", [f";base64,{base64.b64encode(CARD.encode()).decode()}", f",{CARD}"])
def test_a_data_url_is_read_as_a_file(content):
    (part,) = scan().parts([Part(url=f"data:text/csv{content}")])
    assert (part.url, part.media_type, base64.b64decode(part.raw)) == (None, "text/csv", b"[redacted: card_number]")


def test_keys_and_ids_that_match_stay_apart():
    assert scan().value({"a@example.com": 1, "b@example.com": 2}) == {
        "[redacted: email]": 1,
        "[redacted: email] (2)": 2,
    }
    given = ["<1@example.com>", "<2@example.com>", "<1@example.com>"]
    messages = [scan().chunks([said("Hi").replace(message_id=each)])[0].message_id for each in given]
    artifacts = [scan().chunks([chunk("Hi", each, "name").artifact])[0].artifact_id for each in given]
    assert messages == artifacts
    assert messages[0] == messages[2] != messages[1]
    assert "example" not in "".join(messages)


def test_keys_and_numbers_of_data_are_read():
    cut = "[redacted: card_number]"
    data = {CARD: [4111111111111111, 4111111111111111.0, 2, 2.5, True, None]}
    assert scan().value(data) == {cut: [cut, cut, 2, 2.5, True, None]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_text_file_keeps_its_encoding(encoding):
    (part,) = scan().parts([Part(raw=base64.b64encode(f"Zoë;{CARD}\r\n".encode(encoding)).decode())])
    assert base64.b64decode(part.raw).decode(encoding) == "Zoë;[redacted: card_number]\r\n"


def test_a_file_that_is_not_text_counts_as_a_match_unless_it_is_to_pass():
    image = Part(raw=base64.b64encode(b"\x89PNG\r\n\x1a\n\0\0").decode())
    assert scan().parts([image]) == [Part(text="[redacted: a file that cannot be read]")]
    assert scan(detect=["email"], unreadable_files="pass").parts([image]) == [image]


def test_a_pattern_that_would_make_a_backtracking_engine_hang_does_not():
    assert scan(patterns=["(a+)+b"]).text("a" * 100_000) == "a" * 100_000


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("name", "planted"), PLANTED)
def test_a_match_is_cut_wherever_a_stream_splits_it(way, name, planted):
    settings = {"patterns": ["EMP-[0-9]{6}"]} if name == "pattern 1" else {"detect": [name]}
    rules, text = scan(**settings).rules, f"It is {planted}, yes."
    for pieces in [list(text), *([text[:at], text[at:]] for at in range(5, len(text), 3))]:
        stream = StreamScan(Scan(rules))
        stream.add(status())
        events = [*(WAYS[way](piece, number) for number, piece in enumerate(pieces)), DONE]
        passed = [each for event in events for each in stream.add(event)]
        assert (text_in(passed), len(passed), passed[-1]) == (f"It is [redacted: {name}], yes.", len(events), DONE)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("name", "planted"), PLANTED)
def test_a_split_match_is_cut_though_the_whole_follows_it(way, name, planted):
    stream = StreamScan(scan())
    events = [*(WAYS[way](piece, number) for number, piece in enumerate([*planted, planted])), DONE]
    passed = text_in([each for event in events for each in stream.add(event)])
    assert set(passed.split("]")) == {f"[redacted: {name}", ""}


@pytest.mark.parametrize("place", range(3))
def test_a_file_beside_a_split_match_does_not_hide_it(place):
    parts, file = [Part(text=CARD[:6]), Part(text=CARD[6:])], Part(raw=base64.b64encode(b"1,2").decode())
    parts.insert(place, file)
    left = scan().parts(parts)
    assert (left.pop(place), left) == (file, [Part(text="[redacted: card_number]"), Part(text="")])


def test_a_chunk_waits_only_while_it_may_end_in_half_a_match():
    stream = StreamScan(scan(detect=["card_number", "email"]))
    assert stream.add(status(said("Thinking"))) == [status()]
    assert text_in(stream.add(chunk("One, "))) == "One, "
    assert text_in(stream.add(chunk("4111 ", append=True))) == ""
    assert text_in(stream.add(chunk("apples, ", append=True))) == "4111 apples, "
    assert text_in(stream.add(DONE)) == "Thinking"


@pytest.mark.parametrize(
    "opening",
    [
        [chunk("x ", "a"), chunk("y ", "b"), chunk(CARD[:9], "a", append=True), chunk("z", "b", append=True)],
        [chunk("x ", "a"), chunk(CARD[:9], "a", append=True), chunk("y ", "b")],
        [chunk(f"x {CARD[:9]}", "a"), chunk("y ", "b"), chunk("z ", "c")],
        [Task(id="t", status=status().status, artifacts=[chunk(f"x {CARD[:9]}").artifact, chunk("y ", "b").artifact])],
    ],
)
def test_artifacts_that_are_written_side_by_side_are_read_apart(opening):
    stream = StreamScan(scan(detect=["card_number"]))
    passed = [each for event in [*opening, chunk(CARD[9:], "a", append=True), DONE] for each in stream.add(event)]
    written = [each for event in passed for each in carriers_of(event) if each.artifact_id == "a"]
    assert "".join(part.text for each in written for part in each.parts) == "x [redacted: card_number]"


def test_an_artifact_that_waits_keeps_its_place():
    stream, title, body = StreamScan(scan(detect=["email"])), chunk("Title", "a", "title"), chunk("Body, ", "b", "body")
    assert [each for event in (title, body, DONE) for each in stream.add(event)] == [
        chunk("", "a", "title"),
        body,
        title,
        DONE,
    ]
    snapshot = Task(id="t", status=status().status, artifacts=[title.artifact, body.artifact])
    assert text_in(StreamScan(scan(detect=["email"])).add(snapshot)) == ""


def test_a_long_key_is_cut_whole_from_a_stream_of_small_chunks():
    stream, text = StreamScan(scan(detect=["secret"])), KEY.replace("CAQEA", "QUJD" * 800)
    events = [*(chunk(each, append=True) for each in text), DONE]
    assert text_in(each for event in events for each in stream.add(event)) == "[redacted: secret]"


def test_half_a_match_at_the_end_of_a_snapshot_waits_for_the_stream_that_follows():
    stream, parts = StreamScan(scan(detect=["card_number"])), [Part(text="It is "), Part(text=CARD[:14])]
    snapshot = Task(id="t", status=status(said(CARD[:9])).status, artifacts=[Artifact(artifact_id="a", parts=parts)])
    assert text_in(stream.add(snapshot)) == "It is "
    assert text_in(stream.add(chunk(CARD[14:] + ",", append=True))) == "[redacted: card_number],"
    assert text_in(stream.add(status(said(CARD[9:] + "!", 1)))) == "[redacted: card_number]!"


def test_an_artifact_that_is_sent_anew_as_it_grows_never_shows_half_a_match():
    stream = StreamScan(scan(detect=["card_number"]))
    events = [*(chunk(f"It is {CARD[:size]}") for size in (9, 14, 19)), DONE]
    assert text_in(each for event in events for each in stream.add(event)) == "It is [redacted: card_number]"


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({}, "needs `detect`, `patterns` or `url`"),
        ({"patterns": ["a", "(?<=a)b"]}, "pattern 2 is not in RE2's syntax"),
        ({"patterns": ["[0-9]*"]}, "matches an empty text"),
        ({"url": "http://127.0.0.1/", "action": "log"}, "`action` has no effect with `url`"),
        ({"url": "opa:8181"}, "must be an http"),
    ],
)
def test_a_policy_that_cannot_work_is_refused_with_the_cause(settings, complaint):
    with pytest.raises(ValidationError, match=complaint):
        PolicySettings(**settings)


def test_re2_is_not_loaded_while_no_policy_is_set():
    code = "import sys, waybill.assembly; sys.exit('re2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
