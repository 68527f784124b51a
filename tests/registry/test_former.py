"""An agent that changes its address: the old endpoint stays callable, with its own credential and no other."""

import contextlib

import pytest

from a2a_wire.agent import Call
from a2a_wire.errors import A2AError, LinkError
from a2a_wire.types import GetTaskRequest
from foundation.callers import ADMIN
from foundation.schema import now_us
from registry.card_versions import with_card
from registry.former import MOST_FORMER, with_former
from registry.registrar import new_record
from registry.scheduler import without_secrets
from registry.settings import AgentOptions, AgentSettings
from tests.support.registry import show
from tests.support.scripted_agent import Error, ScriptedAgent, task
from waybill.assembly import assemble
from waybill.settings import Settings

OLD, NEW = "the-old-secret-4417", "the-new-secret-9023"


@pytest.fixture
def old(scripted_agent):
    return scripted_agent.on("GetTask", task())


@pytest.fixture
def new():
    with ScriptedAgent("Moved") as agent:
        yield agent.on("GetTask", task())


@pytest.fixture
def start(tmp_path):
    """Starts a node in this process. It reaches only the hosts that an admin typed."""

    @contextlib.asynccontextmanager
    async def started(**agents):
        quiet = {"probe_seconds": 0, "refresh_seconds": 0}
        settings = Settings(data_dir=tmp_path, egress={"public": False}, registry=quiet, agents=agents)
        async with assemble(settings) as parts:
            await parts.registry.ready.wait()
            yield parts.registry.registry, parts.registry.registrar

    return started


def at(agent, secret):
    return {"url": agent.url, "auth": {"bearer": secret}}


async def credential_sent(registry, record, interface, agent):
    calls = len(agent.calls("GetTask"))
    await registry.connect(record, interface).get_task(GetTaskRequest(id="any"), Call())
    return agent.calls("GetTask")[calls].headers.get("authorization", "").removeprefix("Bearer ")


async def test_each_address_is_called_with_its_own_credential_even_after_a_restart(start, old, new, tmp_path):
    async with start() as (registry, registrar):
        record = await registrar.register(ADMIN, "worker", AgentSettings(**at(old, OLD)))
        pinned = registry.interface_of(record)
        assert registry.connect(record, pinned) is registry.connect(record)
        await registrar.change(ADMIN, record, AgentOptions(**at(new, NEW), auth_origins=[old.url]))

    async with start() as (registry, _):
        record = registry.named("worker")
        assert await credential_sent(registry, record, pinned, old) == OLD
        assert await credential_sent(registry, record, None, new) == NEW
        assert registry.connect(record, pinned) is registry.connect(record, pinned.replace())
        for agent, secret in ((old, OLD), (new, NEW)):
            url = f"{agent.url}/report.pdf"
            await registry.http(record, url).fetch(url, limit=10_000)
            assert agent.requests[-1].headers["authorization"] == f"Bearer {secret}"

    assert not any(OLD.encode() in path.read_bytes() for path in tmp_path.iterdir() if path.is_file())


@pytest.mark.parametrize("new_is_up", [True, False])
async def test_a_move_in_the_config_file_keeps_the_old_credential_for_the_old_address(start, old, new, new_is_up):
    async with start(worker=at(old, OLD)) as (registry, _):
        pinned = registry.interface_of(registry.named("worker"))
    if not new_is_up:
        new.stop()

    async with start(worker=at(new, NEW)) as (registry, _):
        assert registry.named("worker").has_card == new_is_up
        assert await credential_sent(registry, registry.named("worker"), pinned, old) == OLD


