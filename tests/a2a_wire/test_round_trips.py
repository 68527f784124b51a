"""What one side writes in a dialect, the other reads back unchanged and with no repair."""

import base64
from datetime import UTC

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic_core import from_json, to_json

from a2a_wire import protobuf, types, v1
from a2a_wire.agent import Call
from a2a_wire.client.replies import ReplyReader
from a2a_wire.client.transport import Link
from a2a_wire.dialects import dialect_of
from a2a_wire.errors import InvalidParams, Unreadable
from a2a_wire.framing import SseFramer
from a2a_wire.operations import Operation
from a2a_wire.server.validation import read_request
from tests.support.wire import each_dialect

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=30, suppress_health_check=HealthCheck)

PROTOCOL_WORDS = [
    "kind",
    "type",
    "parts",
    "content",
    "file",
    "data",
    "status",
    "state",
    "role",
    "task",
    "value",
    "text",
]
words = st.sampled_from(PROTOCOL_WORDS) | st.text(max_size=6)
ids = st.text("abc-1:é ", min_size=1, max_size=6)
tokens = st.text("abc=1", max_size=6)


def made(model, **fields):
    return st.fixed_dictionaries(fields).map(model.model_validate)


def values(dialect):
    """Everything that the dialect can express. What it cannot is listed in docs/reference/protocol.md."""
    version, binding = dialect
    numbers = st.integers() | st.just(2**53 + 1) | st.floats(allow_nan=False, allow_infinity=False)
    if binding == "GRPC":
        numbers = st.integers(-(2**53), 2**53) | st.just(1.5)
    data = st.recursive(
        st.none() | st.booleans() | numbers | words,
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2),
        max_leaves=4,
    )
    metadata = st.none() | st.dictionaries(words, data, min_size=1, max_size=2)
    named = {"filename": words, "media_type": words}
    named_in_1_0 = named if version == "1.0" else {}
    parts = st.lists(
        made(types.Part, text=words, metadata=metadata, **named_in_1_0)
        | made(types.Part, data=data, metadata=metadata, **named_in_1_0)
        | made(types.Part, raw=st.binary(max_size=9).map(lambda raw: base64.b64encode(raw).decode()), **named)
        | made(types.Part, url=ids, metadata=metadata, **named),
        min_size=1,
        max_size=3,
    )
    uris = st.lists(ids, max_size=2).map(tuple)
    references = uris if version == "1.0" or binding == "JSONRPC" else st.just(())
    common = {"parts": parts, "metadata": metadata, "extensions": uris}
    message = made(
        types.Message,
        message_id=ids,
        role=st.sampled_from(types.Role),
        context_id=words,
        task_id=words,
        reference_task_ids=references,
        **common,
    )
    artifact = made(types.Artifact, artifact_id=ids, name=words, description=words, **common)
    moments = st.none() | st.datetimes(timezones=st.just(UTC))
    status = made(
        types.TaskStatus, state=st.sampled_from(types.TaskState), message=st.none() | message, timestamp=moments
    )
    artifacts = st.none() | st.lists(artifact, min_size=1, max_size=2)
    owned = {"context_id": ids, "metadata": metadata}
    task = made(types.Task, id=ids, status=status, artifacts=artifacts, history=st.lists(message, max_size=2), **owned)
    flags = {"append": st.booleans(), "last_chunk": st.booleans()}
    event = (
        task
        | message
        | made(types.StatusUpdate, task_id=ids, status=status, **owned)
        | made(types.ArtifactUpdate, task_id=ids, artifact=artifact, **flags, **owned)
    )
    hook = {
        "url": ids,
        "id": ids,
        "token": tokens,
        "authentication": st.none() | made(types.Authentication, scheme=st.just("Bearer"), credentials=tokens),
    }
    lengths = st.none() | st.integers(0 if version == "1.0" else 1, 2**31 - 1)
    configuration = made(
        types.SendConfiguration,
        accepted_output_modes=uris,
        task_push_notification_config=st.none() | made(types.PushConfig, **hook),
        history_length=lengths,
        return_immediately=st.booleans(),
    )
    one_config = made(types.PushConfigRequest, task_id=ids, id=ids)
    requests = {
        Operation.SEND: made(types.SendRequest, message=message, configuration=configuration, metadata=metadata),
        Operation.GET_TASK: made(types.GetTaskRequest, id=ids, history_length=lengths),
        Operation.CANCEL_TASK: made(types.CancelRequest, id=ids),
        Operation.SUBSCRIBE: made(types.SubscribeRequest, id=ids),
        Operation.CREATE_PUSH_CONFIG: made(types.PushConfig, task_id=ids, **hook),
        Operation.GET_PUSH_CONFIG: one_config,
        Operation.DELETE_PUSH_CONFIG: one_config,
        Operation.LIST_PUSH_CONFIGS: made(types.ListPushConfigsRequest, task_id=ids),
    }
    return event, requests


def carried(text, dialect, operation, direction):
    if dialect.binding != "GRPC":
        return from_json(text)
    kind = getattr(protobuf.rpcs_of(dialect)[operation], direction)
    return protobuf.decode(protobuf.encode(from_json(text), kind), kind, 64)


def same(left, right):
    """Equality alone takes 2 for 2.0, and 1 for true."""
    return left == right and sorted(left.to_json()) == sorted(right.to_json())


