"""What keeps a conversation together at an agent, beside its context id: headers that name it, and its cookies."""

from collections.abc import Callable
from functools import partial
from http.cookies import SimpleCookie

from foundation.database import Database, persist
from foundation.schema import now_us
from foundation.vault import Vault
from gateway.machine.effects import CallAgent
from gateway.machine.records import TaskRecord
from gateway.machine.translation import conversation_id
from gateway.rules.cookies import CookieJar
from gateway.store import cookies
from gateway.store.cookies import JarKey
from registry.addresses import origin_of
from registry.directory import Registry
from registry.records import AgentRecord

HEADER = "waybill-context"


class StoredMemory:
    """A `Memory`, kept in place of the cookie jar of an agent that has no origin, and deleted as a jar is."""

    def __init__(self, database: Database, vault: Vault, key: JarKey) -> None:
        self._database = database
        self._vault = vault
        self._key = key

    async def read(self) -> bytes | None:
        sealed = await persist(partial(self._database.read, partial(cookies.read, key=self._key)))
        return sealed and self._vault.open(sealed)

    async def write(self, value: bytes) -> None:
        change = partial(cookies.change, key=self._key, updated=lambda _: self._vault.seal(value))
        await persist(partial(self._database.write, change))


class Conversations:
    def __init__(self, database: Database, registry: Registry, vault: Vault) -> None:
        self._database = database
        self._registry = registry
        self._vault = vault

    async def headers(self, record: AgentRecord, task: TaskRecord, action: CallAgent) -> dict[str, str]:
        """The store is read only for an agent that has set a cookie before."""
        conversation = conversation_id(task, record.id)
        headers = {HEADER: conversation}
        if record.header_binding or record.former:
            headers |= self._registry.conversation_headers(record, url_of(action, record), conversation)
        if record.sets_cookies:
            sealed = await persist(partial(self._database.read, partial(cookies.read, key=_key(task, action))))
            if line := self._open(sealed).header(now_us()):
                headers["cookie"] = line
        return headers

    def memory(self, task: TaskRecord, record: AgentRecord) -> StoredMemory:
        key = JarKey(task.context_id, task.asker_id, record.id, record.settings.source)
        return StoredMemory(self._database, self._vault, key)

    async def keep_cookies(self, task: TaskRecord, action: CallAgent, given: SimpleCookie) -> None:
        def updated(sealed: bytes | None) -> bytes:
            return self._vault.seal(self._open(sealed).updated(given, now_us()).to_json())

        await persist(partial(self._database.write, partial(cookies.change, key=_key(task, action), updated=updated)))
        await self._learn(action.agent_id, lambda record: record.replace(sets_cookies=True))

    async def note_context_refused(self, agent_id: str) -> None:
        await self._learn(agent_id, lambda record: record.replace(refuses_context_in=record.version))

    async def _learn(self, agent_id: str, change: Callable[[AgentRecord], AgentRecord]) -> None:
        record = self._registry.get(agent_id)
        if record and not record.removed and change(record) != record:
            await persist(partial(self._registry.update, agent_id, change))

    def _open(self, sealed: bytes | None) -> CookieJar:
        return CookieJar.model_validate_json(self._vault.open(sealed)) if sealed else CookieJar()


def url_of(action: CallAgent, record: AgentRecord) -> str:
    """Where a call's headers go. An agent that the gateway runs itself has no target, and its source may have a URL."""
    return action.target.url or record.settings.address or ""


def _key(task: TaskRecord, action: CallAgent) -> JarKey:
    return JarKey(task.context_id, task.asker_id, action.agent_id, origin_of(action.target.url))
