import pytest
from sqlalchemy import Column, Integer, LargeBinary, String, Table, select

from foundation.engines import StoreError
from foundation.schema import metadata
from foundation.vault import open_vault


@pytest.fixture
async def held(database):
    table = Table(
        "held",
        metadata,
        Column("owner", String, primary_key=True),
        Column("number", Integer, primary_key=True),
        Column("secret", LargeBinary, info={"sealed": True}),
    )
    try:
        await database.write(table.create)
        yield table
    finally:
        metadata.remove(table)


async def test_a_store_refuses_another_secret_key(database):
    sealed = (await open_vault(database, "one")).seal(b"planted")
    with pytest.raises(StoreError, match="WAYBILL_SECRET_KEY"):
        await open_vault(database, "other")
    assert (await open_vault(database, "one")).open(sealed) == b"planted"


async def test_rotation_moves_every_sealed_value_and_keeps_derived_keys(database, held):
    old = await open_vault(database, "old")
    rows = [{"owner": "ab"[n % 2], "number": n, "secret": old.seal(b"%d" % n) if n else None} for n in range(450)]
    await database.write(lambda connection: connection.execute(held.insert(), rows))

    await open_vault(database, "new", "old")
    new = await open_vault(database, "new")

    stored = await database.read(lambda connection: connection.execute(select(held).order_by(held.c.number)).all())
    assert [row.secret and new.open(row.secret) for row in stored] == [None, *(b"%d" % n for n in range(1, 450))]
    assert new.derive("tokens") == old.derive("tokens") != new.derive("cursors")
    with pytest.raises(StoreError):
        await open_vault(database, "old")
