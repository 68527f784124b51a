"""Push notifications: each webhook is sent its task's journal, in order and at least once."""

import asyncio
import contextlib
import logging
import re
from collections import Counter
from collections.abc import AsyncGenerator
from functools import partial
from typing import Any

import aiohttp

from a2a_wire.agent import Version
from a2a_wire.errors import InvalidParams, TaskNotFound
from a2a_wire.large import LargeTask, reserve_for
from a2a_wire.types import Event, PushConfig
from a2a_wire.webhook import notification
from foundation.background import Background
from foundation.backoff import backoff
from foundation.callers import working_for
from foundation.database import Database
from foundation.egress import EgressDenied, read_url
from foundation.fair_share import Claim, FairShare
from foundation.outbound import Outbound
from foundation.schema import now_us
from foundation.vault import Vault
from gateway.limits import Limits
from gateway.store import journal, webhooks
from gateway.store.pages import Pages
from gateway.store.rows import new_id
from gateway.store.snapshots import Snapshots
from gateway.store.tables import task_locks
from gateway.store.webhooks import DueWebhook, SealedWebhook
from registry.addresses import origin_of

log = logging.getLogger(__name__)

_AT_ONCE = 512
_AT_ONCE_PER_ORIGIN = 16
"""For each caller, so that one whose webhooks hang does not take up a receiver that others use too."""
_POST_SECONDS = 15
_LONGEST_PAUSE = 600
_HEADER_VALUE = re.compile(r"[ -~]{0,8192}")


