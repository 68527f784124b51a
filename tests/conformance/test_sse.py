import pytest

from conformance.transport.sse import EventReader

STREAM = b'\xef\xbb\xbfdata: {"a":\ndata: 1}\n\n: comment\n\nid: 7\nevent: x\ndata:2\n\ndata: never ended\n'


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("size", [1, 2, 7, 1000])
def test_events_are_the_same_however_lines_end_and_bytes_arrive(newline, size):
    raw, reader = STREAM.replace(b"\n", newline), EventReader()
    events = [event for start in range(0, len(raw), size) for event in reader.feed(raw[start : start + size])]
    assert events == [b'{"a":\n1}', b"2"]
