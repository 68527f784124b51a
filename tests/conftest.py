"""Fixtures for every test. Prefer the shared `server` and `sdk_agent`: a process takes seconds to start."""

import contextlib
import itertools

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.programs import missing  # noqa: E402
from tests.support.scripted_agent import ScriptedAgent  # noqa: E402
from tests.support.server import Server  # noqa: E402

Server.forks = True


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session", autouse=True)
async def one_event_loop(anyio_backend):
    """Keeps the tests on one loop. gRPC delivers late completions to the loop that asked, and fails if it is closed."""
    yield


@pytest.fixture(scope="session")
def postgres():
    """The cluster. A test may stop or restart it, and must leave it running."""
    from tests.support.postgres import Cluster, find_postgres

    with Cluster(find_postgres() or missing("PostgreSQL is not installed.")) as cluster:
        yield cluster


@pytest.fixture
def postgres_url(postgres):
    """A new, empty PostgreSQL database."""
    postgres.start()
    return postgres.new_database()


@pytest.fixture(scope="session")
def s3():
    from tests.support.s3 import S3Server, find_seaweedfs

    with S3Server(find_seaweedfs() or missing("SeaweedFS, the tests' S3 server, is not installed.")) as started:
        yield started


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    """Runs the test on both stores. It is the `database` setting: None for SQLite, else a new database's URL."""
    return request.getfixturevalue("postgres_url") if request.param == "postgresql" else None


@pytest.fixture
async def database(database_url, tmp_path):
    """An open `Database` in this process, on both stores."""
    from foundation.database import Database
    from foundation.engines import postgres_engine, sqlite_engine

    engine = postgres_engine(database_url) if database_url else sqlite_engine(tmp_path / "waybill.db", "process")
    async with Database(engine).open() as opened:
        yield opened


@contextlib.contextmanager
def _shared_server(folders, database=None):
    config = 'egress = { allow = ["127.0.0.1"] }\nlimits = { requests_per_second = 0 }'
    with Server(folders.mktemp("server"), database=database, config=config, grpc=True) as started:
        yield started


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A shared server on SQLite, with gRPC, no rate limit, and 127.0.0.1 allowed (for webhooks). Never stop it."""
    with _shared_server(tmp_path_factory) as started:
        yield started


@pytest.fixture(scope="session")
def postgres_server(tmp_path_factory, postgres):
    """As `server`, on PostgreSQL."""
    with _shared_server(tmp_path_factory, postgres.new_database()) as started:
        yield started


@pytest.fixture(params=["server", "postgres_server"], ids=["sqlite", "postgresql"])
def each_server(request):
    """Runs the test on both shared servers."""
    return request.getfixturevalue(request.param).wait_until_ready()


@pytest.fixture
def start_server(tmp_path):
    """Starts servers of the test's own, to configure, restart or kill. Takes `Server`'s keywords."""
    numbers = itertools.count(1)
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(Server(tmp_path / f"server-{next(numbers)}", **options))


@pytest.fixture(scope="session")
def sdk_agent():
    """A shared, streaming agent on the official SDK."""
    from tests.support.sdk_agent import SdkAgent

    with SdkAgent() as agent:
        yield agent


@pytest.fixture
def scripted_agent():
    with ScriptedAgent() as agent:
        yield agent


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Shows the end of each server's log beside a failure."""
    report = yield
    if report.failed:
        values = getattr(item, "funcargs", {})
        logs = [value.folder / "server.log" for value in values.values() if isinstance(value, Server)]
        logs += values["tmp_path"].glob("*/server.log") if "tmp_path" in values else []
        report.sections += [(str(log), log.read_text(errors="replace")[-6000:]) for log in dict.fromkeys(logs)]
    return report