async def test_the_old_host_stays_trusted_and_its_errors_stay_redacted(start, old):
    async with start() as (registry, registrar):
        record = await registrar.register(ADMIN, "worker", AgentSettings(**at(old, OLD)))
        pinned = registry.interface_of(record)
        card = old.card | {"supportedInterfaces": [pinned.replace(url="https://new.invalid/").to_dict()]}
        record = await registrar.change(ADMIN, record, AgentOptions(card=card, auth=None))
        old.on("GetTask", Error(-32603, f"Bad token {OLD}"))
        assert await credential_sent(registry, record, pinned, old) == OLD

        with pytest.raises((A2AError, LinkError), match="Bad token") as raised:
            await credential_sent(registry, record, pinned, old)

        assert record.trusted_host is None
        assert OLD not in str(raised.value) + repr(record)


async def test_a_credential_changed_or_removed_at_the_same_address_applies_at_once(start, old):
    async with start() as (registry, registrar):
        record = await registrar.register(ADMIN, "worker", AgentSettings(**at(old, OLD)))
        pinned = registry.interface_of(record)
        assert await credential_sent(registry, record, pinned, old) == OLD

        record = await registrar.change(ADMIN, record, AgentOptions(auth={"bearer": NEW}))
        assert (await credential_sent(registry, record, pinned, old), record.former) == (NEW, ())

        old.card["supportedInterfaces"][0]["url"] = f"{old.url}/v2"
        record = await registrar.refresh(ADMIN, record)
        assert [each.url for each in record.former] == [pinned.url]
        record = await registrar.change(ADMIN, record, AgentOptions(auth=None))
        assert await credential_sent(registry, record, pinned, old) == ""


async def test_a_former_endpoint_outlasts_removal_until_it_is_forgotten(start, old, new):
    async with start() as (registry, registrar):
        record = await registrar.register(ADMIN, "worker", AgentSettings(**at(old, OLD)))
        pinned = registry.interface_of(record)
        record = await registrar.change(ADMIN, record, AgentOptions(**at(new, NEW)))
        await registrar.remove(ADMIN, record)

        await registry.forget_former(record.id, record.former[0].retired_at)
        assert await credential_sent(registry, registry.get(record.id), pinned, old) == OLD
        assert not without_secrets(registry.get(record.id)).holds_secrets

        await registry.forget_former(record.id, now_us())
        assert await credential_sent(registry, registry.get(record.id), pinned, old) == ""


async def test_while_the_new_card_is_held_the_old_address_keeps_its_credential(start, old, new):
    async with start() as (registry, registrar):
        record = await registrar.register(ADMIN, "worker", AgentSettings(**at(old, OLD)))
        pinned = registry.interface_of(record)
        settings = AgentSettings(**at(new, NEW))
        wanted = record.replace(settings=settings, binding=new_record("worker", settings).binding)

        held = with_card(wanted, (await registrar.load_card(wanted)).checked_card)
        await registry.update(record.id, lambda _: held)
        await registry.forget_former(record.id, now_us())
        assert await credential_sent(registry, registry.get(record.id), None, old) == OLD

        approved_after = now_us()
        await registrar.approve(ADMIN, record, None)
        await registry.forget_former(record.id, approved_after)
        assert await credential_sent(registry, registry.get(record.id), pinned, old) == OLD
        assert await credential_sent(registry, registry.get(record.id), None, new) == NEW


async def test_an_address_that_comes_back_is_current_and_only_the_newest_former_ones_are_kept(start, old):
    async with start() as (registry, registrar):
        record = await registrar.register(ADMIN, "worker", AgentSettings(url=old.url))
        interface = registry.interface_of(record)

    for number in [*range(150), 140]:
        card = record.card.replace(supported_interfaces=[interface.replace(url=f"{old.url}/{number}")])
        record = with_former(record, record.replace(card=card), number)

    urls = [each.url for each in record.former]
    assert (len(urls), urls[0]) == (MOST_FORMER, f"{old.url}/149")
    assert f"{old.url}/140" not in urls


def test_the_api_does_not_show_a_former_endpoint(server, old, new):
    name = server.register(old, auth={"bearer": OLD})
    server.api("PATCH", f"/agents/{name}", at(new, NEW))
    shown = str(show(server, name))
    assert (new.url in shown, old.url in shown, OLD in shown) == (True, False, False)
