import pytest

from tests.support.wire import Canned, open_clients, serving


@pytest.fixture(scope="module")
async def _served():
    canned = Canned()
    async with serving(canned.directory) as endpoint:
        yield canned, endpoint


@pytest.fixture
def canned(_served):
    _served[0].reset()
    return _served[0]


@pytest.fixture
def endpoint(_served, canned):
    """Our server, in front of `canned`."""
    return _served[1]


@pytest.fixture
async def clients():
    async with open_clients() as made:
        yield made
