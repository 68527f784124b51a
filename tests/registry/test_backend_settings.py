"""Giving an agent backends: its card, the config file, and what publishers, credentials and the guard may do."""

import contextlib

import pytest
from pydantic import ValidationError

from agent_cards.reading import read_card
from foundation.api import Problem
from foundation.callers import ADMIN, Caller, CallerRole
from registry.backends import at_backends
from registry.settings import AgentOptions, AgentSettings
from tests.support.scripted_agent import CARD, Head, ScriptedAgent
from waybill.assembly import assemble
from waybill.settings import Settings

PUBLISHER = Caller("publisher", "publisher", CallerRole.PUBLISHER)


@pytest.fixture
def canary():
    with ScriptedAgent("Canary") as agent:
        yield agent


@pytest.fixture
def start(tmp_path):
    """Starts a node in this process. Beside the hosts that an admin typed, it reaches 127.0.0.1."""

    @contextlib.asynccontextmanager
    async def started(**agents):
        quiet, egress = {"probe_seconds": 0, "refresh_seconds": 0}, {"public": False, "allow": ["127.0.0.1"]}
        async with assemble(Settings(data_dir=tmp_path, egress=egress, registry=quiet, agents=agents)) as parts:
            await parts.registry.ready.wait()
            yield parts.registry.registry, parts.registry.registrar

    return started


def weights_of(registry, record):
    return {each.backend.url: each.backend.weight for each in registry.replicas.of(record)}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"backends": []}, "at least 1"),
        ({"backends": ["a.test"], "url": "a.test"}, "exactly one of"),
        ({"backends": ["https://a.test", "A.test:443/"]}, "names https://a.test twice"),
        ({"backends": ["a.test?key=1"]}, "takes no query"),
        ({"backends": [{"url": "a.test", "weight": -1}]}, "greater than or equal to 0"),
        ({"backends": [{"url": "a.test", "weight": 0.1}]}, "valid integer"),
        ({"backends": ["a.test"], "endpoint": "b.test"}, "`endpoint` does not go with"),
        ({"card": {}, "resolve": True}, "`resolve` goes with"),
    ],
)
def test_settings_that_cannot_work_are_refused_with_the_cause(given, cause):
    with pytest.raises(ValidationError, match=cause) as refused:
        AgentSettings(**given)
    assert refused.value.error_count() == 1


@pytest.mark.parametrize(
    ("source", "named", "other", "called"),
    [
        ("http://a.test", "https://balancer.test/rpc", "http://b.test:81/", "http://b.test:81/rpc"),
        ("http://a.test/v1", "http://a.test/v1/rpc?x=1", "http://a.test/v2", "http://a.test/v2/rpc?x=1"),
        ("http://a.test/v1", "http://a.test/v10", "http://b.test", "http://b.test/v10"),
        ("http://a.test/card.json", "http://a.test/", "b.test/x/.well-known/agent.json", "https://b.test/x/"),
    ],
)
def test_a_backend_is_called_at_its_own_address_with_the_cards_path(source, named, other, called):
    card = read_card(ScriptedAgent().card).card
    card = card.replace(supported_interfaces=[card.supported_interfaces[0].replace(url=named)])
    moved = at_backends(card, source, AgentSettings(backends=[other]).pool)
    assert [each.url for each in moved.supported_interfaces] == [called]


async def test_the_card_is_the_heaviest_backends_that_answers_and_no_change_of_backend_holds_it(
    start, scripted_agent, canary
):
    async with start() as (_, registrar):
        backends = [canary.url, {"url": scripted_agent.url, "weight": 9}]
        scripted_agent.card["supportedInterfaces"][0]["url"] = "/rpc"
        record = await registrar.register(PUBLISHER, "support", AgentSettings(backends=backends))
        assert record.card.name == "Scripted"
        assert [each.url for each in record.card.supported_interfaces] == [
            f"{agent.url}/rpc" for agent in (canary, scripted_agent)
        ]
        scripted_agent.stop()
        record = await registrar.refresh(None, record)
        assert (record.card.name, record.held) == ("Canary", None)
        assert record.problems == ()


async def test_the_file_changes_backends_with_no_gap_and_undoes_no_rollback(start, scripted_agent, canary):
    stable = scripted_agent.url

    def table(weight, *more):
        return {"backends": [stable, {"url": canary.url, "weight": weight}, *more], "auth": {"bearer": "secret"}}

    async with start(support={"url": stable}):
        pass
    for agent in (scripted_agent, canary):
        agent.on(CARD, Head(503))
    async with start(support=table(1)) as (registry, registrar):
        record = registry.find("support", ADMIN)
        assert weights_of(registry, record) == {stable: 1, canary.url: 1}
        assert record.binding.origins == (stable, canary.url)
        await registrar.set_weights(ADMIN, record, {canary.url: 0})
        with pytest.raises(Problem, match=f"no backend 'v2'.*{canary.url}"):
            await registrar.set_weights(ADMIN, record, {stable: 0, "v2": 0})
    third = {"url": f"{stable}/third", "weight": 2}
    async with start(support=table(1, third)) as (registry, _):
        assert weights_of(registry, registry.named("support")) == {stable: 1, canary.url: 0, third["url"]: 2}
    async with start(support=table(5)) as (registry, _):
        assert weights_of(registry, registry.named("support")) == {stable: 1, canary.url: 5}


async def test_a_credential_goes_to_a_new_backend_only_if_it_is_given_again(start, scripted_agent, canary):
    auth, both = {"bearer": "secret"}, [scripted_agent.url, canary.url]
    async with start() as (_, registrar):
        record = await registrar.register(ADMIN, "support", AgentSettings(url=scripted_agent.url, auth=auth))
        with pytest.raises(Problem, match="Give `auth` again"):
            await registrar.change(ADMIN, record, AgentOptions(backends=both))
        assert canary.requests == []
        record = await registrar.change(ADMIN, record, AgentOptions(backends=both, auth=auth))
        assert record.binding.origins == tuple(both)


async def test_a_publishers_new_backend_is_held_and_passes_the_guard_whoever_weighs_it(start, scripted_agent):
    with ScriptedAgent(host="127.0.0.2") as private:
        async with start() as (registry, registrar):
            with pytest.raises(Problem, match=r"egress\.allow"):
                await registrar.register(PUBLISHER, "private", AgentSettings(backends=[private.url]))
            record = await registrar.register(PUBLISHER, "support", AgentSettings(backends=[scripted_agent.url]))
            record = await registrar.change(PUBLISHER, record, AgentOptions(backends=[private.url, scripted_agent.url]))
            assert record.held.reasons == (f"a new endpoint host: {private.url}",)
            assert weights_of(registry, record) == {scripted_agent.url: 1}

            record = await registrar.set_weights(ADMIN, await registrar.approve(ADMIN, record, None), {private.url: 9})
            assert weights_of(registry, record) == {private.url: 9, scripted_agent.url: 1}
            await registrar.refresh(None, record)
            assert private.requests == []
            with pytest.raises(Problem, match="An admin has decided `backends`"):
                await registrar.set_weights(PUBLISHER, record, {private.url: 1})

            await registrar.register(ADMIN, "trusted", AgentSettings(backends=[private.url]))
            assert private.requests
