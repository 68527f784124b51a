"""The authenticated caller, its role, and the agents that it may use."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import StrEnum


class CallerRole(StrEnum):
    """A caller may call agents, the next two add to that, and an admin may do everything. A monitor reads metrics."""

    CALLER = "caller"
    PUBLISHER = "publisher"
    APPROVER = "approver"
    ADMIN = "admin"
    MONITOR = "monitor"


@dataclass(frozen=True, slots=True)
class Grant:
    """The agents that a credential is confined to."""

    ids: frozenset[str] = frozenset()
    names: frozenset[str] = frozenset()
    """Agents granted by name: all of a token's, and those of a key that are not yet bound to an id."""


@dataclass(frozen=True, slots=True)
class Caller:
    id: str
    """The owner of tasks. It stays the same across credentials, and is never reused."""
    name: str
    role: CallerRole = CallerRole.CALLER
    credential_id: str = ""
    requires_parent: bool = False
    """Whether each task must be delegated from a running one."""
    agents: Grant | None = None
    """`None` is every agent."""
    agent_id: str = ""
    """The agent whose key this is, if the key was made with `actsFor`."""
    acts_for: "Caller | None" = None
    """On whose behalf it asks, who may in turn act for another. It may use only the agents that all of them may."""
    organisation: str = ""
    """The partner that it is, or that vouches for it. Empty for this gateway's own callers."""
    issuer: str = ""
    """The name, in the settings, of the issuer that it signed in at. Empty for the holder of a key."""
    display_name: str = ""
    """What its issuer calls it. People can often choose that, so it decides nothing."""
    workspaces: tuple[str, ...] = ()
    """Those that it is in, by name. The caller of a task, or of a request that chooses one, is in that one alone."""
    groups: frozenset[str] = field(default=frozenset(), repr=False)
    """The values of its token's `role_claim`, by which it joins workspaces."""
    token: str = field(default="", repr=False, compare=False)
    """The issuer's access token that it has called with, for `auth.exchange`. Never a key of the gateway's."""

    @property
    def label(self) -> str:
        """How people are shown it: `Alice Smith (corp)` from an issuer, and the bare name of a key's holder."""
        if self.id != self.local_id:
            return f"{self.name or 'unnamed'} (user of {self.organisation})"
        if self.organisation:
            return partners_label(self.name)
        return f"{self.display_name} ({self.issuer})" if self.issuer else self.name

    @property
    def local_id(self) -> str:
        """Its row in the table of callers, which for a partner's user is the partner's."""
        return self.id.partition(":")[0]

    @property
    def first_asker(self) -> "Caller":
        """The one for whom every other in the chain acts. With no chain, this caller."""
        return self.chain()[-1]

    @property
    def is_admin(self) -> bool:
        return self.role is CallerRole.ADMIN

    @property
    def workspace(self) -> str:
        """Its workspace, or the first of several. Empty if it is in none."""
        return self.workspaces[0] if self.workspaces else ""

    @property
    def is_confined(self) -> bool:
        """Whether its credential or its workspaces keep it to a part of the gateway."""
        return self.agents is not None or (bool(self.workspaces) and not self.is_admin)

    def may_use(self, agent_id: str, agent_name: str) -> bool:
        """As far as credentials go. It is one part of `Authorizer.authorize`, which is what to ask."""
        granted = self.agents is None or agent_id in self.agents.ids or agent_name in self.agents.names
        return granted and (self.acts_for is None or self.acts_for.may_use(agent_id, agent_name))

    def chain(self) -> list["Caller"]:
        """This caller, then each that is acted for. The last is the one who first asked."""
        return [self, *self.acts_for.chain()] if self.acts_for else [self]


def name_in_label(label: str | None) -> str:
    """The `display_name` in the label of an issuer's caller."""
    return (label or "").rpartition(" (")[0]


ADMIN = Caller("admin", "admin", CallerRole.ADMIN, "admin")
"""The holder of `admin_key`, and every request under `--no-auth`: one caller on every node and after every restart."""


def partners_label(name: str) -> str:
    return f"{name} (partner)"


def partners_user_id(partner_id: str, user: str) -> str:
    """No local caller's id has a colon."""
    return f"{partner_id}:{user}"


_current: ContextVar[str] = ContextVar("caller", default="")


def working_for(caller_id: str) -> None:
    """Names whose share of the reader threads and of memory this asyncio task, and those that it starts, will use."""
    _current.set(caller_id)


def current_caller() -> str:
    """Empty in background work."""
    return _current.get()
