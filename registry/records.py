"""What the registry knows about an agent. A record is a value: every change makes a new one, with the next revision."""

from typing import Any, Literal, Self, TypeAlias

from pydantic import Field

from agent_cards.model import AgentCard
from foundation.credentials import Credential, Secret
from registry.fields import FrozenModel
from registry.settings import AgentSettings

SignatureStatusName: TypeAlias = Literal["verified", "partial", "unsigned", "untrusted", "invalid"]

FAILING = ("down", "refused")
"""The states of an agent's health in which a call to it would fail."""
SIGNATURE_RULES = 2
"""Rises when a card that was `verified` may no longer be, so that stored cards are judged again."""


class Signature(FrozenModel):
    status: SignatureStatusName = "unsigned"
    signer: str | None = None
    """For display: the key's id, and where the key came from."""
    keys: tuple[str, ...] = ()
    """The RFC 7638 thumbprints of the trusted keys that signed."""
    detail: str = ""
    rules: int = 1
    """The `SIGNATURE_RULES` that it was judged by."""

    @property
    def is_outdated(self) -> bool:
        return self.status == "verified" and self.rules < SIGNATURE_RULES


class SpecViolation(FrozenModel):
    """Where a published card departs from the spec, and how to fix it."""

    path: str
    message: str


class CheckedCard(FrozenModel):
    """An agent's card, with what was found when it was checked against the spec and its signature was verified."""

    card: AgentCard
    problems: tuple[SpecViolation, ...] = ()
    signature: Signature = Signature()


class HeldCard(FrozenModel):
    """A new version of the card that is not used until an admin approves it."""

    version: int
    reasons: tuple[str, ...]
    checked_card: CheckedCard = Field(validation_alias="edition", serialization_alias="edition")


class CardVerdict(FrozenModel):
    """What an admin made of a held card."""

    version: int
    outcome: Literal["approved", "refused"]
    by: str


class CredentialBinding(FrozenModel):
    """A credential, and the only origins that it goes to. Both are fixed when it is given: no card moves them."""

    credential: Credential
    origins: tuple[str, ...]


class HeaderBinding(FrozenModel):
    """The `headers` setting and the only origins that it goes to, which are fixed as a credential's are."""

    headers: dict[str, Secret]
    origins: tuple[str, ...]


class FormerEndpoint(FrozenModel):
    """An endpoint that the agent has left, with what is needed to call it for the tasks that were sent there."""

    url: str
    trusted_host: str | None = None
    binding: CredentialBinding | None = None
    header_binding: HeaderBinding | None = None
    retired_at: int
    """In microseconds."""

    @property
    def trusted_hosts(self) -> tuple[str, ...]:
        return (self.trusted_host,) if self.trusted_host else ()


class CatalogListing(FrozenModel):
    """The entry in another organisation's catalog that an agent came from."""

    catalog: str
    identifier: str
    origin: str


class ConformanceResult(FrozenModel):
    """The latest run of the conformance suite."""

    passed: bool
    failed: tuple[str, ...] = ()
    """The ids of the MUST checks that failed, in this run or an earlier one, and have not passed since."""
    read_only: bool = False
    """No message was sent, so most checks were skipped."""
    partial: bool = False
    """The run left checks out. Results from before this field have only `read_only`."""
    always_partial: bool = False
    """So did each run before it. False in results from before this field, so that an upgrade unlists no agent."""
    version: int
    """The version of the card that was serving."""
    ran_at: int

    @property
    def verdict(self) -> Literal["pass", "partial", "fail"]:
        return "fail" if not self.passed else "partial" if self.always_partial else "pass"


class AgentRecord(FrozenModel):
    id: str
    name: str
    card: AgentCard
    """The agent's own card, read into the 1.0 model."""
    settings: AgentSettings
    removed: bool = False
    revision: int = 1

    source: Literal["api", "config", "catalog"] = "api"
    listing: CatalogListing | None = None
    retired: bool = False
    """The config file no longer has the agent, or its catalog. It is disabled until that is put back."""
    publisher: str | None = None
    """The id of the caller who registered it, unless that was an admin."""
    locked: frozenset[str] = frozenset()
    """The settings that an admin has decided, which its publisher, file or catalog can no longer change."""
    trusted_host: str | None = None
    """The host of `url`, if an admin gave it."""
    trusted_endpoint_host: str | None = None
    """The host of `endpoint`, if an admin gave it."""
    trusted_backend_hosts: tuple[str, ...] = ()
    """The hosts of `backends`, if an admin gave them."""
    file_weights: dict[str, int] = Field(default_factory=dict)
    """By URL, what the config file says for each backend whose weight has since been set through the API."""
    binding: CredentialBinding | None = None
    header_binding: HeaderBinding | None = None
    former: tuple[FormerEndpoint, ...] = Field(default=(), repr=False)
    """Newest first. Never shown."""

    version: int = 1
    """The card's version. 0 until a configured agent's card has been fetched: `card` is then blank or outdated."""
    last_version: int = 1
    """The newest version seen, whether or not it serves."""
    problems: tuple[SpecViolation, ...] = ()
    signature: Signature = Signature()
    held: HeldCard | None = None
    refused: HeldCard | None = None
    """The card that the agent publishes now, if an admin has refused it. It is not held again."""
    verdict: CardVerdict | None = None
    """The latest."""
    conformance: ConformanceResult | None = None
    refuses_context_in: int = 0
    """The version of the card under which the agent refused a context id that it had not made itself."""
    sets_cookies: bool = False
    created_at: int = 0
    updated_at: int = 0

    @property
    def has_card(self) -> bool:
        return self.version > 0

    @property
    def unserved(self) -> HeldCard | None:
        """The card that the agent publishes now, if that is not the one that serves."""
        return self.held or self.refused

    @property
    def trusted_hosts(self) -> tuple[str, ...]:
        """Those that may be reached whatever `egress` says."""
        return tuple(filter(None, (self.trusted_host, self.trusted_endpoint_host, *self.trusted_backend_hosts)))

    @property
    def holds_secrets(self) -> bool:
        """Whether the record must be stored encrypted. A command or a URL's query may hold a key too."""
        settings = self.settings
        given = settings.auth or settings.headers or settings.local or "?" in (settings.url or "")
        return bool(given or self.binding or self.header_binding or self.former)

    @property
    def checked_card(self) -> CheckedCard:
        return CheckedCard(card=self.card, problems=self.problems, signature=self.signature)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)
