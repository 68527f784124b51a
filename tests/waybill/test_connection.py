import contextlib
import socket

import httpx2
import pytest
from starlette.requests import Request
from starlette.responses import Response

from tests.support.loopback import Served
from tests.support.server import text_of
from tests.support.waiting import PATIENCE
from waybill.server import connection

UPGRADE = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABkAAQCAAAAAAIAAAAA"}


async def echo(scope, receive, send):
    await Response(await Request(scope, receive).body())(scope, receive, send)


@pytest.fixture(scope="module")
def served():
    with Served(echo, http=connection.HttpConnection, ws="none", lifespan="off") as served:
        yield served


def answer_to(served, data):
    """All that the server says before it hangs up."""
    said = b""
    with socket.create_connection(("127.0.0.1", served.port), PATIENCE) as sock, contextlib.suppress(ConnectionError):
        sock.sendall(data)
        while more := sock.recv(65536):
            said += more
    return said


@pytest.mark.parametrize("headers", [{}, UPGRADE])
def test_bodies_arrive_whole_on_one_connection(served, headers):
    with httpx2.Client(headers=headers, trust_env=False, timeout=PATIENCE) as http:
        for body in (b"", b"small", b"large" * 200_000, b"again"):
            assert http.post(served.url, content=body).content == body
        assert http.post(served.url, content=iter([b"in ", b"chunks"])).content == b"in chunks"


def test_the_gateway_serves_a_client_that_offers_http2(server, sdk_agent):
    assert text_of(server.send(server.register(sdk_agent), "hello", headers=UPGRADE)) == "hello"


@pytest.mark.parametrize("start", [b"GET /", b"GET / HTTP/1.1\r\nX: "])
def test_a_head_that_never_ends_is_refused(served, start):
    assert b"too large" in answer_to(served, start.ljust(connection.HEAD_BYTES + 1, b"x"))


@pytest.mark.parametrize("data", [b"CONNECT 127.0.0.1:1 HTTP/1.1\r\n\r\n", b"\x16\x03\x01"])
def test_what_is_not_a_request_is_refused(served, data):
    assert answer_to(served, data).startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize("data", [b"", b"GET / HTTP/1.1\r\n"])
def test_a_caller_who_never_finishes_asking_is_dropped(served, data, monkeypatch):
    monkeypatch.setattr(connection, "HEAD_SECONDS", 0.1)
    assert answer_to(served, data) == b""
