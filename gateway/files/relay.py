"""Relays files that live on an agent's own origin, which may need its credential or be out of the caller's reach."""

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator, Iterator, Mapping

import aiohttp
from yarl import URL

from a2a_wire.errors import LinkError
from foundation.api import Problem
from foundation.callers import Caller
from foundation.outbound.client import MAX_REDIRECTS, REDIRECTS
from gateway.files.download import STALL_SECONDS, Download
from gateway.files.ranges import span_of
from gateway.files.transfers import Transfers
from gateway.limits import Limits
from gateway.machine.effects import RelayedFile
from gateway.user_tokens import UserTokens
from registry.directory import Registry
from registry.identity import Statements
from registry.records import AgentRecord

# With the gateway's credential, these would show every caller's tasks.
_PROTOCOL_PATH = re.compile(r"/tasks(/[^/]*)?/*$|/pushNotificationConfigs", re.IGNORECASE)
_BUFFER_BYTES = 512 * 1024
_CONTENT_RANGE = re.compile(r"bytes [0-9]+-[0-9]+/([0-9]{1,20})")
_ABOUT_THE_BYTES = ("ETag", "Last-Modified", "Repr-Digest", "Content-Length", "Content-Range")


class FileRelay:
    def __init__(
        self, registry: Registry, statements: Statements, user_tokens: UserTokens, limits: Limits, transfers: Transfers
    ) -> None:
        self._user_tokens = user_tokens
        self._statements = statements
        self._registry = registry
        self._limits = limits
        self._transfers = transfers

    async def download(
        self, owner: Caller, agent: AgentRecord, file: RelayedFile, asked: Mapping[str, str]
    ) -> Download:
        """Passes on the range in the `asked` headers. If the agent ignores it, it is cut from the whole file."""
        with contextlib.ExitStack() as held:
            held.enter_context(await self._transfers.claim(owner.id, _BUFFER_BYTES))
            with _failures_of(agent):
                async with asyncio.timeout(STALL_SECONDS):
                    response = await self._open(owner, agent, file, asked)
            held.callback(response.release)
            self._check(agent, response)
            headers, status, start, stop = _headers(response), response.status, 0, None
            if status == 200 and "Content-Length" in headers:
                start, stop, status, sent = span_of(asked, int(headers["Content-Length"]), headers)
                headers |= sent
            release = held.pop_all().close
        return await Download(self._blocks(agent, response, start, stop), status, headers, release).start()

    async def _open(
        self, owner: Caller, agent: AgentRecord, file: RelayedFile, asked: Mapping[str, str]
    ) -> aiohttp.ClientResponse:
        """Each redirect passes the guard, and gets the credential only if it stays on the agent's origin."""
        url, http, headers = URL(file.url), self._registry.http(agent, file.url), {"Accept-Encoding": "identity"}
        user_token = await self._user_tokens.headers_once(owner, agent, file.url)
        http = http.with_headers(self._statements.headers(agent, owner) | user_token, [file.url])
        if file.address:
            http = http.at_address(url.host or "", file.address)
        if "," not in asked.get("range", ","):
            headers |= {name: asked[name] for name in ("range", "if-range") if name in asked}
        for _ in range(MAX_REDIRECTS):
            if _PROTOCOL_PATH.search(url.path):
                raise Problem(403, "That address is part of the agent's A2A interface, so it is not relayed as a file.")
            response = await http.request("GET", str(url), headers=headers)
            if response.status not in REDIRECTS or "Location" not in response.headers:
                break
            response.release()
            url = url.join(URL(response.headers["Location"]))
        return response

    def _check(self, agent: AgentRecord, response: aiohttp.ClientResponse) -> None:
        if response.status == 416:
            raise Problem(416, "The range holds none of the file's bytes.", headers=_copied(response, "Content-Range"))
        if response.status != 200 and (response.status != 206 or _is_encoded(response)):
            status = 404 if response.status in (404, 410) else 502
            raise Problem(status, f"Asked for the file, {agent.name} answered {response.status}.")
        whole = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
        self._check_size(agent, int(whole[1]) if whole else response.content_length or 0)

    def _check_size(self, agent: AgentRecord, size: int) -> None:
        if size > (most := self._limits.file_bytes):
            raise Problem(502, f"The file from {agent.name} has over {most:,} bytes (limits.file_bytes).")

    async def _blocks(
        self, agent: AgentRecord, response: aiohttp.ClientResponse, start: int, stop: int | None
    ) -> AsyncGenerator[bytes]:
        seen = 0
        while stop is None or seen < stop:
            with _failures_of(agent):
                async with asyncio.timeout(STALL_SECONDS):
                    block = await response.content.readany()
            if not block:
                return
            self._check_size(agent, seen + len(block))
            if wanted := block[max(0, start - seen) : None if stop is None else stop - seen]:
                yield wanted
            seen += len(block)


@contextlib.contextmanager
def _failures_of(agent: AgentRecord) -> Iterator[None]:
    try:
        yield
    except LinkError as error:
        raise Problem(502, f"The file cannot be had from {agent.name}. {error}") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise Problem(502, f"The file cannot be had from {agent.name} ({type(error).__name__}).") from None


def _is_encoded(response: aiohttp.ClientResponse) -> bool:
    """Such a body is decoded on its way through, so the agent's length and checksum are not those of what is sent."""
    return response.headers.get("Content-Encoding", "identity").lower() != "identity"


def _headers(response: aiohttp.ClientResponse) -> dict[str, str]:
    about = () if _is_encoded(response) else _ABOUT_THE_BYTES
    return {"Content-Type": "application/octet-stream"} | _copied(response, "Content-Type", *about)


def _copied(response: aiohttp.ClientResponse, *names: str) -> dict[str, str]:
    values = {name: response.headers.get(name, "") for name in names}
    return {name: value for name, value in values.items() if value and value.isascii() and value.isprintable()}