class Pusher:
    def __init__(
        self,
        node_id: str,
        database: Database,
        pages: Pages,
        snapshots: Snapshots,
        outbound: Outbound,
        vault: Vault,
        limits: Limits,
    ) -> None:
        self._node_id = node_id
        self._database = database
        self._pages = pages
        self._snapshots = snapshots
        self._outbound = outbound
        self._http = outbound.client()
        self._vault = vault
        self._limits = limits
        self._background = Background()
        self._news = asyncio.Event()
        self._slots = FairShare(_AT_ONCE)
        self._sending: dict[tuple[str, str], tuple[str, str]] = {}
        """The caller and the origin of each webhook that is being served."""

    def start(self) -> None:
        self._background.every(0.5, self._take_due, sooner=self._news)

    async def stop(self) -> None:
        await self._background.close()

    def wake(self) -> None:
        self._news.set()

    def seal(self, config: PushConfig, version: Version) -> SealedWebhook:
        """Checks a caller's config. Where its host name leads is judged each time that it is called."""
        authentication = config.authentication
        secrets = [config.token, *([authentication.scheme, authentication.credentials] if authentication else [])]
        if not all(map(_HEADER_VALUE.fullmatch, secrets)):
            raise InvalidParams("A push config's token and authentication must be printable ASCII, up to 8 KiB.")
        if len(config.id) > 200 or not config.id.isprintable() or len(config.url) > 8192:
            raise InvalidParams(
                "A push config's id must be printable and up to 200 characters, and its url up to 8 KiB."
            )
        try:
            host = read_url(config.url).host or ""
            if re.fullmatch(r"[\d.]+|.*:.*|localhost", host):
                self._outbound.check_url(config.url)
        except EgressDenied as denied:
            raise InvalidParams(f"The webhook cannot be called: {denied}") from None
        config = config.replace(id=config.id or new_id())
        return SealedWebhook(config.id, self._vault.seal(config.to_json()), origin_of(config.url), version)

    def show(self, task_id: str, sealed: bytes) -> PushConfig:
        return PushConfig.model_validate_json(self._vault.open(sealed)).replace(task_id=task_id)

    async def save(self, task_id: str, config: PushConfig, version: Version) -> PushConfig:
        webhook = self.seal(config, version)
        await self._database.write(
            partial(webhooks.save_webhook, task_id=task_id, webhook=webhook), locks=task_locks(task_id)
        )
        return self.show(task_id, webhook.sealed)

    async def sealed_configs(self, task_id: str) -> dict[str, bytes]:
        return await self._database.read(partial(webhooks.sealed_configs, task_id=task_id))

    async def delete(self, task_id: str, config_id: str) -> None:
        await self._database.write(
            partial(webhooks.delete_webhook, task_id=task_id, webhook_id=config_id), locks=task_locks(task_id)
        )

    async def _take_due(self) -> None:
        slots, load = self._slots, Counter(self._sending.values())
        query = partial(
            webhooks.due,
            node_id=self._node_id,
            busy_callers={caller_id for caller_id, _ in load if not slots.has_room(caller_id)},
            busy_origins=[key for key, count in load.items() if count >= _AT_ONCE_PER_ORIGIN],
            limit=len(self._sending) + 100,
        )
        for due in await self._database.read(query):
            if (due.task_id, due.id) in self._sending or slots.used == slots.capacity:
                continue
            if load[key := (due.caller_id, due.origin)] >= _AT_ONCE_PER_ORIGIN or not slots.has_room(due.caller_id):
                self.wake()  # Look again without this origin or caller, whose backlog may hide the others.
                continue
            load[key] += 1
            self._sending[due.task_id, due.id] = key
            self._background.spawn(self._serve(due, await slots.claim(due.caller_id)))

    async def _serve(self, due: DueWebhook, slot: Claim) -> None:
        try:
            if await self._database.write(
                partial(webhooks.claim, node_id=self._node_id, found=due), locks=task_locks(due.task_id)
            ):
                await self._catch_up(due)
        finally:
            del self._sending[due.task_id, due.id]
            slot.release()
        self.wake()

    async def _catch_up(self, due: DueWebhook) -> None:
        write, config = partial(self._database.write, locks=task_locks(due.task_id)), self.show(due.task_id, due.sealed)
        held: dict[str, Any] = {"node_id": self._node_id, "held": due}
        working_for(f"{due.caller_id} webhooks")  # A slow receiver holds memory, but none of its caller's share.
        seq, failures = due.seq, due.failures
        with contextlib.suppress(TaskNotFound):
            async with contextlib.aclosing(self._news_for(due)) as news:
                async for at, shown in news:
                    if not await self._post(config, *await notification(due.version, shown, config)):
                        due_at = self._next_try(due, failures + 1)
                        await write(partial(webhooks.back_off, **held, failures=failures + 1, due_at=due_at))
                        return
                    del shown
                    seq, failures = at, 0
                    if not await write(partial(webhooks.advance, **held, seq=seq)):
                        return
        await write(partial(webhooks.release, **held, seq=seq))

    async def _news_for(self, due: DueWebhook) -> AsyncGenerator[tuple[int, Event], None]:
        """Version 0.3 is posted the whole task, so there a run of chunks is one post."""
        read = due.seq
        while (head := await self._database.read(partial(journal.head, task_id=due.task_id))) and head.last_seq > read:
            if due.version == "1.0":
                pages = self._pages.entries(due.task_id, read, head.last_seq, prompt=False)
                async with contextlib.aclosing(pages):
                    async for entries in pages:
                        for index in range(len(entries)):
                            yield entries[index].seq, entries[index].event
                read = head.last_seq
                continue
            read = await self._database.read(
                partial(journal.next_status, task_id=due.task_id, after=read, last=head.last_seq)
            )
            task = await self._snapshots.at(due.task_id, read)
            with contextlib.ExitStack() as reserved:
                if isinstance(task, LargeTask):
                    reserved.callback(await reserve_for([task]))
                yield read, task

    async def _post(self, config: PushConfig, headers: dict[str, str], body: bytes) -> bool:
        try:
            async with asyncio.timeout(_POST_SECONDS):
                async with await self._http.request("POST", config.url, headers=headers, body=body) as response:
                    return 200 <= response.status < 300
        except (aiohttp.ClientError, OSError):
            return False

    def _next_try(self, due: DueWebhook, failures: int) -> int | None:
        if failures >= self._limits.push_attempts:
            log.warning(
                "The webhook at %s for task %s failed %d times and is given up.", due.origin, due.task_id, failures
            )
            return None
        return now_us() + int(backoff(failures, 0.5, _LONGEST_PAUSE, key=due.task_id + due.id) * 1e6)
