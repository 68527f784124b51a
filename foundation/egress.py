"""The egress guard: which hosts and addresses the gateway may connect to. `outbound/` applies it."""

import contextlib
import re
import socket
from enum import Enum
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import TypeAlias

from pydantic import BaseModel, ConfigDict, SecretStr, field_validator
from yarl import URL

Address: TypeAlias = IPv4Address | IPv6Address

_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# Not the internet, whatever `is_global` says: protocol assignments, 6to4 relays, Azure's host service, documentation.
_SPECIAL = tuple(map(ip_network, ["192.0.0.0/24", "192.88.99.0/24", "168.63.129.16", "2001::/23", "3fff::/20"]))
_NAME = re.compile(r"(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_ENDS_IN_NUMBER = re.compile(r"(^|\.)(\d+|0x[0-9a-f]*)$")


class EgressDenied(ConnectionRefusedError):
    """The guard refused, so nothing was sent."""


class EgressSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    allow: list[str] = []
    """Private destinations that may be reached: addresses, networks, names and `*.name` patterns."""
    public: bool = True
    """Whether the internet may be reached."""
    proxy: SecretStr | None = None
    """An HTTP proxy for everything outside `allow` and private addresses."""

    @field_validator("allow")
    @classmethod
    def _readable(cls, entries: list[str]) -> list[str]:
        for entry in entries:
            _read_entry(entry)
        return entries

    @field_validator("proxy")
    @classmethod
    def _is_http(cls, proxy: SecretStr | None) -> SecretStr | None:
        with contextlib.suppress(ValueError):
            if proxy is None or ((url := URL(proxy.get_secret_value())).scheme == "http" and url.host):
                return proxy
        raise ValueError("must look like http://proxy.example:3128, with user:password@ if it needs them")


class EgressMode(Enum):
    """How to reach a host that the guard has not refused."""

    DIRECT = "direct"
    CHECKED = "checked"
    """Directly, at those of its addresses that the guard admits when the connection is made."""
    PROXY = "proxy"


class Guard:
    def __init__(self, settings: EgressSettings) -> None:
        entries = [_read_entry(entry) for entry in settings.allow]
        self._networks = [entry for entry in entries if not isinstance(entry, str)]
        self._names = {entry for entry in entries if isinstance(entry, str)}
        self._suffixes = tuple(name[1:] for name in self._names if name.startswith("*"))
        self._public = settings.public
        self._proxied = settings.proxy is not None

    def mode_for(self, host: str, *, trusted: bool = False) -> EgressMode:
        """Decides how to reach a host, as `plain_host` writes it, with no DNS look-up. Raises `EgressDenied`."""
        if host in self._names or host.endswith(self._suffixes):
            return EgressMode.DIRECT
        address = _literal(host)
        if address is not None:
            if not (trusted or self.admits(address)):
                raise self.refusal(host)
            return (
                EgressMode.PROXY
                if self._proxied and is_public(address) and not self._listed(address)
                else EgressMode.DIRECT
            )
        local = host == "localhost" or host.endswith(".localhost")
        if trusted:
            return EgressMode.PROXY if self._proxied and not local else EgressMode.DIRECT
        if not self._public or (local and not any(self._listed(ip_address(own)) for own in ("127.0.0.1", "::1"))):
            raise self.refusal(host)
        return EgressMode.PROXY if self._proxied and not local else EgressMode.CHECKED

    def admits(self, address: Address) -> bool:
        return self._listed(address) or (self._public and is_public(address))

    def refusal(self, host: str) -> EgressDenied:
        why = "it is a private or reserved address" if self._public else "egress.public is false"
        return EgressDenied(f"The gateway may not connect to {host}: {why}. An operator can add it to egress.allow.")

    def _listed(self, address: Address) -> bool:
        address = getattr(address, "ipv4_mapped", None) or address
        return any(address in network for network in self._networks)


def is_public(address: Address) -> bool:
    """An IPv6 address that carries an IPv4 one (mapped, NAT64, 6to4) is judged as that."""
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    if isinstance(address, IPv6Address) and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not address.is_multicast and not any(address in special for special in _SPECIAL)


def plain_host(host: str) -> str:
    """Normalizes a host to lower-case ASCII, with no brackets or final dot."""
    return (URL.build(host=host.strip("[]")).raw_host or "").rstrip(".")


def url_setting(text: str) -> str:
    """A setting's URL without the space around it. Raises `ValueError`, which does not quote it."""
    try:
        read_url(text := text.strip())
    except EgressDenied:
        raise ValueError("must be an http:// or https:// URL, without user:password@") from None
    return text


def read_url(text: str) -> URL:
    """Refuses what is not a plain HTTP address. The refusal does not quote it, since a URL may hold a secret."""
    try:
        url = URL(text)
        usable = url.scheme in ("http", "https") and url.raw_host and url.port
    except ValueError:
        usable = False
    if not usable:
        raise EgressDenied("The address must be an http:// or https:// URL with a host and a valid port.")
    if url.raw_user is not None or url.raw_password is not None:
        raise EgressDenied("The address must not hold user:password@. Give the credential separately.")
    return url.with_fragment(None)


def _literal(host: str) -> Address | None:
    with contextlib.suppress(ValueError):
        return ip_address(host)
    if _ENDS_IN_NUMBER.search(host):  # 2130706433, 0x7f.1, 0177.0.0.1: resolvers and proxies disagree about these.
        meant = "four decimal numbers"
        with contextlib.suppress(OSError, ValueError):
            meant = socket.inet_ntoa(socket.inet_aton(host))
        raise EgressDenied(f"The gateway may not connect to {host[:100]}: write the address as {meant}.")
    if len(host) > 253 or host.startswith("*") or not _NAME.fullmatch(host):
        raise EgressDenied(f"The gateway may not connect to {host[:100]!r}: it is not a host name.")
    return None


def _read_entry(entry: str) -> IPv4Network | IPv6Network | str:
    text = entry.strip()
    with contextlib.suppress(ValueError):
        return ip_network(text.strip("[]"), strict=False)
    with contextlib.suppress(ValueError):
        name = ("*." if text.startswith("*.") else "") + plain_host(text.removeprefix("*."))
        if _NAME.fullmatch(name) and not _ENDS_IN_NUMBER.search(name):
            return name
    raise ValueError(f"{entry!r} is not an address, a network, a name or a *.name pattern (leave out scheme and port)")
