"""Short ways to fill a `Search` and ask it."""

from agent_cards.reading import read_card
from tests.support.cards import v1_card

AGENTS = {
    "weather": ("天气预报助手", {"today": "查询城市的天气"}),
    "bakery": ("Crème brûlée et pâtisserie", {"order": "Commander un gâteau"}),
    "money": ("Cryptocurrency desk", {"getExchangeRate": "Converts currencies", "tax": "Files tax returns"}),
    "clinic": ("Books visits to a physician", {"book": "Makes a medical appointment"}),
}


def put(search, name, description, skills=None, examples=(), title=None):
    listed = [{"id": key, "name": key, "description": text, "tags": []} for key, text in (skills or {}).items()]
    card = read_card(v1_card(name=title or name, description=description, skills=listed)).card
    search.put(name, name, card, examples)


def filled(search):
    for name, (description, skills) in AGENTS.items():
        put(search, name, description, skills)
    return search


async def hits(search, text, limit=5, *, hidden=(), failing=()):
    async def find_failing(ids):
        return set(ids) & set(failing)

    return await search.search(text, lambda agent_id: agent_id not in hidden, limit, find_failing)


async def found(search, text, limit=5, **options):
    return [hit.agent_id for hit in await hits(search, text, limit, **options)]
