"""URLs as people type them, and the origins that decide where a credential may go."""

import ipaddress
from urllib.parse import urlsplit

_PORTS = {"http": 80, "https": 443}


def typed_url(text: str) -> str:
    """The URL meant. A bare host gets https, or http if it is this machine. Raises ValueError."""
    text = text.strip()
    if not text.isprintable() or " " in text or "\\" in text:
        raise ValueError("must be a host or a URL, with no space, backslash or control character")
    if "://" not in text:
        text = f"{'http' if is_loopback(host_of(text)) else 'https'}://{text}"
    try:
        url = urlsplit(text)
        usable = url.scheme in _PORTS and url.hostname and url.hostname.encode("idna") and url.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ValueError("must be a host or an http(s) URL, such as https://agent.example.com")
    if "@" in url.netloc:
        raise ValueError("must hold no user or password: give those as `auth`")
    return url._replace(netloc=url.netloc.lower(), fragment="").geturl()


def host_of(address: str) -> str:
    """The host of a URL, or of gRPC's `host:port`. Empty if there is none."""
    try:
        return urlsplit(address if "://" in address else f"//{address}").hostname or ""
    except ValueError:
        return ""


def origin_of(address: str) -> str:
    """`scheme://host:port` without a default port. gRPC's `host:port` has no scheme, and stays so."""
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
        port = f":{url.port}" if url.port not in (None, _PORTS.get(url.scheme)) else ""
    except ValueError:
        return address
    host = url.hostname or ""
    return (f"{url.scheme}://" if url.scheme else "") + (f"[{host}]" if ":" in host else host) + port


def base_of(url: str) -> str:
    """The URL below which an agent is served, with no closing slash. `url` is that, or the URL of its card."""
    path = urlsplit(url).path.partition("/.well-known")[0].rstrip("/")
    return origin_of(url) + ("" if path.lower().endswith(".json") else path)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
