"""Finding the card and the keys that signed it."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Final

from yarl import URL

from agent_cards.keys import BadKey, read_keys
from agent_cards.reading import read_card
from conformance.clients import ProbeClient, ProbeClients
from conformance.evidence import CardCopy
from conformance.exchange import RecordedFrame, WireTranscript
from conformance.redaction import Secrets
from conformance.report import CannotRun
from conformance.transport import http
from conformance.views import text_at

WELL_KNOWN: Final = "/.well-known/agent-card.json"
LEGACY_WELL_KNOWN: Final = "/.well-known/agent.json"
_DOCUMENT_BYTES: Final = 1024 * 1024


class CardFinder:
    def __init__(self, callers: ProbeClients, secrets: Secrets, timeout: float) -> None:
        self._callers = callers
        self._secrets = secrets
        self._timeout = timeout

    async def find(self, source: str | bytes | Mapping[str, Any]) -> list[CardCopy]:
        """The card as a 1.0 client gets it and, if that differs, as a 0.3 client does. Raises CannotRun."""
        if isinstance(source, str):
            copies = await self._locate(source)
        else:
            raw = source if isinstance(source, bytes) else json.dumps(source).encode()
            copies = [CardCopy(read_card(raw), WireTranscript(frames=[RecordedFrame.parse(raw)]))]
        for copy in copies:
            await self._add_keys(copy)
        return copies

    async def _locate(self, source: str) -> list[CardCopy]:
        tried: list[CardCopy] = []
        candidates = _candidate_urls(source)
        for value in URL(source).query.values():
            self._secrets.add(value)
        for url in candidates:
            copy = await self._card_at(url, {"A2A-Version": "1.0"})
            if copy.page.status == 200 and (copy.reading.card or copy.reading.document):
                older = await self._card_at(url, {})
                differs = older.page.status == 200 and older.reading.document != copy.reading.document
                return [copy, older] if differs else [copy]
            tried.append(copy)
        exchange = tried[0].page.request, tried[0].page.reply
        if any(copy.page.status in (401, 403) for copy in tried):
            advice = "Check the credential." if self._callers.first else "Pass --bearer or --header."
            raise CannotRun(f"The card at {tried[0].url} is not open to this caller. {advice}", *exchange)
        # Where a card belongs, whatever is served is judged as one. A site's home page is not.
        if tried[0].page.status == 200:
            return tried[:1]
        missing = f"There is no agent card at {tried[0].url} (HTTP {tried[0].page.status})."
        raise CannotRun(f"{missing} Give the card's own URL.", *exchange)

    async def _card_at(self, url: str, headers: Mapping[str, str]) -> CardCopy:
        try:
            found_at, page = await self._fetch(self._callers.anonymous, url, headers)
            if page.status in (401, 403, 404) and self._callers.first:
                found_at, page = await self._fetch(self._callers.first, url, headers)
        except TimeoutError:
            raise CannotRun(f"{url} did not answer within {self._timeout:g} s. Is the agent running?") from None
        except (*http.NETWORK_ERRORS, http.ReplyTooLong) as error:
            raise CannotRun(f"Cannot fetch {url}: {http.describe(error)}. Is the agent running there?") from None
        body = page.frames[0].text.encode() if page.frames else b""
        return CardCopy(read_card(body, fetched_from=found_at), page, url)

    async def _add_keys(self, copy: CardCopy) -> None:
        headers = copy.signature_headers
        urls = list(dict.fromkeys(url for header in headers if (url := text_at(header, "jku"))))[:3]
        if headers and not urls and copy.url:
            urls = [str(URL(copy.url).with_path("/.well-known/jwks.json"))]
        for url in urls:
            with suppress(BadKey, http.ReplyTooLong, *http.NETWORK_ERRORS):
                _, page = await self._fetch(self._callers.anonymous, url, {})
                copy.keys += read_keys(page.frames[0].text) if page.status == 200 else []

    async def _fetch(self, client: ProbeClient, url: str, headers: Mapping[str, str]) -> tuple[str, WireTranscript]:
        return await http.fetch(client, url, headers, self._secrets, limit=_DOCUMENT_BYTES, timeout=self._timeout)


def _candidate_urls(source: str) -> list[str]:
    try:
        url = URL(source).with_fragment(None)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise CannotRun("The address is not an HTTP URL. Give one such as https://agent.example.com.")
    if url.user or url.password:
        raise CannotRun("The URL holds a user name or password. Pass credentials with --bearer or --header.")
    if url.path.lower().endswith(".json"):
        return [str(url)]
    below = url.path.rstrip("/")
    paths = (below + WELL_KNOWN, below + LEGACY_WELL_KNOWN, WELL_KNOWN, LEGACY_WELL_KNOWN)
    candidates = [str(url.with_path(path)) for path in paths]
    # The URL may be the card's own; that comes before the host's card, which may be another agent's.
    return list(dict.fromkeys([*candidates[:2], str(url), *candidates[2:]]))
