"""Who may do what with an agent. Roles, keys, workspaces and partners all meet in `authorize`. No I/O."""

from dataclasses import replace
from enum import Enum, auto

from foundation.callers import Caller, CallerRole
from foundation.workspaces.directory import Workspaces
from registry.records import AgentRecord


class Access(Enum):
    CALL = auto()
    """Read its card, find it by search or as an MCP tool, and give it tasks, directly or by a handoff."""
    INSPECT = auto()
    """See it in the API and the console."""
    MANAGE = auto()
    """See its settings, change them, and remove it."""
    DISCOVER = auto()
    """Find it in a catalog. With no caller: read its card too."""
    READ_OWN = auto()
    """Read one's own tasks with it and their files, even after leaving its workspace."""
    DECIDE = auto()
    """Read, approve, deny and finish a task that is held on its way there."""
    MONITOR = auto()
    """Read its series in /metrics."""


class Authorizer:
    def __init__(self, workspaces: Workspaces, *, require_conformance: bool) -> None:
        self._workspaces = workspaces
        self._require_conformance = require_conformance

    def authorize(self, caller: Caller | None, action: Access, agent: AgentRecord, *, payer: str = "") -> bool:
        """`caller` is `None` for a request with no credential. For `DECIDE`, `payer` is the task's workspace."""
        if caller is None:
            is_public = agent.settings.visibility == "public" and not agent.settings.workspace
            return action is Access.DISCOVER and is_public and self.is_listed(agent)
        match action:
            case Access.CALL:
                is_shown = self.is_listed(agent) or all(_manages(party, agent) for party in caller.chain())
                return is_shown and self._reaches(caller, agent)
            case Access.INSPECT:
                return _manages(caller, agent) or self.authorize(caller, Access.CALL, agent)
            case Access.MANAGE:
                return _manages(caller, agent)
            case Access.DISCOVER if caller.agents is None:
                return self.authorize(None, action, agent)
            case Access.DISCOVER:  # A confined key is shown only what it can call, and what is for partners too.
                is_shared = agent.settings.visibility != "internal" and self.is_listed(agent)
                return is_shared and self._reaches(caller, agent)
            case Access.READ_OWN:
                return caller.may_use(agent.id, agent.name)
            case Access.DECIDE:
                return caller.is_admin or _approves(caller, agent, payer or agent.settings.workspace)
            case Access.MONITOR:
                sees_all = caller.role is CallerRole.MONITOR and not caller.is_confined
                return sees_all or self.authorize(caller, Access.CALL, agent)

    def is_listed(self, agent: AgentRecord) -> bool:
        """An unlisted agent exists only for those who manage it."""
        if self._require_conformance and agent.publisher:
            return agent.conformance is not None and agent.conformance.verdict == "pass"
        return True

    def warning_of_owner(self, agent: AgentRecord) -> str | None:
        """The config file can name a workspace that it does not declare, and can drop one that owns agents."""
        if (owner := agent.settings.workspace) and owner not in self._workspaces.all:
            return f"Its workspace, {owner}, does not exist. Make that workspace, or move the agent to another."
        return None

    def paying(self, caller: Caller, agent: AgentRecord) -> Caller:
        """The caller in the one workspace that pays: the agent's owner, or else the first that may use the agent."""
        owner = agent.settings.workspace
        name = max(caller.workspaces, key=lambda name: (name == owner, self._is_open_to(name, agent)))
        return replace(caller, workspaces=(name,))

    def _reaches(self, caller: Caller, agent: AgentRecord) -> bool:
        """Whether the credential and the workspaces of the caller, and of all whom it acts for, allow the agent."""
        if not caller.may_use(agent.id, agent.name):
            return False
        party: Caller | None = caller
        while party:
            if (party.workspaces or agent.settings.workspace) and not self._workspaces_allow(party, agent):
                return False
            party = party.acts_for
        return True

    def _workspaces_allow(self, party: Caller, agent: AgentRecord) -> bool:
        if party.is_admin or party.id != party.local_id:  # A partner's user has the partner's rights.
            return True
        if party.workspaces:
            return any(self._is_open_to(name, agent) for name in party.workspaces)
        return party.agents is not None and not party.issuer  # An admin has named the agent in this key.

    def _is_open_to(self, workspace: str, agent: AgentRecord) -> bool:
        owner = agent.settings.workspace
        return owner == workspace or self._workspaces.settings_of(workspace).is_granted(
            agent.name, is_owned=bool(owner)
        )


def _manages(caller: Caller, agent: AgentRecord) -> bool:
    if caller.role is not CallerRole.PUBLISHER:
        return caller.is_admin
    owner = agent.settings.workspace
    return owner in caller.workspaces if owner else caller.id == agent.publisher


def _approves(caller: Caller, agent: AgentRecord, workspace: str | None) -> bool:
    is_theirs = workspace in caller.workspaces if workspace else not caller.workspaces
    return caller.role is CallerRole.APPROVER and is_theirs and caller.may_use(agent.id, agent.name)
