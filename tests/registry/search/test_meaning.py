import asyncio

import pytest
from sqlalchemy import select, update

from foundation.database import StoreUnavailable
from registry.search import ModelUnavailable, SearchSettings, open_search
from registry.search.store import EmbeddingStore
from registry.tables import embeddings
from tests.support.search import filled, found, hits, put
from tests.support.waiting import PATIENCE

MODEL = "Xenova/all-MiniLM-L6-v2"


@pytest.fixture
def embedded(monkeypatch):
    """The texts of cards and examples that the real model has been given."""
    hub = pytest.importorskip("huggingface_hub")
    if not isinstance(hub.try_to_load_from_cache(MODEL, "onnx/model.onnx"), str):
        pytest.skip(f"{MODEL} has not been downloaded.")
    from registry.search.embedding import Embedder

    texts, passage = [], Embedder.passage
    monkeypatch.setattr(Embedder, "passage", lambda self, text: texts.append(text) or passage(self, text))
    return texts


async def test_a_model_finds_by_meaning_and_another_node_or_a_restart_embeds_nothing_again(database, embedded):
    ill, lost = "I am sick and need a checkup", "the courier never turned up"
    async with open_search(SearchSettings(model=MODEL), database) as search:
        await filled(search).caught_up()
        assert [(hit.agent_id, hit.skill_id) for hit in await hits(search, ill, 1)] == [("clinic", "book")]
        assert await found(search, "预报", 1) == ["weather"]
        assert "clinic" not in await found(search, ill, hidden=["clinic"])

        put(search, "desk", "Answers questions", examples=["Where is my parcel?", "My package is late"])
        put(search, "kiosk", "Answers questions")
        await search.caught_up()
        assert await found(search, lost, 1) == ["desk"]
        search.remove("kiosk")
        assert "kiosk" not in await found(search, "answers questions")
        before = await hits(search, lost)

    assert len(embedded) == len(set(embedded)) == 13
    async with open_search(SearchSettings(model=MODEL), database) as search:
        put(search, "desk", "Answers questions", examples=["Where is my parcel?", "My package is late"])
        await filled(search).caught_up()
        assert await hits(search, lost) == before
        put(search, "desk", "Answers questions", examples=["Where is my parcel?", "Cancel my order"])
        await search.caught_up()
    assert embedded[13:] == ["Cancel my order"]


@pytest.mark.parametrize("refused", ["read", "write"])
async def test_a_store_that_is_unavailable_keeps_no_agent_from_being_found_by_meaning(
    database, embedded, monkeypatch, refused
):
    async def refuse(*_):
        raise StoreUnavailable

    monkeypatch.setattr(database, refused, refuse)
    async with open_search(SearchSettings(model=MODEL), database) as search, asyncio.timeout(PATIENCE):
        await filled(search).caught_up()
        assert await found(search, "I am sick and need a checkup", 1) == ["clinic"]


def test_an_agent_that_is_not_embedded_yet_is_ranked_by_its_words():
    np = pytest.importorskip("numpy")
    from registry.search.vectors import VectorTable

    table, query = VectorTable(2), np.array([1.0, 0.0], dtype=np.float32)
    assert dict(table.rank(query, {"new": 2.0}, 2.0)) == pytest.approx({"new": 1.0})
    table.put("gone", np.array([[1.0, 0.0], [1.0, 0.0]]))
    table.remove("gone")
    table.put("near", np.array([[0.0, 1.0], [0.6, 0.8]]))
    table.put("far", np.array([[0.0, 1.0]]))
    assert dict(table.rank(query, {"new": 1.0, "near": 2.0}, 2.0)) == pytest.approx({"near": 0.64, "new": 0.32})


async def test_vectors_are_kept_by_model_and_text_and_pruned_once_they_are_old_and_unused(database):
    ours, theirs = EmbeddingStore(database, "ours"), EmbeddingStore(database, "theirs")
    many = {f"text {number}": b"0" for number in range(600)}
    await ours.add({"used": b"1", **many})
    await theirs.add({"used": b"2"})
    await ours.add({"used": b"3"})
    assert await ours.read(["used", "unknown", *many]) == {"used": b"1", **many}
    assert await theirs.read(["used", *many]) == {"used": b"2"}

    await database.write(lambda connection: connection.execute(update(embeddings).values(made_at=0)).close())
    await ours.add({"of an agent that this node has not heard of": b"4"})
    await ours.prune(["used"])
    left = await database.read(lambda connection: set(connection.scalars(select(embeddings.c.vector))))
    assert left == {b"1", b"4"}


async def test_a_model_that_cannot_be_loaded_is_named(tmp_path):
    with pytest.raises(ModelUnavailable, match=r"search\.model"):
        async with open_search(SearchSettings(model=str(tmp_path)), None):
            pass
