"""One run: jobs and faults in step with each other, and then a reading of what the gateway has kept."""

import asyncio
import contextlib
import random
import time

from aiohttp import web

from benchmarks.faults.clients import Client, Network, Refused
from benchmarks.faults.evidence import FAILED, TERMINAL, Evidence, Story, read_diary, state_in
from benchmarks.faults.jobs import AGENTS
from benchmarks.faults.mishaps import Mishaps
from tests.support.loopback import free_port

PATIENCE = 180
"""The seconds after which a task, or a webhook that is still owed its end, counts as hanging."""
_OPEN_STATES = [f"TASK_STATE_{name}" for name in ("SUBMITTED", "WORKING", "INPUT_REQUIRED", "AUTH_REQUIRED")]
_WEBHOOK_FAILURES = 0.02


class Run:
    """An async context manager, which owns the clients' connections and the webhooks' server."""

    def __init__(self, site, jobs, seed, patience=PATIENCE):
        self.stories = [Story(job) for job in jobs]
        self.network = Network(site.url, site.headers, seed)
        self.mishaps = Mishaps(site, self.network, seed)
        self._site, self._patience = site, patience
        self._by_number = {story.job.number: story for story in self.stories}
        self._dice = random.Random(f"webhooks {seed}")
        self._hook_port = free_port()

    async def __aenter__(self):
        app = web.Application()
        app.add_routes([web.post("/{job}", self._receive)])
        self._hooks = web.AppRunner(app, access_log=None)
        await self._hooks.setup()
        await web.TCPSite(self._hooks, "127.0.0.1", self._hook_port).start()
        return self

    async def __aexit__(self, *_):
        await self.network.http.close()
        await self._hooks.cleanup()

    async def drive(self, faults, *, clients, on_fault=lambda kind, started: None):
        """The faults are spread evenly over the jobs, so that each one meets traffic however slow the machine is."""
        room, faults, every = asyncio.Semaphore(clients), list(faults), len(self.stories) // (len(faults) + 1)
        async with asyncio.TaskGroup() as group:
            for started, story in enumerate(self.stories, 1):
                await room.acquire()
                client = Client(story, self.network, f"http://127.0.0.1:{self._hook_port}")
                group.create_task(self._see_through(client, room))
                if faults and started % every == 0:
                    on_fault(faults[0], started)
                    await self.mishaps.begin(faults.pop(0), group)

    async def gather_evidence(self):
        give_up_at, unread = time.monotonic() + self._patience, iter(self.stories)
        while (unfinished := await self._unfinished()) or any(map(_is_owed_a_post, self.stories)):
            if time.monotonic() > give_up_at or any(story.gave_up or story.errors for story in self.stories):
                break
            await asyncio.sleep(0.25)
        await asyncio.gather(*(self._read_back(unread) for _ in range(8)))
        return Evidence(self.stories, read_diary(self._site.agent.diary), unfinished)

    async def _see_through(self, client, room):
        if await client.run(self._patience) == FAILED:
            await asyncio.sleep(2)  # Or else an open circuit, which fails tasks at once, would use up the jobs.
        room.release()

    async def _read_back(self, stories):
        for story in stories:
            agent, params = story.job.agent, {"id": story.task_id}
            with contextlib.suppress(Refused, TimeoutError):  # The checker finds the task or its journal missing.
                async with asyncio.timeout(PATIENCE):
                    if story.task_id:
                        [(_, story.final)] = await self.network.results(agent, "GetTask", params)
                    if story.final and story.final["status"]["state"] in TERMINAL:
                        story.journal = await self.network.results(agent, "SubscribeToTask", params, after=0)

    async def _unfinished(self):
        calls = [(agent, "ListTasks", {"status": state}) for agent in AGENTS for state in _OPEN_STATES]
        pages = await asyncio.gather(*(self.network.results(*call) for call in calls))
        return [task["id"] for [(_, page)] in pages for task in page.get("tasks", [])]

    async def _receive(self, request):
        with contextlib.suppress(ConnectionError):
            event = await request.json()
            if self._dice.random() >= _WEBHOOK_FAILURES:
                self._by_number[int(request.match_info["job"])].posts.append(event)
                return web.Response()
        return web.Response(status=500)


def _is_owed_a_post(story):
    """A webhook that was registered later may have come after the end, unless the task went on to complete."""
    if not story.has_webhook or not story.task_id or any(state_in(post) in TERMINAL for post in story.posts):
        return False
    last_seen = state_in(story.sightings[-1].events[-1][1])
    return story.job.webhook == "first" or bool(story.posts) or last_seen == "TASK_STATE_COMPLETED"
