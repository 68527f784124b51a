import pytest

from tests.support.provider import Provider
from tests.trust.asking import Asker
from tests.trust.stage import open_stage
from waybill.assembly import assemble
from waybill.server.application import all_routes
from waybill.settings import Settings


@pytest.fixture(scope="package")
def provider(tmp_path_factory):
    with Provider(tmp_path_factory.mktemp("provider")) as started:
        yield started


@pytest.fixture(scope="package")
def stage(tmp_path_factory, provider):
    with open_stage(tmp_path_factory.mktemp("stage"), provider) as opened:
        yield opened


@pytest.fixture(scope="package")
def gateway(stage):
    """The stage's server, which takes the provider's tokens and may reach 127.0.0.1."""
    return stage.server


@pytest.fixture(scope="package")
def asker(gateway):
    with Asker(gateway) as opened:
        yield opened


@pytest.fixture(scope="package")
async def declared(tmp_path_factory):
    """The routes and the API's endpoints, as `waybill serve` assembles them."""
    settings = Settings.model_validate({"data_dir": tmp_path_factory.mktemp("parts"), "egress": {"public": False}})
    async with assemble(settings) as parts:
        return all_routes(parts), parts.endpoints
