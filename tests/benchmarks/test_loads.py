import asyncio
import contextlib

import pytest

from benchmarks import large_store
from benchmarks.loads import WrongReply, blocking_tasks, held_streams, streamed_events, token_streams
from benchmarks.peers import relay
from benchmarks.targets import Target, run_module
from tests.support.scripted_agent import chunk, status, task


async def test_the_loads_run_through_the_relay_and_the_gateway(server):
    with run_module("benchmarks.stub_agent") as agent, relay(agent.url) as floor:
        gateway = Target(server.agent_url(server.register(agent.url)), server.process.pid, server.headers())
        for target in (floor, gateway):
            assert await streamed_events(target, range(2), chunks=100) == 200
            assert len(await token_streams(target, 1, tokens=3)) == 3
            async with held_streams(target, 5):
                assert len(await blocking_tasks(target, range(40))) == 40
            assert target.cpu_seconds() > 0


async def test_a_wrong_answer_or_a_lost_chunk_stops_a_measurement(scripted_agent):
    scripted_agent.on("SendMessage", task("completed", artifact="something else"))
    scripted_agent.on("SendStreamingMessage", task(), chunk("chunk 0 "), status("completed"))
    target = Target(scripted_agent.url, pid=0)
    with pytest.raises(WrongReply):
        await blocking_tasks(target, range(1))
    with pytest.raises(WrongReply):
        await streamed_events(target, range(1), chunks=2)


async def test_copied_tasks_are_served_like_the_ones_that_were_sent():
    with run_module("benchmarks.stub_agent") as agent, contextlib.ExitStack() as stack:
        target, ids = await asyncio.to_thread(stack.enter_context, large_store.store_of(180, agent, sent=60))
        assert len(set(ids)) == 180
        for load in (large_store.gets, large_store.lists, large_store.sends):
            assert await load(target, range(20), ids) == 20
