import pytest

from agent_cards.reading import read_card
from registry.search import ModelUnavailable, SearchIndex, SearchSettings, open_search
from tests.support.cards import v1_card

AGENTS = {
    "weather": ("天气预报助手", {"today": "查询城市的天气"}),
    "bakery": ("Crème brûlée et pâtisserie", {"order": "Commander un gâteau"}),
    "money": ("Cryptocurrency desk", {"getExchangeRate": "Converts currencies", "tax": "Files tax returns"}),
    "clinic": ("Books visits to a physician", {"book": "Makes a medical appointment"}),
}


def filled(index):
    for name, (description, skills) in AGENTS.items():
        listed = [{"id": key, "name": key, "description": text, "tags": []} for key, text in skills.items()]
        index.put(name, name, read_card(v1_card(name=name, description=description, skills=listed)).card)
    return index


def found(hits):
    return [(hit.agent_id, hit.skill_id) for hit in hits]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("明天天气怎么样", [("weather", "today")]),
        ("CREME brulee", [("bakery", None)]),
        ("exchange rates", [("money", "getExchangeRate")]),
        ("I need help filing my taxes", [("money", "tax")]),
        ("crypto", [("money", None)]),
        ('-"tax* (%_\\ \x00', [("money", "tax")]),
        ("* ?", []),
        ("", []),
    ],
)
def test_plain_words_find_the_agent_and_its_skill(text, expected):
    assert found(filled(SearchIndex()).search(text, lambda _: True, 5)) == expected


def test_an_agent_that_is_not_allowed_takes_no_place_in_the_results():
    hits = filled(SearchIndex()).search("tax returns gateau", lambda agent_id: agent_id != "money", 1)
    assert hits == [("bakery", 1.0, "order")]


def test_a_replaced_or_removed_card_is_forgotten():
    index = filled(SearchIndex())
    index.put("money", "money", read_card(v1_card()).card)
    index.remove("bakery")
    assert index.search("tax crypto bakery", lambda _: True, 5) == []


async def test_a_model_finds_an_agent_that_shares_no_word_with_the_request():
    hub = pytest.importorskip("huggingface_hub")
    model = "Xenova/all-MiniLM-L6-v2"
    if not isinstance(hub.try_to_load_from_cache(model, "onnx/model.onnx"), str):
        pytest.skip(f"{model} has not been downloaded.")
    async with open_search(SearchSettings(model=model)) as search:
        await filled(search).caught_up()
        assert found(await search.search("see a doctor", lambda _: True, 1)) == [("clinic", "book")]
        assert found(await search.search("预报", lambda _: True, 1))[0][0] == "weather"
        search.remove("clinic")
        assert ("clinic", "book") not in found(await search.search("see a doctor", lambda _: True, 5))


async def test_a_model_that_cannot_be_loaded_is_named(tmp_path):
    with pytest.raises(ModelUnavailable, match=r"search\.model"):
        async with open_search(SearchSettings(model=str(tmp_path))):
            pass
