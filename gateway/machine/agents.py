"""What the machine knows of agents. It asks each time, so a change of settings applies at the next input."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from gateway.machine.records import Target, TaskRecord
from gateway.rules.usage import UsageReader


class BackendInfo(NamedTuple):
    """A backend or, with `resolve`, one of its replicas."""

    target: Target
    weight: int
    healthy: bool = True


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentInfo:
    id: str
    name: str
    target: Target
    """Where a new leg goes, unless there are `backends`."""
    backends: tuple[BackendInfo, ...] = ()
    follow: Literal["stream", "poll", "block"]
    max_tasks: int
    trail_name: str
    """The agent as a delegation's trail names it."""
    price: int = 0
    is_free: bool = False
    """It has a price, which is 0."""
    usage: UsageReader | None = None
    queue_seconds: float = 0
    removed: bool = False
    disabled: bool = False
    approval: bool = False
    policies: str = ""
    """Stands for the policies on what it is sent, and changes when they do. Empty if there are none."""
    idempotent: bool = False
    takes_context: bool = True
    """It is not known to refuse a context id that it has not made itself."""
    is_local: bool = False
    """The gateway runs it. Its program may end while it waits for an answer, so it is checked on meanwhile."""
    stays_on_node: bool = False
    """Its tasks live in the process that started them, so one that waits is not left to other nodes."""
    origins: frozenset[str] = frozenset()
    """Files at these origins are the agent's own, and are relayed."""
    files_url: str = ""
    """Where the gateway serves the files of tasks that were started with this agent."""
    gateway_url: str = ""
    """Where the agent reaches the gateway, as for a signed link."""


class Agents(Protocol):
    def get(self, agent_id: str) -> AgentInfo | None:
        """The agent with this id, even if it has been removed."""

    def find(self, name: str, task: TaskRecord) -> AgentInfo | None:
        """The agent of this name, if the task's caller may use it."""
