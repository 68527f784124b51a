"""The stores behind the registry's periodic jobs, on both databases."""

import asyncio

import pytest

from foundation.alerts.outbox import AlertOutbox
from foundation.credentials import Credential
from foundation.vault import Vault
from registry.card_versions import blank_card
from registry.records import HeldCard
from registry.registrar import new_record
from registry.scheduler import without_secrets
from registry.settings import AgentSettings
from registry.status import StatusStore
from registry.store import AgentStore, NameTaken


@pytest.fixture
def store(database):
    return AgentStore(database, Vault(["a key for this test alone"]), AlertOutbox())


async def add(store, name, **settings):
    return await store.add(new_record(name, AgentSettings(url="agent.invalid", **settings)), b"")


async def test_nodes_that_claim_together_never_get_the_same_agent(database, store):
    records = await asyncio.gather(*(add(store, f"agent-{number}") for number in range(10)))
    status_stores = [StatusStore(database, AlertOutbox()) for _ in range(3)]

    claimed = []
    for _ in range(4):
        for batch in await asyncio.gather(*(status_store.claim("probe", 3600, 4) for status_store in status_stores)):
            assert len(batch) <= 4
            claimed += batch

    assert sorted(claimed) == sorted(record.id for record in records)


async def test_one_of_those_who_take_a_name_together_gets_it(store):
    outcomes = await asyncio.gather(*(add(store, "wanted") for _ in range(5)), return_exceptions=True)
    assert sum(isinstance(outcome, NameTaken) for outcome in outcomes) == 4


async def test_an_error_is_stored_whatever_it_quotes(database, store):
    record, status_store = await add(store, "odd"), StatusStore(database, AlertOutbox())
    await status_store.record_probe(record.id, "down", None, "said \x00 and \ud800")
    assert (await status_store.of([record.id]))[record.id].last_error.startswith("said")


async def test_a_removed_agent_keeps_its_name_for_history_and_can_forget_its_secrets(store):
    record = await add(store, "gone", auth=Credential(bearer="secret"))
    await store.update(record.id, lambda current: current.replace(removed=True))
    assert (await store.load_all())[0].binding.credential.bearer.get_secret_value() == "secret"

    await store.update(record.id, without_secrets)

    (kept,) = await store.load_all()
    assert (kept.name, kept.removed, kept.holds_secrets) == ("gone", True, False)


def test_a_held_card_keeps_its_stored_keys():
    card = {"card": blank_card("held").to_dict()}
    stored = {"version": 2, "reasons": ["a new signer"], "edition": card}
    assert HeldCard.model_validate(stored).model_dump(mode="json", exclude_defaults=True) == stored
