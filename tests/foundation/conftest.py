import pytest

from foundation.database import Database
from foundation.engines import sqlite_engine
from tests.support.provider import Provider
from tests.support.trust import api_of, trust_on


@pytest.fixture
async def sqlite(tmp_path):
    """For what does not depend on the kind of store."""
    async with Database(sqlite_engine(tmp_path / "waybill.db", "process")).open() as opened:
        yield opened


@pytest.fixture
async def trust(database, tmp_path):
    async with trust_on(database, tmp_path) as opened:
        yield opened


@pytest.fixture
async def api(trust):
    async with api_of(trust) as client:
        yield client


@pytest.fixture(scope="session")
def provider(tmp_path_factory):
    with Provider(tmp_path_factory.mktemp("provider")) as started:
        yield started
