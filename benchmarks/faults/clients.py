"""Callers that carry on through any failure in the ways that the guarantees allow, and keep all that they are shown."""

import asyncio
import contextlib
import dataclasses
import json
import random
import socket
import weakref
from collections import Counter

import aiohttp

from benchmarks.faults.evidence import INPUT_REQUIRED, TERMINAL, Sighting, state_in
from tests.support.server import user_message

_ATTEMPT_SECONDS = 45
_NOT_CANCELABLE = -32002


class Broken(Exception):
    """No answer, half an answer, or one that says to try again."""


class Refused(Exception):
    """The gateway's last word on a call: a JSON-RPC error."""


class Network:
    """The clients' connections to the gateway."""

    def __init__(self, url, headers, seed):
        self.troubles = Counter()
        self._url = url
        self._dice = random.Random(f"network {seed}")
        self._sockets = weakref.WeakSet()
        self.http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=self._open_socket),
            headers=headers | {"A2A-Version": "1.0"},
            timeout=aiohttp.ClientTimeout(total=_ATTEMPT_SECONDS),
        )

    def cut(self):
        for each in list(self._sockets):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    async def call(self, agent, method, params, after=None):
        """Yields each result with its SSE id. A stream that is cut raises `Broken`."""
        url = f"{self._url}/agents/{agent}"
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        headers = {} if after is None else {"Last-Event-ID": str(after)}
        try:
            async with self.http.post(url, json=body, headers=headers) as response:
                if response.status in (502, 503, 504):
                    raise self._broken(f"HTTP {response.status}")
                if response.content_type != "text/event-stream":
                    yield None, self._result(await response.read())
                    return
                seq = None
                async for line in response.content:
                    if line.startswith(b"id:"):
                        seq = int(line[3:])
                    elif line.startswith(b"data:") and line.endswith(b"\n"):
                        yield seq, self._result(line[5:])
        except TimeoutError:
            raise self._broken("timed out") from None
        except (aiohttp.ClientError, OSError):
            raise self._broken("no connection, or a broken one") from None

    async def results(self, agent, method, params, after=None):
        """All of a call's results, from the first attempt that gets to its end."""
        while True:
            with contextlib.suppress(Broken):
                return [each async for each in self.call(agent, method, params, after)]
            await self.back_off()

    async def back_off(self):
        await asyncio.sleep(self._dice.uniform(0.1, 0.6))

    def _result(self, text):
        envelope = json.loads(text)
        if "result" in envelope:
            return envelope["result"]
        if any(detail.get("reason") == "UNAVAILABLE" for detail in envelope["error"].get("data", [])):
            raise self._broken("told to come back")
        raise Refused(envelope["error"])

    def _broken(self, how):
        self.troubles[how] += 1
        return Broken(how)

    def _open_socket(self, address):
        opened = socket.socket(*address[:3])
        self._sockets.add(opened)
        return opened


class Client:
    """Sees one job through, and writes its story."""

    def __init__(self, story, network, hook_url):
        self._story, self._job, self._network = story, story.job, network
        self._hook = {"id": "hook", "url": f"{hook_url}/{story.job.number}"}
        self._state = self._seq = None

    async def run(self, patience):
        """Gives the last state that it was shown."""
        try:
            async with asyncio.timeout(patience):
                await self._converse()
        except TimeoutError:
            self._story.gave_up = True
        except Refused as refusal:
            self._story.errors.append(refusal.args[0])
        return self._state

    async def _converse(self):
        story, job = self._story, self._job
        story.has_webhook = job.webhook == "first"
        hook = {"taskPushNotificationConfig": self._hook} if story.has_webhook else {}
        first = user_message(json.dumps(dataclasses.asdict(job)))
        await self._say(first, hook)
        while not story.reply and self._state not in TERMINAL:
            if job.cancels and not story.asked_to_cancel:
                story.asked_to_cancel = True
                with _unless(_NOT_CANCELABLE):
                    await self._insist("CancelTask", {"id": story.task_id})
            elif self._state == INPUT_REQUIRED:
                await self._answer()
            elif job.style == "stream":
                await self._attempt("SubscribeToTask", {"id": story.task_id}, after=self._seq)
            else:
                await self._network.back_off()
                await self._attempt("GetTask", {"id": story.task_id})
        if job.repeats:
            await self._say(first, hook)

    async def _answer(self):
        story = self._story
        if self._job.webhook == "later" and not story.has_webhook:
            await self._network.results(
                self._job.agent, "CreateTaskPushNotificationConfig", self._hook | {"taskId": story.task_id}
            )
            story.has_webhook = True
        try:
            await self._say(user_message("Go on.", taskId=story.task_id), {})
        except Refused:  # The task may have ended meanwhile.
            await self._insist("GetTask", {"id": story.task_id})
            if self._state not in TERMINAL:
                raise

    async def _say(self, message, configuration):
        """Repeats the message until it is answered. After a cut stream, half of the clients repeat it regardless."""
        job = self._job
        waits = job.style == "block" and not job.cancels
        params = {"message": message, "configuration": configuration | {"returnImmediately": not waits}}
        method = "SendStreamingMessage" if job.style == "stream" else "SendMessage"
        seen = len(self._story.sightings)
        while not await self._attempt(method, params):
            if job.number % 2 and len(self._story.sightings) > seen:
                return

    async def _insist(self, method, params):
        while not await self._attempt(method, params):
            pass

    async def _attempt(self, method, params, after=None):
        """Whether the call went through. The client hangs up when it is its turn to act."""
        sighting = Sighting(after=after)
        try:
            async with contextlib.aclosing(self._network.call(self._job.agent, method, params, after)) as results:
                async for seq, result in results:
                    self._see(sighting, seq, {"task": result} if "status" in result else result)
                    must_cancel = self._job.cancels and not self._story.asked_to_cancel
                    if seq and (must_cancel or (after is not None and self._state == INPUT_REQUIRED)):
                        break
        except Broken:
            await self._network.back_off()
            return False
        return True

    def _see(self, sighting, seq, event):
        story = self._story
        if not sighting.events:
            story.sightings.append(sighting)
        sighting.events.append((seq, event))
        story.reply = event.get("message")
        story.task_id = story.task_id or event.get("task", {}).get("id", "")
        self._state, self._seq = state_in(event) or self._state, seq or self._seq


@contextlib.contextmanager
def _unless(code):
    try:
        yield
    except Refused as refusal:
        if refusal.args[0]["code"] != code:
            raise
