"""What an operator says about an agent, a catalog and the registry itself, in the config file or through the API."""

import json
import re
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import AfterValidator, Field, StringConstraints, field_validator, model_validator

from a2a_wire.documents import MAX_VALUES, TooManyValues, count_values
from agent_cards.document import Unusable, parse
from foundation.api import Line
from foundation.credentials import Credential
from foundation.workspaces.settings import WorkspaceName
from registry.addresses import base_of, typed_url
from registry.fields import FrozenModel, Url
from registry.headers import ForwardedNames, HeaderTable, per_conversation
from registry.local_sources import AcpSource, ChatSource, CommandSource, LocalSource, McpSource, ProgramSource
from registry.names import checked_name, checked_prefix


def _extension_uri(text: str) -> str:
    """Checks that the URI can be sent in a comma-separated header."""
    uri = text.strip()
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9+.-]*:[!-~]+", uri) or "," in uri:
        raise ValueError("must be a URI in ASCII with no space or comma, such as https://example.com/ext/v1")
    return uri


def _without_query(url: str) -> str:
    if "?" in url:
        raise ValueError(
            'is shown to callers, so it takes no query: give a key as `auth.api_key`, with location "query"'
        )
    return url


CheckedAgentName: TypeAlias = Annotated[str, AfterValidator(checked_name)]
CatalogName: TypeAlias = Annotated[str, AfterValidator(checked_prefix)]
Seconds: TypeAlias = Annotated[float, Field(ge=0, le=30 * 86400)]
Jwk: TypeAlias = dict[Line, Annotated[str, StringConstraints(max_length=8192)] | int | bool | list[str]]
ExtensionUri: TypeAlias = Annotated[str, StringConstraints(max_length=256), AfterValidator(_extension_uri)]
Example: TypeAlias = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]
Visibility: TypeAlias = Literal["internal", "partners", "public"]
IdentityMode: TypeAlias = Literal["signed", "pseudonymous"]
Weight: TypeAlias = Annotated[int, Field(ge=0, le=1_000_000, strict=True)]

LOCAL_SOURCES = ("mcp", "chat", "acp", "command")
"""Each has a row in the table of connectors."""
SOURCES = frozenset({"url", "backends", "card", *LOCAL_SOURCES})
ADDRESS_SETTINGS = SOURCES | {"endpoint", "resolve"}
"""Those that decide where the agent is called."""


class BackendSettings(FrozenModel):
    """One of several places where an agent runs."""

    url: Url
    weight: Weight = 1
    """Its share of new conversations. At 0 it keeps those that it has, and gets no more."""
    label: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, given: Any) -> Any:
        return {"url": given} if isinstance(given, str) else given

    @field_validator("url")
    @classmethod
    def _no_query(cls, url: str) -> str:
        return _without_query(url)

    def is_named(self, name: str) -> bool:
        """Whether `name` is its label or its URL, as a person would type either."""
        if self.label and name.strip().lower() == self.label.lower():
            return True
        try:
            return base_of(typed_url(name)) == base_of(self.url)
        except ValueError:
            return False


class SignaturePolicy(FrozenModel):
    require: bool = False
    """Whether a card that is not verified is refused."""
    keys: Annotated[tuple[Jwk, ...], Field(max_length=20)] = ()
    """Public JWKs. When there are any, only they are trusted; else the key set on the card's own origin is."""
    follow_rotation: bool = False
    """Whether each of `keys` gives way to the key that it has signed as its successor, as a gateway's do."""

    @field_validator("keys", mode="before")
    @classmethod
    def _from_text(cls, keys: Any) -> Any:
        """`keys = { file = "partner.pem" }` in the config file arrives as text: PEM, a JWK or a JWK Set."""
        if not isinstance(keys, str):
            return keys
        from agent_cards.keys import read_keys

        return [key.as_dict(private=False) for key in read_keys(keys)]

    @field_validator("keys")
    @classmethod
    def _public(cls, keys: tuple[Jwk, ...]) -> tuple[Jwk, ...]:
        if any(key.get("kty") not in ("EC", "RSA", "OKP") or "d" in key for key in keys):
            raise ValueError("each must be a public JWK whose `kty` is EC, RSA or OKP, with no private part")
        return keys

    @model_validator(mode="after")
    def _follows_pinned_keys(self) -> Self:
        if self.follow_rotation and not self.keys:
            raise ValueError("`follow_rotation` goes with `keys`")
        return self

    def continues(self, earlier: "SignaturePolicy") -> bool:
        """Whether a card that was judged by the earlier policy may keep serving, as it may when a pin moves on."""
        return self == earlier or (self.follow_rotation and earlier.follow_rotation and self.require == earlier.require)


