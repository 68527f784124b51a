"""`auth.exchange`: the token with which an agent is called for one caller.

Tokens are kept among the sealed values of the task that they were got for, and nowhere else. So none can serve another
task, any node can carry the task on, and all are deleted with the task's end.
"""

import asyncio
import hashlib
import json
import time
from collections.abc import Awaitable
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

from a2a_wire.errors import CredentialRefused, LinkError, NotDelivered
from foundation.callers import Caller
from foundation.credentials import TokenExchange
from foundation.database import Database, persist
from foundation.outbound.exchange import Exchanger, is_about_the_user, is_outage
from foundation.outbound.token_endpoint import Granted, NoToken
from foundation.vault import Vault
from gateway.machine.inputs import TokenNeeded
from gateway.machine.records import TaskRecord
from gateway.store import task_secrets
from gateway.store.tables import task_locks
from registry.authorization import Access
from registry.credentials import covers
from registry.directory import Registry
from registry.former import former_at
from registry.identity import Statements
from registry.records import AgentRecord

_SUBJECT = "exchange:subject"


class _Kept(NamedTuple):
    """A task's tokens for one agent. As a JSON list, it is stored format."""

    access_token: str
    renew_at: float
    refresh_token: str | None


class _Grant(NamedTuple):
    """Where and how tokens for one of an agent's endpoints are got."""

    agent: AgentRecord
    settings: TokenExchange
    exchanger: Exchanger

    @property
    def name(self) -> str:
        """Of the task's sealed value. Tokens that were got under other settings are not found by it."""
        settings = self.settings
        asked = [settings.token_url, settings.discovery_url, settings.client_id, settings.subject]
        asked += [settings.audience, settings.resource, *settings.scopes]
        return f"exchange:{self.agent.id}:{hashlib.sha256(json.dumps(asked).encode()).hexdigest()[:16]}"


class UserTokens:
    def __init__(self, database: Database, registry: Registry, statements: Statements, vault: Vault) -> None:
        self._database = database
        self._registry = registry
        self._statements = statements
        self._vault = vault
        self._getting: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._exchanging: dict[str, AgentRecord] = {}
        """The agents for which callers' own tokens are exchanged."""
        for record in registry.registered():
            self._note(record)
        registry.on_change(self._note)

    def seal(self, caller: Caller, task: TaskRecord | None) -> dict[str, bytes]:
        """The caller's own token, for a new task or one of its own, if it may reach an agent that needs the token."""
        if not (self._exchanging and caller.token) or (task and task.caller_id != caller.id):
            return {}
        is_needed = any(self._registry.authorize(caller, Access.CALL, agent) for agent in self._exchanging.values())
        return {_SUBJECT: self._vault.seal(caller.token.encode())} if is_needed else {}

    async def for_task(self, task: TaskRecord, agent: AgentRecord, url: str, refused: str = "") -> str:
        """For a call to `url`. Empty if that takes no exchanged token. `refused` is one that is not to be given again.

        Raises `TokenNeeded` if only the caller can help, and another `LinkError` if the caller cannot.
        """
        if (grant := self._grant(agent, url)) is None:
            return ""
        async with self._getting.setdefault(task.id, asyncio.Lock()):  # A refresh token may be good only once.
            sealed = await persist(partial(self._database.read, partial(task_secrets.read, task_id=task.id)))
            kept = _Kept(*json.loads(self._vault.open(sealed[grant.name]))) if grant.name in sealed else None
            if kept and kept.access_token != refused and time.time() < kept.renew_at:
                return kept.access_token
            granted = await _refresh(grant, kept.refresh_token) if kept and kept.refresh_token else None
            if granted is None:
                own = self._vault.open(sealed[_SUBJECT]).decode() if _SUBJECT in sealed else ""
                granted = await self._exchange(grant, task.caller, own)
            # A statement can be signed again at any time, so a longer-lived secret is not worth keeping.
            refresh_token = granted.refresh_token if grant.settings.subject == "caller" else None
            kept = _Kept(granted.access_token, time.time() + granted.usable_seconds, refresh_token)
            values = {grant.name: self._vault.seal(json.dumps(kept).encode())}
            keep = partial(task_secrets.keep, task_id=task.id, sealed=values)
            await persist(partial(self._database.write, keep, locks=task_locks(task.id)))
            return granted.access_token

    async def headers_once(self, caller: Caller, agent: AgentRecord, url: str) -> dict[str, str]:
        """For a call that the caller is waiting on, and that belongs to no running task. Raises `LinkError`."""
        if (grant := self._grant(agent, url)) is None:
            return {}
        return {"authorization": f"Bearer {(await self._exchange(grant, caller, caller.token)).access_token}"}

    def _grant(self, agent: AgentRecord, url: str) -> _Grant | None:
        owner = former_at(agent, url) or agent
        if owner.binding and (settings := owner.binding.credential.exchange) and covers(owner.binding, url):
            return _Grant(agent, settings, self._registry.http_of(agent, owner).exchanger)
        return None

    async def _exchange(self, grant: _Grant, caller: Caller, own_token: str) -> Granted:
        if grant.settings.subject == "identity":
            return await _asked(grant, grant.exchanger.exchange(self._statements.statement(grant.agent, caller)))
        if own_token:
            return await _asked(grant, grant.exchanger.exchange(own_token))
        if not caller.issuer:
            raise CredentialRefused(
                "It is called with its caller's own token, so sign in at an issuer: a key has none."
            )
        raise TokenNeeded(f"{grant.agent.name} is called with its caller's own access token, and the gateway has none.")

    def _note(self, record: AgentRecord) -> None:
        bindings = filter(None, [record.binding, *(each.binding for each in record.former)])
        if any((exchange := each.credential.exchange) and exchange.subject == "caller" for each in bindings):
            self._exchanging[record.id] = record
        else:
            self._exchanging.pop(record.id, None)


async def _refresh(grant: _Grant, refresh_token: str) -> Granted | None:
    """`None` if the refresh token is refused."""
    try:
        return await grant.exchanger.refresh(refresh_token)
    except NoToken as error:
        if is_outage(error):
            raise _failure(grant, error) from None
        return None


async def _asked(grant: _Grant, asking: Awaitable[Granted]) -> Granted:
    try:
        return await asking
    except NoToken as error:
        raise _failure(grant, error) from None


def _failure(grant: _Grant, error: NoToken) -> LinkError:
    text = f"The gateway got no token for this caller from the token endpoint of {grant.agent.name}: {error}"
    if is_outage(error):
        return NotDelivered(text)
    is_callers = grant.settings.subject == "caller" and is_about_the_user(error)
    return TokenNeeded(text) if is_callers else CredentialRefused(text)
