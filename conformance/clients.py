"""The HTTP and gRPC clients that the suite uses, one for each identity."""

import ipaddress
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol
from urllib.parse import urlsplit

import aiohttp

if TYPE_CHECKING:
    import grpc


class ProbeClient(Protocol):
    """It must open a connection for each request. A server may drop one after a 5xx without saying so, and the next
    request on it would be reported as unanswered.
    """

    async def request(
        self, method: str, url: str, *, headers: Mapping[str, str] | None = None, body: bytes | None = None
    ) -> aiohttp.ClientResponse: ...

    async def grpc_channel(self, url: str) -> "tuple[grpc.aio.Channel, Sequence[tuple[str, str]]]": ...


@dataclass(frozen=True)
class ProbeClients:
    """A client for each identity. Whatever a client adds to a request is taken for a secret, and hidden."""

    anonymous: ProbeClient
    first: ProbeClient | None = None
    second: ProbeClient | None = None
    """Someone who should not see the first caller's tasks."""


def host_of(url: str) -> str:
    """The host of a URL or of a bare gRPC `host:port`; empty if there is none."""
    try:
        return (urlsplit(url if "://" in url else f"//{url}").hostname or "").rstrip(".")
    except ValueError:
        return ""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_private(host: str) -> bool:
    """Whether the host is, by its look, one that an agent should refuse to send a notification to (spec 13.2)."""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".localhost", ".local", ".internal"))


class WithHeaders:
    """Adds a credential to requests for the named hosts, and to no others, wherever a card points."""

    def __init__(
        self, client: ProbeClient, headers: Mapping[str, str], hosts: Collection[str], *, tls_only: bool
    ) -> None:
        self._client = client
        self._headers = headers
        self._hosts = hosts
        self._tls_only = tls_only

    def _for(self, url: str) -> Mapping[str, str]:
        in_clear = url.lower().startswith("http://")
        return self._headers if host_of(url) in self._hosts and not (self._tls_only and in_clear) else {}

    async def request(
        self, method: str, url: str, *, headers: Mapping[str, str] | None = None, body: bytes | None = None
    ) -> aiohttp.ClientResponse:
        return await self._client.request(method, url, headers={**(headers or {}), **self._for(url)}, body=body)

    async def grpc_channel(self, url: str) -> "tuple[grpc.aio.Channel, Sequence[tuple[str, str]]]":
        if self._tls_only and "://" not in url and self._for(url):
            url = f"https://{url}"
        channel, metadata = await self._client.grpc_channel(url)
        return channel, [*metadata, *((name.lower(), value) for name, value in self._for(url).items())]