class UsageSettings(FrozenModel):
    """Where an agent's framework reports what it has spent: paths in its metadata, with dots between the keys."""

    tokens: Annotated[Line, StringConstraints(strip_whitespace=True, min_length=1)] | None = None
    usd: Annotated[Line, StringConstraints(strip_whitespace=True, min_length=1)] | None = None
    usd_per_million_tokens: Annotated[float, Field(ge=0, le=1e9)] | None = None
    per_message: bool = False
    """Each message reports its own, and they are added up. Otherwise a figure is the task's total."""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.tokens is None and self.usd is None and self.usd_per_million_tokens is None:
            raise ValueError('give a path, as in tokens = "metrics.total_tokens", or `usd_per_million_tokens`')
        if self.usd and self.usd_per_million_tokens is not None:
            raise ValueError("give `usd` or `usd_per_million_tokens`, and not both")
        return self


class AgentOptions(FrozenModel):
    """An agent's settings, all optional, as a change gives them."""

    url: Url | None = None
    """A host, a base URL or the URL of the card."""
    backends: Annotated[tuple[BackendSettings, ...], Field(max_length=32)] | None = None
    """In place of `url`: several, among which conversations are shared."""
    resolve: bool = False
    """Every address of a backend's name, or of the name in `url`, is a replica with conversations of its own."""
    card: dict[str, Any] | None = None
    """The card itself, in any published shape."""
    mcp: McpSource | None = None
    chat: ChatSource | None = None
    acp: AcpSource | None = None
    command: CommandSource | None = None
    """Accepted from the config file only, as `acp` is."""
    endpoint: Url | None = None
    """Where to call the agent, whatever its card says."""

    auth: Credential | None = None
    auth_origins: Annotated[tuple[Url, ...], Field(max_length=20)] = ()
    """Where `auth` and `headers` may be sent besides the origins of `url` and `endpoint`."""
    headers: HeaderTable = Field(default={})
    """Sent with every request to the agent. In a value, `{context}` stands for the conversation's id at the agent."""
    forward_headers: ForwardedNames = ()
    """The headers of a caller's message that go on to the agent, with every call of that task."""
    identity: IdentityMode | None = None
    """What the agent is told of its caller, in `Waybill-Identity`. By default, nothing."""
    signature: SignaturePolicy = SignaturePolicy()

    workspace: WorkspaceName | None = None
    """The workspace that owns it. It is hidden from all others that have not been granted it."""
    visibility: Visibility = "internal"
    disabled: bool = False
    follow: Literal["stream", "poll", "block"] | None = None
    extensions: Annotated[tuple[ExtensionUri, ...], Field(max_length=16)] = ()
    """The URIs of the A2A extensions to declare on every call to the agent."""
    examples: Annotated[tuple[Example, ...], Field(max_length=50)] = ()
    """Requests that search should find the agent by."""
    idempotent: bool = False
    own_contexts: bool = False
    """The agent is sent no context id that it has not made itself."""
    approval: bool = False
    hold_cards: bool = False
    """Every change of its card waits for an admin, however harmless it looks."""
    pinned: bool = False
    max_tasks: Annotated[int, Field(ge=1, le=10**9)] | None = None
    queue_seconds: Annotated[float, Field(ge=0, le=86400)] | None = None
    """How long a task waits for the agent to come back or have room."""
    capture_seconds: Annotated[float, Field(ge=0, le=30 * 86400)] | None = None
    """How long to keep the raw exchanges of each new call."""
    price_usd: Annotated[float, Field(ge=0)] | None = None
    usage: UsageSettings | None = None
    retention_days: Annotated[float, Field(gt=0, le=36500)] | None = None
    """How long the tasks that were started with this agent are kept once finished, in place of the gateway's time."""

    @field_validator("card", mode="before")
    @classmethod
    def _from_text(cls, card: Any) -> Any:
        """`card = { file = "card.json" }` in the config file arrives as text."""
        if not isinstance(card, str):
            return card
        try:
            count_values(text := card.encode(), MAX_VALUES)
            return parse(text)
        except TooManyValues:
            raise ValueError(f"the card holds more than {MAX_VALUES:,} values") from None
        except Unusable as error:
            raise ValueError(str(error)) from None

    @field_validator("examples", mode="before")
    @classmethod
    def _from_lines(cls, examples: Any) -> Any:
        """A file of examples arrives as text: one on each line, or a JSON list."""
        if not isinstance(examples, str):
            return examples
        text = examples.strip()
        if not (text.startswith("[") and text.endswith("]")):
            return [line for line in text.splitlines() if line.strip()]
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            raise ValueError('is not a JSON list: write ["one", "two"], or one request on each line') from None

    @field_validator("endpoint")
    @classmethod
    def _no_query(cls, endpoint: str | None) -> str | None:
        return endpoint and _without_query(endpoint)

    @field_validator("backends")
    @classmethod
    def _each_once(cls, backends: tuple[BackendSettings, ...] | None) -> tuple[BackendSettings, ...] | None:
        if backends == ():  # `min_length` would also say so of a list that has one wrong backend.
            raise ValueError("needs at least 1 backend")
        bases = [base_of(each.url) for each in backends or ()]
        if twice := next((base for base in bases if bases.count(base) > 1), None):
            raise ValueError(f"names {twice} twice: list it once, with the weight that it should have")
        return backends

    @property
    def local(self) -> LocalSource | None:
        """The source, if it does not speak A2A."""
        return next(filter(None, (getattr(self, name) for name in LOCAL_SOURCES)), None)

    @property
    def program(self) -> list[str] | None:
        return local.program if (local := self.local) else None


