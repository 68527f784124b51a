import asyncio
import contextlib
import socket
import time
from functools import partial

import httpx2
import pytest
from starlette.requests import Request
from starlette.responses import Response

from tests.support.loopback import Served
from tests.support.server import text_of
from tests.support.waiting import PATIENCE, wait_for
from waybill.server import connection, waiting_connections
from waybill.server.waiting_connections import WaitingConnections

UPGRADE = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABkAAQCAAAAAAIAAAAA"}


async def echo(scope, receive, send):
    await Response(await Request(scope, receive).body())(scope, receive, send)


def serving(body_seconds=30, most_unfinished=1000, most_files=1000, app=echo):
    protocol = partial(connection.HttpConnection, WaitingConnections(most_unfinished, most_files), body_seconds)
    return Served(app, http=protocol, ws="none", lifespan="off")


@pytest.fixture(scope="module")
def served():
    with serving() as served:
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


def begin(served, head=b"", length=10_000):
    """A connection whose request lacks its body, and which the server has begun to serve."""
    sock = socket.create_connection(("127.0.0.1", served.port), PATIENCE)
    sock.sendall(b"POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: %d\r\n%b\r\n" % (length, head))
    assert sock.recv(100).startswith(b"HTTP/1.1 100")
    return sock


def test_a_body_that_stalls_is_dropped_with_the_name_of_the_setting():
    with serving(body_seconds=0.1) as served:
        said = answer_to(served, b"POST / HTTP/1.1\r\nContent-Length: 9999\r\n\r\n" + b"x" * 5000)
    assert said.startswith(b"HTTP/1.1 408")
    assert b"limits.body_seconds" in said


def test_a_slow_body_that_keeps_coming_arrives():
    def slowly():
        for _ in range(40):
            time.sleep(0.05)
            yield b"x" * connection.PROGRESS_BYTES

    with serving(body_seconds=0.8) as served:
        assert len(httpx2.post(served.url, content=slowly(), trust_env=False).content) == 40 * 1024


def test_the_time_that_the_server_takes_to_read_or_answer_is_not_the_callers():
    async def late(scope, receive, send):
        await asyncio.sleep(0.5)
        body = await Request(scope, receive).body()
        await asyncio.sleep(0.5)
        await Response(body)(scope, receive, send)

    with serving(body_seconds=0.2, app=late) as served:
        assert len(httpx2.post(served.url, content=b"x" * 2**21, trust_env=False).content) == 2**21


@pytest.mark.parametrize("limit", ["most_unfinished", "most_files"])
@pytest.mark.parametrize("flooder", [b"", b"Authorization: Bearer alice\r\n"])
def test_a_flood_of_unfinished_requests_costs_only_the_flooder_its_oldest(limit, flooder, monkeypatch):
    monkeypatch.setattr(waiting_connections, "_GRACE_SECONDS", -1)
    with serving(**{limit: 5}) as served, contextlib.ExitStack() as stack:
        bob = stack.enter_context(begin(served, b"Authorization: Bearer bob\r\n", length=2))
        flood = [stack.enter_context(begin(served, flooder)) for _ in range(20)]
        assert [sock.recv(100) for sock in flood[:15]] == [b""] * 15
        bob.sendall(b"hi")
        assert bob.recv(100).startswith(b"HTTP/1.1 200")
        assert httpx2.post(served.url, content=b"new", trust_env=False).content == b"new"


def test_a_response_that_is_given_up_frees_its_connection_though_the_client_takes_nothing(monkeypatch):
    lost = []
    connection_lost = connection.HttpConnection.connection_lost
    monkeypatch.setattr(connection.HttpConnection, "connection_lost", lambda *both: lost.append(connection_lost(*both)))

    async def give_up(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        with contextlib.suppress(TimeoutError):
            while True:
                async with asyncio.timeout(0.2):
                    await send({"type": "http.response.body", "body": bytes(65536), "more_body": True})

    with serving(app=give_up) as served, socket.create_connection(("127.0.0.1", served.port), PATIENCE) as sock:
        sock.sendall(b"GET / HTTP/1.1\r\n\r\n")
        wait_for(lambda: lost, "the connection to be dropped")
