"""Caps on unfinished tasks, while other requests take places in the middle of a count."""

import asyncio

from gateway.quota import Cap, Quota, first_reached
from gateway.store.tables import tasks


class Store:
    """Counts `unfinished` tasks for any key, once whatever is in `meanwhile` has happened."""

    shared = False

    def __init__(self, unfinished):
        self.unfinished, self.meanwhile = unfinished, []

    async def read(self, _query):
        await asyncio.sleep(0)
        while self.meanwhile:
            self.meanwhile.pop()()
        return self.unfinished


def caps_on(store, *, per_caller, per_agent):
    return Cap(Quota(store, tasks.c.caller_id), "me", per_caller), Cap(Quota(store, tasks.c.agent_id), "it", per_agent)


def run_a_task(caps):
    for cap in caps:
        cap.quota.take(cap.key)
        cap.quota.arrived(cap.key)


async def test_ended_tasks_do_not_count_when_one_cap_fills_while_the_other_is_counted():
    store = Store(unfinished=0)
    caps = caps_on(store, per_caller=11, per_agent=10)
    for _ in range(10):
        assert await first_reached(*caps) is None
        run_a_task(caps)
    store.meanwhile.append(lambda: run_a_task(caps))
    assert await first_reached(*caps) is None


async def test_tasks_from_before_a_restart_count_for_requests_that_arrive_together():
    caps = caps_on(Store(unfinished=3), per_caller=10, per_agent=3)
    assert await asyncio.gather(*(first_reached(*caps) for _ in range(5))) == [caps[1]] * 5
