import pytest

from registry.search import Search
from tests.support.search import filled, found, hits, put


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("明天天气怎么样", [("weather", "today")]),
        ("CREME brulee", [("bakery", None)]),
        ("exchange rates", [("money", "getExchangeRate")]),
        ("I need help filing my taxes", [("money", "tax")]),
        ("crypto", [("money", None)]),
        ("see a doctor", [("clinic", "book")]),
        ('-"tax* (%_\\ \x00 \ud800 \u064b', [("money", "tax")]),
        ("* ?", []),
        ("", []),
    ],
)
async def test_plain_words_find_the_agent_and_its_skill(text, expected):
    assert [(hit.agent_id, hit.skill_id) for hit in await hits(filled(Search()), text)] == expected


async def test_an_agent_that_is_not_allowed_takes_no_place_in_the_results():
    assert await hits(filled(Search()), "tax returns gateau", 1, hidden=["money"]) == [("bakery", 1.0, "order")]


async def test_a_replaced_or_removed_card_is_forgotten():
    search = filled(Search())
    put(search, "money", "Sings.")
    search.remove("bakery")
    assert await found(search, "tax crypto bakery gâteaux") == []


async def test_a_synonym_decides_between_agents_but_counts_for_less_than_the_word():
    search = Search()
    put(search, "library", "Finds books, and books about books")
    put(search, "rooms", "Books hotels")
    put(search, "tickets", "Books air tickets")
    assert await found(search, "book a flight", 1) == ["tickets"]
    assert await found(search, "book accommodation", 1) == ["rooms"]
    put(search, "wings", "Books flight tickets")
    assert await found(search, "book a flight", 2) == ["wings", "tickets"]


@pytest.mark.parametrize(
    ("description", "text"),
    [
        ("قصص الأطفال", "أطفال"),
        ("قصص أطفال", "للأطفال"),
        ("حجز الفنادق", "فنادق"),
        ("تأجير سيارات", "السيارات"),
        ("العملات والذهب", "ذهب"),
        ("قصص الأطفال", "أَطْفَال"),
        ("حِكَايَاتُ الْمُعَلِّمِينَ", "معلم"),
        ("Продажа билетов", "билеты"),
        ("Κρατήσεις πτήσεων", "ΠΤΉΣΗΣ"),
        ("किताबें खोजें", "किताबों"),
        ("Findet die besten Bücher für Kinder", "Kindern"),
        ("Sucht in den Zeitungen nach Häusern", "hauses"),
        ("Envía las facturas de los clientes", "facturación"),
        ("Envía las facturas de los clientes", "facturacion"),
        ("Vend des chevaux", "cheval"),
        ("Etsii ja vertaa hotelleja", "hotellissa"),
    ],
)
async def test_a_word_finds_its_other_forms_in_the_language_of_the_card(description, text):
    search = filled(Search())
    for name in ("one", "two"):
        put(search, name, description)
    assert await found(search, text) == ["one", "two"]
    search.remove("one")
    assert await found(search, text) == ["two"]


async def test_an_english_card_is_not_stemmed_as_another_language():
    search = Search()
    put(search, "spanish", "Envía las cartas de los clientes")
    put(search, "english", "Reviews of the pasta in Los Angeles")
    assert await found(search, "pasto") == []


async def test_a_failing_agent_follows_an_equal_match_but_not_a_much_worse_one():
    search, text = Search(), "sends invoices"
    for name in ("billing", "billing-eu"):
        put(search, name, "Sends invoices", title="Clerk")
    put(search, "other", "Sends flowers")

    assert await found(search, text, 1) == ["billing"]
    assert await hits(search, text, 2, failing=["billing"]) == [("billing-eu", 1.0, None), ("billing", 0.9, None)]
    assert await found(search, text, failing=["billing", "billing-eu"]) == ["billing", "billing-eu", "other"]
    assert await found(search, "clerk", 1, failing=["billing"]) == ["billing-eu"]
    assert await found(search, "billing", 1, failing=["billing"]) == ["billing"]  # It is asked for by name.


async def test_the_one_healthy_agent_is_found_behind_hundreds_that_fail():
    search, names = Search(), [f"n{number:03}" for number in range(450)]
    for name in names:
        put(search, name, "Sends invoices")
    assert await found(search, "invoices", 2, failing=names[:-1]) == [names[-1], names[0]]
    assert await found(search, "invoices", 1000) == names
