"""The suppliers' price list: a small SQLite database behind an MCP server."""

import sqlite3

from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel

_PRICES = [
    ("Acme Fasteners", "bolts", "zinc", 11, 40_000, 5),
    ("Acme Fasteners", "nuts", "zinc", 4, 90_000, 5),
    ("Acme Fasteners", "washers", "zinc", 2, 800, 2),
    ("Baltic Steel", "bolts", "zinc", 9, 12_000, 8),
    ("Baltic Steel", "bolts", "stainless", 19, 3_000, 12),
    ("Baltic Steel", "nuts", "zinc", 5, 25_000, 8),
    ("Baltic Steel", "nuts", "stainless", 8, 6_000, 12),
]


class Offer(BaseModel):
    item: str
    finish: str
    cents: int
    stock: int
    days: int


class PriceList(BaseModel):
    offers: list[Offer]


def price_server() -> MCPServer:
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    database.execute("CREATE TABLE prices (supplier, item, finish, cents, stock, days)")
    database.executemany("INSERT INTO prices VALUES (?, ?, ?, ?, ?, ?)", _PRICES)
    server = MCPServer("prices", log_level="ERROR")

    @server.tool()
    async def look_up_prices(supplier: str) -> PriceList:
        """What a supplier sells, with unit prices, stock and delivery times."""
        rows = database.execute("SELECT * FROM prices WHERE supplier = ?", [supplier])
        return PriceList(offers=[Offer(**row) for row in rows])

    return server