class AgentSettings(AgentOptions):
    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(getattr(self, name) is not None for name in SOURCES) != 1:
            raise ValueError(f"give exactly one of {', '.join(f'`{name}`' for name in sorted(SOURCES))}")
        if self.resolve and not self.pool:
            raise ValueError("`resolve` goes with `url` or `backends`")
        if self.endpoint and self.pool:
            raise ValueError("`endpoint` does not go with `backends` or `resolve`: each is called at its own address")
        if self.local and self.endpoint:
            raise ValueError(f"`endpoint` goes with `url` or `card`, not with `{self.source}`")
        return self

    @model_validator(mode="after")
    def _headers_can_be_sent(self) -> Self:
        if self.program and self.headers:
            raise ValueError("`headers` go with a URL, not with a `command`")
        if isinstance(self.local, ProgramSource) and (self.auth or self.identity or self.forward_headers):
            raise ValueError(
                f"`auth`, `identity` and `forward_headers` do not go with `{self.source}`, which is sent no request. "
                f"Give it a key in `{self.source}.env`"
            )
        if self.local and self.local.shares_connection:
            why = f"with `{self.source}`: all callers share one connection"
            if per_conversation(self.headers):
                raise ValueError(f"`headers` cannot hold {{context}} {why}")
            if self.identity or self.forward_headers:
                raise ValueError(f"`identity` and `forward_headers` do not go {why}")
            if self.auth and self.auth.exchange:
                raise ValueError(f"`auth.exchange` does not go {why}")
        if both := {name.lower() for name in self.headers} & {name.lower() for name in self.forward_headers}:
            raise ValueError(f"{min(both)} is in both `headers` and `forward_headers`: take it out of one")
        return self

    @property
    def source(self) -> str:
        """The name of the setting that says where the agent is."""
        return next(name for name in SOURCES if getattr(self, name) is not None)

    @property
    def address(self) -> str | None:
        """The URL that was typed, if one was."""
        return local.address if (local := self.local) else self.url

    @property
    def addresses(self) -> list[str]:
        """Every URL that was typed as the agent's source."""
        return [self.address] if self.address else [each.url for each in self.backends or ()]

    @property
    def pool(self) -> tuple[BackendSettings, ...]:
        """The backends to choose among. With `resolve`, `url` is one. Empty for an agent at one address."""
        if self.url and self.resolve:
            return (BackendSettings.model_construct(url=self.url),)
        return self.backends or ()

    def same_address(self, other: "AgentSettings") -> bool:
        """Whether both call the agent in the same places, whatever their weights and labels."""
        same = all(getattr(self, name) == getattr(other, name) for name in ADDRESS_SETTINGS - {"backends"})
        return same and self.addresses == other.addresses

    def same_source(self, other: "AgentSettings") -> bool:
        """Whether both load their card from the same place, with the same `endpoint` and signature policy."""
        return self.same_address(other) and self.signature == other.signature


class CatalogOptions(FrozenModel):
    """A catalog's settings, but for where it is."""

    auth: Credential | None = None
    signature: SignaturePolicy = SignaturePolicy()
    approval: bool = False
    identity: IdentityMode | None = None

    @field_validator("auth")
    @classmethod
    def _whole(cls, auth: Credential | None) -> Credential | None:
        if auth and auth.oauth and not auth.oauth.has_endpoint:
            raise ValueError("needs `oauth.token_url`, since a catalog has no card to declare it")
        if auth and auth.exchange:
            raise ValueError("`auth.exchange` is for agents only, since a catalog is read for no caller")
        if auth and auth.needs_config_file:
            raise ValueError(f"{auth.needs_config_file}, which is for agents only")
        return auth


class CatalogSettings(CatalogOptions):
    """Another organisation's ARD catalog."""

    url: Url


class RegistrySettings(FrozenModel):
    refresh_seconds: Seconds = 300
    """How often cards and catalogs are fetched again. 0 is only when asked."""
    probe_seconds: Seconds = 60
    """How often each agent's health is probed. 0 is never."""
    require_conformance: bool = False
    """Whether a publisher's agent stays unlisted until it passes the conformance suite."""
