"""The connection pools that every client shares, and the resolver that applies the guard to them."""

import asyncio
import socket
from collections.abc import Collection
from ipaddress import ip_address
from typing import Self

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from foundation.credentials import Credential
from foundation.egress import EgressMode, EgressSettings, Guard, plain_host, read_url
from foundation.outbound.channels import ChannelPool
from foundation.outbound.client import ExtraHeaders, HttpClient

CONNECT_SECONDS = 10
# A POST that meets a connection which the server has just closed cannot be proved unsent, and so cannot be retried.
# Idle connections are therefore given up before servers do it: gunicorn after 2 s, uvicorn and Node after 5 s.
IDLE_SECONDS = 1.5


class Outbound:
    def __init__(
        self,
        settings: EgressSettings,
        *,
        max_message: int = 16 << 20,
        resolver: AbstractResolver | None = None,
        reuse: bool = True,
    ) -> None:
        """Without `reuse`, each HTTP request has a connection of its own."""
        self._settings = settings
        self._reuse = reuse
        self.guard = Guard(settings)
        self.proxy = URL(settings.proxy.get_secret_value()) if settings.proxy else None
        self._max_message = max_message
        self._resolver = resolver

    async def __aenter__(self) -> Self:
        resolver = self._resolver or aiohttp.ThreadedResolver()
        checked = _CheckedResolver(resolver, self.guard)
        self._resolvers = {EgressMode.DIRECT: resolver, EgressMode.CHECKED: checked}
        # Two pools, so that a connection to a trusted host never serves a request that must be checked.
        unchecked = _session(resolver, self._reuse)
        self.sessions = {
            EgressMode.DIRECT: unchecked,
            EgressMode.PROXY: unchecked,
            EgressMode.CHECKED: _session(checked, self._reuse),
        }
        self.channels = ChannelPool(self._resolvers, self.proxy, self._max_message)
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(self.channels.close(), *(session.close() for session in set(self.sessions.values())))

    def without_reuse(self) -> "Outbound":
        """Another with the same rules, in which no connection serves two requests. The caller enters it."""
        return Outbound(self._settings, max_message=self._max_message, resolver=self._resolver, reuse=False)

    def client(
        self,
        *,
        trusted_host: str | tuple[str, ...] | None = None,
        credential: Credential | None = None,
        credential_origins: Collection[str] = (),
        extra_headers: ExtraHeaders | None = None,
    ) -> HttpClient:
        """Each `trusted_host` was set by an admin and may be private. The credential goes only to its origins."""
        hosts = (trusted_host,) if isinstance(trusted_host, str) else trusted_host or ()
        return HttpClient(self, hosts, credential, credential_origins, extra_headers)

    async def addresses(self, host: str, *, trusted: bool) -> tuple[str, ...]:
        """Those of a name's addresses that may be reached, in order: none if a proxy resolves it. Raises `OSError`."""
        resolver = self._resolvers.get(self.guard.mode_for(host := plain_host(host), trusted=trusted))
        found = await resolver.resolve(host, 0, socket.AF_UNSPEC) if resolver else []
        return tuple(sorted({result["host"] for result in found}))

    def check_url(self, url: str) -> None:
        """Raises `EgressDenied` if the URL is refused without a look-up. Names are checked again on connecting."""
        self.guard.mode_for((read_url(url).raw_host or "").rstrip("."))


class _CheckedResolver(AbstractResolver):
    """Returns only the addresses that the guard admits. The connector uses exactly these, which defeats rebinding."""

    def __init__(self, resolver: AbstractResolver, guard: Guard) -> None:
        self._resolver = resolver
        self._guard = guard

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await self._resolver.resolve(host, port, family)
        if admitted := [result for result in found if self._guard.admits(ip_address(result["host"]))]:
            return admitted
        raise self._guard.refusal(host)

    async def close(self) -> None:
        pass


def _session(resolver: AbstractResolver, reuse: bool) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(
            resolver=resolver, limit=0, keepalive_timeout=IDLE_SECONDS if reuse else None, force_close=not reuse
        ),
        timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": "waybill"},
    )
