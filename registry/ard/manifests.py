"""Reads another organisation's catalog: the A2A agents that it lists, with those of its own nested catalogs."""

import asyncio
import codecs
import contextlib
import re
from dataclasses import dataclass, field
from html.parser import HTMLParser
from typing import Any
from urllib.parse import urljoin

from pydantic_core import from_json

from a2a_wire.documents import TooManyValues, count_values
from a2a_wire.media_types import bare_type
from foundation.outbound import Fetched, FetchError, HttpClient
from registry.addresses import origin_of, typed_url
from registry.ard.entries import AGENT_TYPE
from registry.discovery import candidate_urls, without_query

MANIFEST_PATHS = ("/.well-known/ard.json", "/.well-known/ai-catalog.json")
MOST_AGENTS = 10_000
_MOST_DOCUMENTS = 20
_MOST_VALUES = 150 * MOST_AGENTS
_AGENT_TYPES = (AGENT_TYPE, "application/agent-card+json")
_RELATIONS = frozenset({"ard", "ai-catalog"})
_PAGE_BYTES = 1 << 18
_CATALOG_TYPES = ("application/ai-catalog+json", "application/ard+json")


class CatalogUnreadable(Exception):
    """The catalog could not be read completely, so no agent may be removed for being absent from it."""


@dataclass(frozen=True)
class ListedAgent:
    """One agent's entry. With neither `url` nor `card` it is still listed, but cannot be read."""

    identifier: str
    url: str | None = None
    card: dict[str, Any] | None = None


@dataclass
class CatalogContents:
    agents: dict[str, ListedAgent] = field(default_factory=dict)
    unnamed: list[str] = field(default_factory=list)
    """What each agent's entry with no usable identifier can be recognised by."""
    nested: list[str] = field(default_factory=list)


class _CatalogLinks(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = dict(attrs)
        if tag == "link" and _RELATIONS.intersection((given.get("rel") or "").lower().split()):
            self.found.append(given.get("href") or "")


async def fetch_catalog(http: HttpClient, address: str, *, limit: int) -> CatalogContents:
    """Nested catalogs are read once each, and on this origin only: any other is some other organisation's."""
    contents, seen = CatalogContents(), set()
    waiting = [candidate_urls(address, MANIFEST_PATHS)]
    while waiting:
        url, entries = await _fetch(http, waiting.pop(), limit)
        seen.add(url)
        await asyncio.to_thread(read_entries, entries, url, contents)
        own = {nested for nested in contents.nested if origin_of(nested) == origin_of(url)} - seen
        seen |= own
        waiting += [[nested] for nested in sorted(own)]
        if len(seen) > _MOST_DOCUMENTS or len(contents.agents) > MOST_AGENTS:
            raise CatalogUnreadable(
                f"It has more than {_MOST_DOCUMENTS} nested catalogs or {MOST_AGENTS:,} agents. Follow a smaller one."
            )
    return contents


def read_entries(entries: list[Any], url: str, contents: CatalogContents) -> None:
    waiting = entries[::-1]
    while waiting:
        entry = waiting.pop()
        if not isinstance(entry, dict):
            continue
        kind = bare_type(str(entry.get("type") or entry.get("mediaType")))
        link, data = _link(entry.get("url"), url), entry.get("data")
        name = entry.get("identifier") or entry.get("urn")
        if kind in _CATALOG_TYPES:
            waiting += (_entries(data) or [])[::-1]
            contents.nested += [link] if link else []
        elif kind in _AGENT_TYPES and isinstance(name, str) and 0 < len(name) <= 512 and name.isprintable():
            card = data if isinstance(data, dict) and not link else None
            contents.agents.setdefault(name, ListedAgent(name, link, card))
        elif kind in _AGENT_TYPES:
            label = without_query(link) if link else str(entry.get("displayName") or "(no name)")
            contents.unnamed.append("".join(filter(str.isprintable, label[:200])))


async def _fetch(http: HttpClient, urls: list[str], limit: int, *, follow_link: bool = True) -> tuple[str, list[Any]]:
    """The first catalog at one of the URLs, or the one that the last of them links to."""
    refusals = []
    for url in urls:
        try:
            fetched = await http.fetch(
                url, limit=limit, headers={"Accept": "application/json, text/html;q=0.1"}, timeout=30
            )
        except FetchError as error:
            raise CatalogUnreadable(str(error)) from None
        if fetched.status == 200 and (entries := await asyncio.to_thread(_parse, fetched.body)) is not None:
            return fetched.url, entries
        may_link = follow_link and url == urls[-1] and fetched.status == 200
        if may_link and (linked := await asyncio.to_thread(_linked_catalog, fetched)):
            return await _fetch(http, [linked], limit, follow_link=False)
        answer = "with no catalog (JSON with a list of `entries`)" if fetched.status == 200 else fetched.status
        refusals.append(f"{without_query(url)} answered {answer}")
        if fetched.status not in (200, 404):
            break
    raise CatalogUnreadable("; ".join(refusals) + ". Check the catalog's `url` and `auth`.")


def _linked_catalog(page: Fetched) -> str | None:
    """The target of `rel="ard"`, in a `Link` header or in the page."""
    links = _CatalogLinks()
    for name, value in page.headers.items():
        for target, parameters in re.findall(r"<([^<>]*)>([^<]*)", value) if name.lower() == "link" else ():
            relation = re.search(r';\s*rel\s*=\s*"?([^";,]*)', parameters.lower())
            if relation and _RELATIONS.intersection(relation[1].split()):
                links.found.append(target)
    with contextlib.suppress(AssertionError):  # The parser's answer to a malformed declaration.
        links.feed(page.body[:_PAGE_BYTES].decode(errors="replace"))
    return next(filter(None, (_link(each, page.url) for each in links.found)), None)


def _parse(body: bytes) -> list[Any] | None:
    try:
        count_values(body, _MOST_VALUES)
        return _entries(from_json(body.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False))
    except TooManyValues:
        raise CatalogUnreadable(f"It holds more than {_MOST_VALUES:,} JSON values. Follow a smaller one.") from None
    except ValueError:
        return None


def _entries(manifest: Any) -> list[Any] | None:
    entries = manifest.get("entries") if isinstance(manifest, dict) else None
    return entries if isinstance(entries, list) else None


def _link(value: Any, base: str) -> str | None:
    try:
        url = typed_url(urljoin(base, value.strip())) if isinstance(value, str) and value.strip() else None
    except ValueError:
        return None
    return url if url and len(url) <= 2048 else None
