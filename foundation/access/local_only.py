"""Under `--no-auth`, keeps web pages out: any site that the operator visits could otherwise act as the admin."""

import re
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from foundation.api import Problem

_AUTHORITY = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9.]+))(?::\d{1,5})?")


def refusal(host: str, origin: str | None) -> str | None:
    if not _is_loopback(host.lower()):  # A name that an outsider pointed at 127.0.0.1 (DNS rebinding).
        return "With --no-auth, only localhost and loopback addresses are served. Use one, or start without it."
    if origin is not None and origin.lower() not in (f"http://{host.lower()}", f"https://{host.lower()}"):
        return "With --no-auth, requests from other web pages are refused. Start without it and use a key."
    return None


def local_only(app: ASGIApp) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(raw=scope.get("headers", []))
        reason = refusal(headers.get("host", ""), headers.get("origin")) if scope["type"] != "lifespan" else None
        await (Problem(403, reason).response() if reason else app)(scope, receive, send)

    return serve


def _is_loopback(authority: str) -> bool:
    found = _AUTHORITY.fullmatch(authority)
    try:
        return found is not None and (
            found["name"] == "localhost" or ip_address(found["v6"] or found["name"]).is_loopback
        )
    except ValueError:
        return False
