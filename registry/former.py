"""Keeps an agent's earlier endpoints, each with its trusted host and credential, for the tasks that were sent there."""

from agent_cards.model import AgentCard
from registry.addresses import host_of, origin_of
from registry.records import AgentRecord, FormerEndpoint
from registry.settings import LOCAL_SOURCES

MOST_FORMER = 100
"""The newest are kept. Every node holds them in memory, and a card may name new endpoints at each refresh."""


def with_former(before: AgentRecord, after: AgentRecord, now: int) -> AgentRecord:
    """`after`, with `former` brought up to date for the change from `before`.

    A new source brings its trusted host and credential at once, though its card may be unread or held. The old card's
    endpoints therefore become former at that moment, and `retired_at` is set again when they leave the card.
    """
    if after.removed:
        return after
    old, new, confirmed = _urls(before.card), set(_urls(after.card)), _confirmed_urls(after)
    moved = not before.settings.same_address(after.settings)
    left = set(old) - new
    kept = [
        each.model_copy(update={"retired_at": now}) if each.url in left else each
        for each in after.former
        if each.url not in confirmed
    ]
    if before.binding and not after.binding and not moved:
        withdrawn = before.binding.credential
        kept = [
            each.model_copy(update={"binding": None}) if each.binding and each.binding.credential == withdrawn else each
            for each in kept
        ]
    if before.header_binding and not after.header_binding and not moved:
        headers = before.header_binding.headers
        kept = [
            each.model_copy(update={"header_binding": None})
            if each.header_binding and each.header_binding.headers == headers
            else each
            for each in kept
        ]
    accounted_for = (confirmed if moved else new) | {each.url for each in kept}
    retired = [
        FormerEndpoint(
            url=url,
            trusted_host=_trusted_host(before, url),
            binding=before.binding,
            header_binding=before.header_binding,
            retired_at=now,
        )
        for url in old
        if url not in accounted_for
    ]
    return after.replace(former=tuple(retired + kept)[:MOST_FORMER])


def without_former(record: AgentRecord, retired_before: int) -> AgentRecord:
    """Drops the endpoints retired before this time, except those still in the card, where new tasks may yet go."""
    in_card = set(_urls(record.card))
    return record.replace(
        former=tuple(each for each in record.former if each.retired_at >= retired_before or each.url in in_card)
    )


def former_at(record: AgentRecord, url: str) -> FormerEndpoint | None:
    return next((each for each in record.former if each.url == url), None)


def former_on_origin(record: AgentRecord, url: str) -> FormerEndpoint | None:
    """The newest former endpoint on the URL's origin, unless the agent still uses that origin."""
    origin = origin_of(url)
    found = next((each for each in record.former if origin_of(each.url) == origin), None)
    if found is None:
        return None
    current = {*_urls(record.card), record.settings.address or ""} - {each.url for each in record.former}
    return None if origin in map(origin_of, current) else found


def _trusted_host(record: AgentRecord, url: str) -> str | None:
    host = host_of(url)
    return host if host in record.trusted_backend_hosts else record.trusted_endpoint_host or record.trusted_host


def _urls(card: AgentCard) -> list[str]:
    """The card of an agent that the gateway runs itself has an interface only in name, with no address in it."""
    addressed = (each.url for each in card.supported_interfaces if each.protocol_binding.lower() not in LOCAL_SOURCES)
    return list(dict.fromkeys(addressed))


def _confirmed_urls(record: AgentRecord) -> set[str]:
    """The serving card's endpoints that the agent's present source also names."""
    if not record.has_card:
        return set()
    urls = set(_urls(record.card))
    return urls.intersection(_urls(record.unserved.checked_card.card)) if record.unserved else urls
