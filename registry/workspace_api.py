"""/api/v1/workspaces."""

from collections.abc import Awaitable, Callable
from typing import Literal

from foundation.access.keys import Keys
from foundation.api import ADMINS, CALLERS, ApiModel, Endpoint, Problem
from foundation.callers import Caller
from foundation.workspaces.directory import Workspaces, no_such_workspace
from foundation.workspaces.settings import WorkspaceSettings, checked_workspace_name
from registry.directory import Registry

_ONE = "/api/v1/workspaces/{name}"


class WorkspaceView(WorkspaceSettings):
    name: str
    source: Literal["api", "config"]
    own_agents: list[str]


class WorkspaceList(ApiModel):
    workspaces: list[WorkspaceView]


class WorkspaceApi:
    def __init__(
        self, workspaces: Workspaces, registry: Registry, keys: Keys, has_open_tasks: Callable[[str], Awaitable[bool]]
    ) -> None:
        self._workspaces = workspaces
        self._registry = registry
        self._keys = keys
        self._has_open_tasks = has_open_tasks

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint("GET", "/api/v1/workspaces", self.list_all, CALLERS),
            Endpoint("GET", _ONE, self.show, CALLERS),
            Endpoint("PUT", _ONE, self.put, ADMINS),
            Endpoint("DELETE", _ONE, self.remove, ADMINS, status=204),
        ]

    async def list_all(self, caller: Caller) -> WorkspaceList:
        """Lists your workspaces or, for an admin, all of them."""
        return WorkspaceList(workspaces=[self._view(name) for name in self._workspaces.shown_to(caller)])

    async def show(self, caller: Caller, name: str) -> WorkspaceView:
        """Shows a workspace."""
        return self._view(self._find(caller, name))

    async def put(self, caller: Caller, name: str, body: WorkspaceSettings) -> WorkspaceView:
        """Makes a workspace, or replaces all of its settings."""
        try:
            name = checked_workspace_name(name)
        except ValueError as error:
            raise Problem(400, f"name: {error}") from None
        self._check_not_configured(name)
        await self._workspaces.put(caller, name, body)
        return self._view(name)

    async def remove(self, caller: Caller, name: str) -> None:
        """Removes a workspace that has no agents, keys or unfinished tasks. Its usage stays."""
        self._check_not_configured(name := self._find(caller, name))
        if owned := self._own_agents(name):
            raise Problem(409, f"{name} owns the agent {owned[0]}. Remove its agents first, or move them.")
        if key := next((key for key in self._keys.all() if key.caller.workspace == name), None):
            raise Problem(409, f"{name} has the key {key.id}. Revoke its keys first, or move them.")
        if await self._has_open_tasks(name):
            raise Problem(409, f"{name} has unfinished tasks. Let them end first, or cancel them.")
        await self._workspaces.remove(caller, name)

    def _find(self, caller: Caller, name: str) -> str:
        if (name := name.strip().lower()) not in self._workspaces.shown_to(caller):
            raise Problem(404, no_such_workspace(name))
        return name

    def _check_not_configured(self, name: str) -> None:
        if name in self._workspaces.configured:
            raise Problem(409, f"{name} comes from [workspaces.{name}] in the config file. Change it there.")

    def _own_agents(self, name: str) -> list[str]:
        return [agent.name for agent in self._registry.registered() if agent.settings.workspace == name]

    def _view(self, name: str) -> WorkspaceView:
        return WorkspaceView(
            **dict(self._workspaces.settings_of(name)),
            name=name,
            source="config" if name in self._workspaces.configured else "api",
            own_agents=self._own_agents(name),
        )
