"""An HTTP client for one agent, catalog or issuer. It applies the egress guard and adds the credential."""

import asyncio
import contextlib
import copy
from collections.abc import Collection, Mapping
from functools import cached_property
from ipaddress import ip_address
from ssl import SSLContext
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from foundation.credentials import Credential
from foundation.egress import EgressDenied, EgressMode, Guard, plain_host, read_url
from foundation.outbound.auth_headers import AuthHeaders, conceal
from foundation.outbound.channels import ChannelPool, read_address
from foundation.outbound.exchange import Exchanger
from foundation.tls import client_context, explain_strict_refusal

if TYPE_CHECKING:
    import grpc
    import httpx2

MAX_REDIRECTS = 5
_CACHED_URLS = 32
_METHOD_PRESERVING = (307, 308)
REDIRECTS = (301, 302, 303, 307, 308)


class FetchError(Exception):
    """A document could not be fetched. The text says why and holds no credential."""


class Fetched(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes
    url: str
    """Where it came from, after redirects."""


class ExtraHeaders(NamedTuple):
    """Headers for every request to some origins. A request's own header of the same name takes the place of one."""

    values: Mapping[str, str]
    origins: Collection[str]
    secrets: Collection[str]
    """What to redact from the remote side's errors."""


class _Target(NamedTuple):
    url: URL
    mode: EgressMode
    gets_credential: bool
    """Whether the credential was given for this origin."""
    gets_extra_headers: bool
    address: str = ""
    """The one address of the host to connect to, if not any."""


class SharedConnections(Protocol):
    """What every client shares. `Outbound` provides it."""

    guard: Guard
    proxy: URL | None
    sessions: dict[EgressMode, aiohttp.ClientSession]
    channels: ChannelPool


class HttpClient:
    def __init__(
        self,
        outbound: SharedConnections,
        trusted_hosts: Collection[str],
        credential: Credential | None,
        origins: Collection[str],
        extra_headers: ExtraHeaders | None = None,
    ) -> None:
        self._outbound = outbound
        self._trusted_hosts: set[str] = set()
        self._tls = credential.tls if credential else None
        self._auth = AuthHeaders(credential, self._ask_issuer) if credential else None
        self._exchange = credential.exchange if credential else None
        self._origins = _read_origins(origins if credential else ())
        self._extra = extra_headers or ExtraHeaders({}, (), ())
        self._extra_origins = _read_origins(self._extra.origins)
        self._targets: dict[str, _Target] = {}
        self._addresses: Mapping[str, str] = {}
        self._added: Mapping[tuple[str, str, int], Mapping[str, str]] = {}
        for host in trusted_hosts:
            with contextlib.suppress(ValueError):
                host = plain_host(host)
            self._trusted_hosts.add(host)

    def at_address(self, host: str, address: str) -> Self:
        """A client that reaches `host` only at this IP address. The guard, the credential and TLS go by the name."""
        pinned = copy.copy(self)
        pinned._targets, pinned._addresses = {}, {plain_host(host): address}
        return pinned

    def through(self, outbound: SharedConnections) -> Self:
        """A client with the same credential and trust, whose requests use other connections."""
        moved = copy.copy(self)
        moved._outbound = outbound
        return moved

    def with_headers(self, headers: Mapping[str, str], urls: Collection[str]) -> Self:
        """A client that also sends these headers, to the origins of `urls` and no others."""
        if not headers:
            return self
        added = copy.copy(self)
        added._added = dict.fromkeys(_read_origins(urls), headers)
        return added

    async def request(
        self, method: str, url: str, *, headers: Mapping[str, str] | None = None, body: bytes | None = None
    ) -> aiohttp.ClientResponse:
        """Follows 307 and 308 within the origin. Only connecting has a time-out. The caller releases the response.

        `ClientConnectorError`, `ConnectionTimeoutError` and `ConnectionRefusedError` mean that nothing was sent.
        Never show the response's `url` or `request_info`: they may hold the credential.
        """
        target = self._target(url)
        response = await self._send(method, target, headers, body)
        for _ in range(MAX_REDIRECTS):
            if response.status not in _METHOD_PRESERVING:
                break
            moved = _location(target.url, response)
            if moved is None or _origin(moved) != _origin(target.url):
                break
            response.release()
            target = target._replace(url=moved)
            response = await self._send(method, target, headers, body)
        return response

    async def fetch(
        self, url: str, *, limit: int, headers: Mapping[str, str] | None = None, timeout: float = 10
    ) -> Fetched:
        """Gets a document of at most `limit` bytes, whatever its status. Each redirect passes the guard anew."""
        where = "the address"
        try:
            async with asyncio.timeout(timeout):
                for _ in range(MAX_REDIRECTS + 1):
                    target = self._target(url)
                    where = str(target.url.with_query(None))[:200]
                    async with await self._send("GET", target, headers, None) as response:
                        if response.status not in REDIRECTS:
                            return Fetched(response.status, response.headers, await _read(response, limit), url)
                        moved = _location(target.url, response)
                    if moved is None:
                        raise FetchError("it redirects to something that is not a plain HTTP address.")
                    if headers and _origin(moved) != _origin(target.url):
                        headers = {k: v for k, v in headers.items() if k.lower() not in ("authorization", "cookie")}
                    url = str(moved)
                raise FetchError(f"it redirects more than {MAX_REDIRECTS} times.")
        except EgressDenied as denied:
            raise FetchError(str(denied)) from denied
        except TimeoutError:
            raise FetchError(f"Cannot fetch {where}: no answer within {timeout:g} s.") from None
        except (aiohttp.ClientError, OSError, FetchError) as error:
            raise FetchError(f"Cannot fetch {where}: {error}") from None

    async def grpc_channel(self, url: str) -> tuple["grpc.aio.Channel", list[tuple[str, str]]]:
        """A shared channel, which the caller must not close, and the metadata to send with this call."""
        scheme, host, port = read_address(url)
        mode = self._outbound.guard.mode_for(host, trusted=host in self._trusted_hosts)
        if not scheme and ("https", host, port) in self._origins | self._extra_origins:
            scheme = "https"
        spellings = {(scheme, host, port), ("http", host, port)}
        gets_credential = bool(spellings & self._origins)
        metadata = dict(self._extra.values) if spellings & self._extra_origins else {}
        for spelling in spellings & self._added.keys():
            metadata |= self._added[spelling]
        if gets_credential and self._auth:
            if self._auth.signs:
                raise ConnectionRefusedError("`auth.aws` signs HTTP requests, and this agent is reached by gRPC.")
            metadata |= {name.lower(): value for name, value in (await self._auth.headers()).items()}
        channel = await self._outbound.channels.to(scheme, host, port, mode, self._tls if gets_credential else None)
        return channel, list(metadata.items())

    @cached_property
    def exchanger(self) -> Exchanger:
        """For a credential with `exchange`. The client adds no user's token itself: a request brings its own."""
        assert self._exchange is not None
        return Exchanger(self._exchange, self._ask_issuer)

    def forget_token(self) -> bool:
        """Drops the OAuth token after a gRPC call was refused. Returns whether a retry would carry a new one."""
        return self._auth is not None and self._auth.forget(None)

    @property
    def secrets(self) -> tuple[str, ...]:
        """The values of the credential, with its last tokens, and of the extra headers."""
        return *(self._auth.secrets if self._auth else ()), *self._extra.secrets

    def conceal(self, text: str) -> str:
        """Redacts the credential and the extra headers from text that the remote side sent, in case of an echo."""
        return conceal(text, self.secrets)

    def httpx_transport(self) -> "httpx2.AsyncBaseTransport":
        from foundation.outbound.httpx_transport import GuardedTransport

        return GuardedTransport(self.request)

    def _target(self, text: str) -> _Target:
        if (target := self._targets.get(text)) is None:
            url = read_url(text)
            _, host, _ = origin = _origin(url)
            mode = self._outbound.guard.mode_for(host, trusted=host in self._trusted_hosts)
            address = "" if mode is EgressMode.PROXY else self._addresses.get(host, "")
            if address and mode is EgressMode.CHECKED and not self._outbound.guard.admits(ip_address(address)):
                raise self._outbound.guard.refusal(host)  # No resolver sees an address, so it is checked here.
            if len(self._targets) >= _CACHED_URLS:
                self._targets.clear()
            target = _Target(url, mode, origin in self._origins, origin in self._extra_origins, address)
            self._targets[text] = target
        return target

    async def _send(
        self, method: str, target: _Target, headers: Mapping[str, str] | None, body: bytes | None
    ) -> aiohttp.ClientResponse:
        if self._added:
            headers = {**(headers or {}), **self._added.get(_origin(target.url), {})}
        if target.gets_extra_headers:
            own, headers = headers or {}, CIMultiDict(self._extra.values)
            headers.update(own)
        if not (target.gets_credential and self._auth):
            return await self._transmit(method, target, headers, body)
        if self._auth.query:
            target = target._replace(url=target.url.update_query(self._auth.query))
        authorized = CIMultiDict(headers or {})
        authorized.update(await self._auth.headers())
        if (
            headers and (cookies := headers.get("cookie")) and cookies != authorized["Cookie"]
        ):  # The key is a cookie too.
            authorized["Cookie"] += f"; {cookies}"
        if self._auth.signs:
            authorized.update(await self._auth.signature(method, target.url, body))
        response = await self._transmit(method, target, authorized, body)
        if response.status == 401 and self._auth.forget(authorized.get("Authorization")):
            response.release()
            authorized.update(await self._auth.headers())
            response = await self._transmit(method, target, authorized, body)
        return response

    async def _transmit(
        self, method: str, target: _Target, headers: Mapping[str, str] | None, body: bytes | None
    ) -> aiohttp.ClientResponse:
        # Errors that would quote the URL or the headers, and so the credential, are raised again without them.
        url, host = target.url, target.url.raw_host
        if target.address:
            url, headers = (
                url.with_host(target.address),
                CIMultiDict(headers or {}, Host=url.host_port_subcomponent or ""),
            )
        try:
            return await self._outbound.sessions[target.mode].request(
                method,
                url,
                headers=headers,
                server_hostname=host if target.address and url.scheme == "https" else None,
                data=body,
                allow_redirects=False,
                proxy=self._outbound.proxy if target.mode is EgressMode.PROXY else None,
                ssl=self._context if target.gets_credential and self._tls else True,
            )
        except aiohttp.ClientConnectorDNSError as error:
            if isinstance(error.os_error, EgressDenied):
                raise EgressDenied(str(error.os_error)) from None
            raise
        except aiohttp.ClientConnectorCertificateError as error:
            if advice := explain_strict_refusal(host, error.certificate_error):
                raise ConnectionRefusedError(advice) from None
            raise
        except aiohttp.ClientConnectorError:
            raise
        except aiohttp.ConnectionTimeoutError:
            raise aiohttp.ConnectionTimeoutError(f"No connection to {host} was made in time.") from None
        except aiohttp.ClientHttpProxyError as error:
            raise ConnectionRefusedError(f"The proxy answered {error.status} when asked for {host}.") from None
        except aiohttp.ClientResponseError:
            raise aiohttp.ClientPayloadError(f"The answer from {host} is not HTTP.") from None
        except (aiohttp.ClientOSError, aiohttp.ClientConnectionError):
            raise aiohttp.ClientConnectionError(f"The connection to {host} broke before an answer came.") from None
        except ValueError:
            raise ConnectionRefusedError(f"The request to {host} has an address or header that HTTP forbids.") from None

    async def _ask_issuer(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> tuple[int, bytes]:
        """Calls a token endpoint or reads its discovery document, with no other credential and no redirects."""
        async with await self._transmit(method, self._target(url), headers, body) as response:
            try:
                return response.status, await _read(response, 1 << 16)
            except FetchError:
                return response.status, b""

    @cached_property
    def _context(self) -> SSLContext:
        assert self._tls
        return client_context(self._tls.cert, self._tls.key.get_secret_value() if self._tls.key else None, self._tls.ca)


def _read_origins(origins: Collection[str]) -> set[tuple[str, str, int]]:
    read = set()
    for origin in origins:
        with contextlib.suppress(EgressDenied):
            read.add(read_address(origin))
    return read


def _origin(url: URL) -> tuple[str, str, int]:
    return url.scheme, (url.raw_host or "").rstrip("."), url.port or 0


def _location(url: URL, response: aiohttp.ClientResponse) -> URL | None:
    try:
        return read_url(str(url.join(URL(response.headers["Location"]))))
    except (KeyError, ValueError, EgressDenied):
        return None


async def _read(response: aiohttp.ClientResponse, limit: int) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_chunked(1 << 16):  # Counted after decompression.
        body += chunk
        if len(body) > limit:
            raise FetchError(f"it is larger than the limit of {limit:,} bytes.")
    return bytes(body)
