"""The store's side of the background rounds, on both databases."""

import asyncio

import pytest

from foundation.credentials import Credential
from foundation.vault import Vault
from registry.records import AgentSettings
from registry.registrar import draft
from registry.rounds import forgotten
from registry.status import StatusBoard
from registry.store import AgentStore, Taken


@pytest.fixture
def store(database):
    return AgentStore(database, Vault(["a key for this test alone"]))


async def add(store, name, **settings):
    return await store.add(draft(name, AgentSettings(url="agent.invalid", **settings)), b"")


async def test_nodes_that_claim_together_never_get_the_same_agent(database, store):
    records = await asyncio.gather(*(add(store, f"agent-{number}") for number in range(10)))
    boards = [StatusBoard(database) for _ in range(3)]

    claimed = []
    for _ in range(4):
        for batch in await asyncio.gather(*(board.claim("probe", 3600, 4) for board in boards)):
            assert len(batch) <= 4
            claimed += batch

    assert sorted(claimed) == sorted(record.id for record in records)


async def test_one_of_those_who_take_a_name_together_gets_it(store):
    outcomes = await asyncio.gather(*(add(store, "wanted") for _ in range(5)), return_exceptions=True)
    assert sum(isinstance(outcome, Taken) for outcome in outcomes) == 4


async def test_an_error_is_stored_whatever_it_quotes(database, store):
    record, board = await add(store, "odd"), StatusBoard(database)
    await board.note_probe(record.id, "down", None, "said \x00 and \ud800")
    assert (await board.of([record.id]))[record.id].last_error.startswith("said")


async def test_a_removed_agent_keeps_its_name_for_history_and_can_forget_its_secrets(store):
    record = await add(store, "gone", auth=Credential(bearer="secret"))
    await store.update(record.id, lambda current: current.replace(removed=True))
    assert (await store.load_all())[0].binding.credential.bearer.get_secret_value() == "secret"

    await store.update(record.id, forgotten)

    (kept,) = await store.load_all()
    assert (kept.name, kept.removed, kept.holds_secrets) == ("gone", True, False)
