"""Finds credentials in an exchange: the call's own by their values, and those of any other call by their form."""

import base64
import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from typing import Final
from urllib.parse import quote, unquote_plus, urlsplit

from a2a_wire.capture import Capture, HeaderPairs
from foundation.credentials import STARS
from foundation.outbound.auth_headers import PREFIX_LENGTH, SHORTEST_CONCEALED, common_prefix_length

_SHOWN_HEADERS: Final = re.compile(
    r"accept(-encoding)?|(x-)?a2a-(version|extensions)|allow|cache-control|connection|content-(encoding|length|type)"
    r"|date|grpc-(status|message)|host|last-event-id|retry-after|server|traceparent|transfer-encoding|user-agent|vary"
    r"|via|waybill-context|www-authenticate",
    re.IGNORECASE,
)
"""Any other header may be a credential, so only its name is kept."""
_SHOWN_QUERY: Final = frozenset({"historyLength", "history_length"})

_SLASH: Final = rb"(?:\\?/|%2[Ff])"
_FORMS: Final = (
    re.compile(rb"(eyJ[\w-]{8,4096}\.[\w-]{8,}(?:\.[\w-]+)?)"),  # A JWT, or a delegation token.
    re.compile(rb"files%b[0-9a-f-]{36}%b[0-9a-f]{24,40}%b([\w-]+)" % (_SLASH, _SLASH, _SLASH)),  # Our signed link.
    re.compile(  # Anybody else's.
        rb"(?:[?&]|\\u0026)(?:[\w-]{0,20}(?:signature|token|credential|key)|sig)=((?:[\w%.~+/=-]|\\/)+)", re.IGNORECASE
    ),
)


class CredentialFinder:
    def __init__(self, secrets: Iterable[str]) -> None:
        long_enough = [secret for secret in secrets if len(secret) >= SHORTEST_CONCEALED]
        self._spellings = {spelling.encode(errors="replace") for each in long_enough for spelling in _spellings(each)}

    def spans(self, data: bytes) -> list[tuple[int, int]]:
        """In order, and not overlapping. The start of a secret counts too, since an error may quote only that."""
        found = [match.span(1) for form in _FORMS for match in form.finditer(data)]
        for secret in self._spellings:
            for match in re.finditer(re.escape(secret[:PREFIX_LENGTH]), data):
                start = match.start()
                found.append((start, start + common_prefix_length(secret, data[start : start + len(secret)])))
        merged: list[tuple[int, int]] = []
        for start, end in sorted(found):
            if merged and start <= merged[-1][1]:
                start, end = merged[-1][0], max(end, merged.pop()[1])
            merged.append((start, end))
        return merged

    def without(self, data: bytes) -> bytes:
        kept, done = [], 0
        for start, end in self.spans(data):
            kept.append(data[done:start])
            done = end
        return STARS.encode().join([*kept, data[done:]])

    def text(self, text: str) -> str:
        return self.without(text.encode(errors="replace")).decode(errors="replace")

    def headers(self, headers: HeaderPairs) -> HeaderPairs:
        return [
            (self.text(name), self.text(value) if _SHOWN_HEADERS.fullmatch(name) else _hidden(name, value))
            for name, value in headers
        ]

    def url(self, url: str) -> str:
        address, _, query = url.partition("?")
        pairs = [pair.partition("=") for pair in query.split("&")] if query else []
        shown = [f"{name}={value if name in _SHOWN_QUERY else STARS}" if has else STARS for name, has, value in pairs]
        return self.text(address) + ("?" + "&".join(shown) if shown else "")


def secrets_in(capture: Capture) -> Iterator[str]:
    """Those that the exchange itself shows to be credentials, in its cookies, its query or its `Authorization`."""
    for name, value in [*capture.request_headers, *capture.reply_headers]:
        if name.lower() in ("cookie", "set-cookie"):
            cookies = value.split(";")[: None if name.lower() == "cookie" else 1]
            yield from (cookie.partition("=")[2].strip('" ') for cookie in cookies)
        elif name.lower() == "authorization":
            scheme, _, token = value.partition(" ")
            yield token.rpartition("Signature=")[2] or scheme
            if scheme.lower() == "basic":
                with contextlib.suppress(ValueError):
                    yield base64.b64decode(token).decode().partition(":")[2]
    for name, _, value in (pair.partition("=") for pair in urlsplit(capture.url).query.split("&")):
        if name not in _SHOWN_QUERY:
            yield from (value, unquote_plus(value))


def _spellings(secret: str) -> set[str]:
    escaped = json.dumps(secret)[1:-1]
    return {secret, escaped, escaped.replace("/", "\\/"), quote(secret, safe="", errors="replace")}


def _hidden(name: str, value: str) -> str:
    scheme = value.partition(" ")[0]
    return f"{scheme} {STARS}" if name.lower() == "authorization" and scheme in ("Bearer", "Basic") else STARS
