"""What an operator says about a workspace, in the config file or through the API."""

import re
from fnmatch import fnmatchcase
from typing import Annotated, TypeAlias

from pydantic import AfterValidator, ConfigDict, Field

from foundation.api import ApiModel, Line


def checked_workspace_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,31}", name := text.strip().lower()):
        raise ValueError("a workspace's name is up to 32 letters, digits and hyphens, and begins with no hyphen")
    return name


def _agent_pattern(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9*-]{1,64}", pattern := text.strip().lower()):
        raise ValueError("must be one agent's name, in which * stands for any text")
    return pattern


WorkspaceName: TypeAlias = Annotated[str, AfterValidator(checked_workspace_name)]
AgentPattern: TypeAlias = Annotated[str, AfterValidator(_agent_pattern)]


class WorkspaceSettings(ApiModel):
    """Its JSON is part of the stored format."""

    model_config = ConfigDict(frozen=True)

    groups: Annotated[tuple[Line, ...], Field(max_length=1000)] = ()
    """Values of an issuer's `role_claim`. Whoever has one is a member."""
    agents: Annotated[tuple[AgentPattern, ...], Field(max_length=1000)] | None = None
    """What it may use besides its own. Left out, that is every agent which no workspace owns."""
    monthly_usd: Annotated[float, Field(ge=0, le=1e9)] | None = None
    monthly_tasks: Annotated[int, Field(ge=0, le=10**15)] | None = None
    open_tasks: Annotated[int, Field(ge=1, le=10**9)] | None = None
    requests_per_second: Annotated[float, Field(gt=0, le=1e9)] | None = None
    """For all of its members together, in each process."""

    def is_granted(self, agent_name: str, *, is_owned: bool) -> bool:
        """For an agent that is not its own. `is_owned` says that it is another workspace's."""
        if self.agents is None:
            return not is_owned
        return any(fnmatchcase(agent_name, pattern) for pattern in self.agents)
