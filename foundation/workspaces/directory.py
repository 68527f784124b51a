"""Which workspaces exist and who is in them. Every node answers from memory, and hears of the other nodes' changes."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace

from sqlalchemy import Column, Connection, LargeBinary, String, Table, delete, select

from foundation.api import Problem
from foundation.audit import Audit
from foundation.background import Background
from foundation.callers import Caller
from foundation.database import Database
from foundation.schema import metadata
from foundation.workspaces.settings import WorkspaceSettings

HEADER = "waybill-workspace"
_TOPIC = "workspaces"
_GONE = WorkspaceSettings(agents=())

workspaces = Table(
    "workspaces",
    metadata,
    Column("name", String, primary_key=True),
    Column("settings", LargeBinary, nullable=False),
)


class NotAMember(Exception):
    """The request names a workspace that its caller is not in."""


def no_such_workspace(name: str) -> str:
    return f"There is no workspace {name[:64]!r}. `waybill workspaces list` shows them."


class Workspaces:
    """Those of the config file and those of the API. If both have a name, the file's stands."""

    def __init__(self, database: Database, audit: Audit, on_change: Callable[[Mapping[str, WorkspaceSettings]], None]):
        self._database = database
        self._audit = audit
        self._on_change = on_change
        self.all: Mapping[str, WorkspaceSettings] = {}
        """In the order of their names. It is replaced and never changed, so any thread may read it."""
        self.configured: Mapping[str, WorkspaceSettings] = {}
        self._stored: Mapping[str, WorkspaceSettings] = {}
        self._loading = asyncio.Lock()
        self._signalled = asyncio.Event()
        database.signals.listen(_TOPIC, lambda _: self._signalled.set(), cached=True)

    def settings_of(self, name: str) -> WorkspaceSettings:
        """One that has left the config file is granted nothing, and its unfinished tasks go on with no limits."""
        return self.all.get(name, _GONE)

    def shown_to(self, caller: Caller) -> list[str]:
        return [name for name in self.all if caller.is_admin or name in caller.workspaces]

    def join(self, caller: Caller, chosen: str = "") -> Caller:
        """The caller in the workspaces of its key and its groups, or in the `chosen` one alone. Raises `NotAMember`."""
        names = caller.workspaces
        if caller.groups:
            names = tuple(name for name, each in self.all.items() if not caller.groups.isdisjoint(each.groups))
        if chosen := chosen.strip().lower():
            if chosen not in (self.all if caller.is_admin else names):
                yours = f"You are in {', '.join(names)}." if names else "You are in none, so leave it out."
                raise NotAMember(f"Waybill-Workspace names a workspace that you are not in. {yours}")
            names = (chosen,)
        return caller if names == caller.workspaces else replace(caller, workspaces=names)

    async def check_exists(self, name: str | None) -> None:
        """Raises a `Problem` for an unknown name. It looks in the store, since another node may just have made it."""
        if name and name not in self.all:
            await self.load()
            if name not in self.all:
                raise Problem(400, f"workspace: {no_such_workspace(name)}")

    def configure(self, configured: Mapping[str, WorkspaceSettings]) -> None:
        self.configured = configured
        self._merge()

    async def put(self, by: Caller, name: str, settings: WorkspaceSettings) -> None:
        stored = settings.model_dump_json(exclude_defaults=True).encode()

        def write(connection: Connection) -> None:
            row = self._database.insert(workspaces).values(name=name, settings=stored)
            connection.execute(row.on_conflict_do_update(index_elements=["name"], set_={"settings": stored}))
            facts = settings.model_dump(mode="json", exclude_defaults=True)
            self._audit.record_in(connection, by, "workspace.set", name, **facts)

        await self._change(name, write)

    async def remove(self, by: Caller, name: str) -> None:
        def write(connection: Connection) -> None:
            if connection.execute(delete(workspaces).where(workspaces.c.name == name)).rowcount:
                self._audit.record_in(connection, by, "workspace.remove", name)

        await self._change(name, write)

    async def load(self) -> None:
        async with self._loading:
            rows = await self._database.read(lambda connection: connection.execute(select(workspaces)).all())
            self._stored = {row.name: WorkspaceSettings.model_validate_json(row.settings) for row in rows}
            self._merge()

    def start(self, background: Background) -> None:
        """Starts loading the changes that other nodes announce."""
        background.when(self._signalled, self.load)

    async def _change(self, name: str, write: Callable[[Connection], None]) -> None:
        def change(connection: Connection) -> None:
            write(connection)
            self._database.signals.send(connection, _TOPIC, [name])

        try:
            await self._database.write(change)
            await self.load()
        except BaseException:  # It may have been committed all the same.
            self._signalled.set()
            raise

    def _merge(self) -> None:
        self.all = dict(sorted({**self._stored, **self.configured}.items()))
        self._on_change(self.all)