@each_dialect()
def test_every_event_round_trips(dialect):
    spoken = dialect_of(*dialect)

    @seeded
    @given(values(dialect)[0], st.booleans())
    def check(event, final):
        repairs = []
        text = spoken.encoding.write_event(types.Streamed(event, 1, final))
        reader = ReplyReader(Link(None, spoken, repairs.append, 1 << 20, 64), Operation.STREAM, Call())
        assert same(reader.event(carried(text, spoken, Operation.STREAM, "response")), event)
        assert repairs == []

    check()


@each_dialect()
def test_every_request_round_trips(dialect):
    spoken = dialect_of(*dialect)

    @seeded
    @given(st.fixed_dictionaries(values(dialect)[1]))
    def check(requests):
        for operation, request in requests.items():
            text = to_json(spoken.encoding.write_request(operation, request))
            assert same(read_request(spoken, operation, carried(text, spoken, operation, "request")), request)

    check()


@seeded
@given(values(("1.0", "JSONRPC"))[0])
def test_the_journal_reads_back_what_it_wrote(event):
    assert same(v1.read_event(v1.write_event(event)), event)


@seeded
@given(
    st.lists(st.lists(st.text("ab :{é", min_size=1).map(lambda text: f"<{text}>"), min_size=1, max_size=3), max_size=4),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(1, 9),
)
def test_sse_reads_the_same_however_its_bytes_are_cut(events, newline, size):
    lines = [line for data in events for line in (": note", *(f"data: {each}" for each in data), "")]
    body = "".join(line + newline for line in lines).encode()
    parser = SseFramer(1000)
    frames = [frame for start in range(0, len(body), size) for frame in parser.feed(body[start : start + size])]
    assert [frame.data.decode() for frame in frames] == ["\n".join(data) for data in events]
    assert list(parser.end()) == []


JUNK = [None, True, 0, 1.5, "", "x", [], [None], [[]], [{}], {}, {"a": 1}, {"kind": []}, {"data": 1}, {"text": {}}]


def mutations(document):
    """Copies of a document, each with one value replaced or removed."""
    for key in document if isinstance(document, dict) else range(len(document)):
        inner = mutations(document[key]) if isinstance(document[key], dict | list) else ()
        for replacement in (*JUNK, *inner):
            changed = document.copy()
            changed[key] = replacement
            yield changed
        changed = document.copy()
        del changed[key]
        yield changed


PARTS = [types.Part(text="a", metadata={"a": 1}), types.Part(raw="aGk=", filename="f"), types.Part(data=[1])]
MESSAGE = types.Message(message_id="m", role=types.Role.USER, parts=PARTS, extensions=("e",), task_id="t")
ARTIFACT = types.Artifact(artifact_id="a", parts=PARTS)
HOOK = types.PushConfig(url="u", id="c", task_id="t", token="k", authentication=types.Authentication(scheme="Bearer"))
JSON_DIALECTS = [("1.0", "JSONRPC"), ("0.3", "JSONRPC"), ("0.3", "HTTP+JSON")]


@each_dialect(dialects=JSON_DIALECTS)
def test_a_wrong_value_anywhere_in_a_request_is_refused_or_harmless(dialect):
    spoken = dialect_of(*dialect)
    configuration = types.SendConfiguration(task_push_notification_config=HOOK.replace(task_id=""), history_length=1)
    requests = {
        Operation.SEND: types.SendRequest(message=MESSAGE, configuration=configuration),
        Operation.GET_TASK: types.GetTaskRequest(id="t", history_length=1),
        Operation.CREATE_PUSH_CONFIG: HOOK,
        Operation.DELETE_PUSH_CONFIG: types.PushConfigRequest(task_id="t", id="c"),
    }
    for operation, request in requests.items():
        written = spoken.encoding.write_request(operation, request)
        assert read_request(spoken, operation, from_json(to_json(written))) == request
        refused = 0
        for params in mutations(written):
            try:
                assert type(read_request(spoken, operation, from_json(to_json(params)))) is type(request)
            except InvalidParams:
                refused += 1
        assert refused > 0


@each_dialect(dialects=JSON_DIALECTS)
def test_a_wrong_value_anywhere_in_an_event_is_repaired_or_unreadable(dialect):
    spoken = dialect_of(*dialect)
    status = types.TaskStatus(state=types.TaskState.WORKING, message=MESSAGE, timestamp="2026-01-01T00:00:00Z")
    events = [
        MESSAGE,
        types.Task(id="t", context_id="c", status=status, artifacts=[ARTIFACT], history=[MESSAGE]),
        types.ArtifactUpdate(task_id="t", context_id="c", artifact=ARTIFACT, append=True),
    ]

    def read(document):
        repairs = []
        try:
            event = ReplyReader(Link(None, spoken, repairs.append, 1 << 20, 64), Operation.STREAM, Call()).event(
                from_json(to_json(document))
            )
        except Unreadable:
            return None, "unreadable"
        assert event is None or v1.read_event(v1.write_event(event)) == event
        return event, "repaired" if repairs else "valid"

    for event in events:
        written = from_json(spoken.encoding.write_event(types.Streamed(event)))
        assert read(written) == (event, "valid")
        assert {read(document)[1] for document in mutations(written)} == {"valid", "repaired", "unreadable"}


def test_the_tenant_of_every_grpc_request_is_read_without_parsing_its_other_fields():
    rpcs = protobuf.rpcs_of(dialect_of("1.0", "GRPC"))
    for rpc in rpcs.values():
        assert (
            protobuf.tenant_in(protobuf.encode({"tenant": "a", "id": "b", "taskId": "c"}, rpc.request), rpc.request)
            == "a"
        )
    with_a_broken_message = b"\x0a\x01a\x12\x01\xff"
    assert protobuf.tenant_in(with_a_broken_message, rpcs[Operation.SEND].request) == "a"
