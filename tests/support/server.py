"""A real `waybill serve` process on loopback, and short ways to call it."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path
from typing import NamedTuple

import httpx2

from tests.support.forked import ForkedProcess, can_fork, run_forked
from tests.support.loopback import free_port
from tests.support.waiting import PATIENCE, wait_for

WAYBILL = [sys.executable, "-m", "waybill"]
_NO_METADATA = {"AWS_EC2_METADATA_DISABLED": "true"}


def clean_environment(**variables):
    """This process's environment without the developer's own settings, collector and proxies."""
    foreign = [
        name for name in os.environ if name.startswith(("WAYBILL_", "OTEL_", "AWS_")) or name.lower().endswith("_proxy")
    ]
    return {name: value for name, value in os.environ.items() if name not in foreign} | _NO_METADATA | variables


def run_waybill(*arguments, env=None, **options):
    """Runs a command to its end. Gives `returncode`, `stdout` and `stderr`."""
    options = {"timeout": PATIENCE, **({} if "input" in options else {"stdin": subprocess.DEVNULL}), **options}
    command = [*WAYBILL, *map(str, arguments)]
    return subprocess.run(command, env=clean_environment(**env or {}), capture_output=True, text=True, **options)


def user_message(text, **fields):
    """A 1.0 message. Fields are in camelCase, as in `taskId=...`."""
    return {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": text}], **fields}


def state_of(task):
    """`input-required`, from a task or a status update."""
    return task["status"]["state"].removeprefix("TASK_STATE_").lower().replace("_", "-")


def text_of(task):
    """The text of all of a task's artifacts."""
    return "".join(part.get("text", "") for artifact in task.get("artifacts", []) for part in artifact["parts"])


def error_of(envelope):
    """The reason of a JSON-RPC error, such as `TOO_LARGE`. None for a result."""
    return envelope["error"]["data"][0]["reason"] if "error" in envelope else None


class Sse(NamedTuple):
    id: int | None
    data: dict
    """A JSON-RPC result, or the whole envelope if it holds an error."""


def read_events(response):
    """The events of a streamed httpx response. An answer that is not a stream is its only event."""
    if not response.headers["content-type"].startswith("text/event-stream"):
        yield Sse(None, json.loads(response.read()))
        return
    for event in httpx2.EventSource(response, max_event_size=None):
        if event.data:
            data = json.loads(event.data)
            yield Sse(int(event.id) if event.id else None, data.get("result", data))


class Server:
    """A context manager that starts the server and kills it. It reaches no public address.

    `config` is the text of waybill.toml, `env` its variables, and `args` further flags. With a PostgreSQL `database`,
    every server gets the same admin and secret keys, so several are nodes of one gateway.
    """

    forks = False
    """Whether it and its commands may start as forks, which is quicker. Benchmarks measure a start from nothing."""

    def __init__(self, folder, *, database=None, config="", env=None, args=(), grpc=False, verify=True):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.data_dir = self.folder / "data"
        self.config = self.folder / "waybill.toml"
        self.config.write_text(config, encoding="utf-8")
        self.port = free_port()
        self.grpc_port = free_port() if grpc else None
        self.url = f"{'http' if verify is True else 'https'}://127.0.0.1:{self.port}"
        self.args = ["--port", str(self.port), *(["--grpc-port", str(self.grpc_port)] if grpc else []), *map(str, args)]
        self.env = {"WAYBILL_DATA_DIR": str(self.data_dir), "WAYBILL_EGRESS__PUBLIC": "false"}
        if database:
            self.env["WAYBILL_DATABASE"] = database
            self.env["WAYBILL_ADMIN_KEY"] = "the-admin-key-of-every-test-node-0123456789"
            self.env["WAYBILL_SECRET_KEY"] = "the-secret-key-of-every-test-node-0123456789"
        self.env |= env or {}
        self.process = None
        # With no kept connections, a request after a restart cannot meet a dead one.
        limits = httpx2.Limits(max_keepalive_connections=0)
        self.http = httpx2.Client(base_url=self.url, timeout=PATIENCE, trust_env=False, limits=limits, verify=verify)
        """Sends no key."""

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    # The process

    def start(self, *, wait=True):
        arguments, log = ["serve", *self.args], self.folder / "server.log"
        options = {"cwd": self.folder, "env": clean_environment(**self.env)}
        with log.open("a") as output:
            if self.forks and can_fork(arguments, self.env):
                self.process = ForkedProcess(arguments, stdout=log, stderr=log, **options)
            else:
                streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
                self.process = subprocess.Popen([*WAYBILL, *arguments], **streams, **options)
        return self.wait_until_ready() if wait else self

    def wait_until_ready(self):
        def ready():
            assert self.process.poll() is None, f"The server exited with {self.process.returncode}:\n{self.logs}"
            with contextlib.suppress(httpx2.TransportError):
                return self.http.get("/readyz").status_code == 200

        wait_for(ready, "the server to be ready")
        return self

    def stop(self):
        """SIGTERM. Gives the exit code."""
        self.process.terminate()
        return self.process.wait(PATIENCE)

    def kill(self):
        self.process.kill()
        self.process.wait(PATIENCE)

    def restart(self, *, kill=False):
        """The same port and the same data."""
        self.kill() if kill else self.stop()
        return self.start()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def close(self):
        if self.process:
            self.kill()
        self.http.close()

    @property
    def logs(self):
        return (self.folder / "server.log").read_text(encoding="utf-8", errors="replace")

    def cli(self, *arguments, env=None, **options):
        """Runs a client command as the local admin."""
        arguments, env = list(map(str, arguments)), self.env | (env or {})
        if self.forks and can_fork(arguments, env) and not options:
            return run_forked(arguments, cwd=self.folder, env=clean_environment(**env), timeout=PATIENCE)
        return run_waybill(*arguments, env=env, **{"cwd": self.folder, **options})

    # The API. `key` is the admin's unless it is given; "" sends none.

    @property
    def admin_key(self):
        return self.env.get("WAYBILL_ADMIN_KEY") or (self.data_dir / "admin.key").read_text().strip()

    def headers(self, key=None):
        key = self.admin_key if key is None else key
        return {"Authorization": f"Bearer {key}"} if key else {}

    def request(self, method, path, *, key=None, headers=None, **options):
        return self.http.request(method, path, headers=self.headers(key) | (headers or {}), **options)

    def api(self, method, path, body=None, *, key=None):
        """The JSON of a call under /api/v1, which must succeed."""
        response = self.request(method, "/api/v1" + path, key=key, json=body)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def register(self, agent, name=None, **settings):
        """Registers an agent (or a URL) and gives its name, by default a new one. Settings are in camelCase."""
        name = name or f"agent-{uuid.uuid4().hex[:8]}"
        return self.api("POST", "/agents", {"name": name, "url": getattr(agent, "url", agent), **settings})["name"]

    def key(self, caller=None, **fields):
        """A key for a caller, by default a new one. Fields: `role`, `agents`, ..."""
        return self.api("POST", "/keys", {"caller": caller or f"caller-{uuid.uuid4().hex[:8]}", **fields})["key"]

    # A2A 1.0 over JSON-RPC

    def agent_url(self, agent):
        return f"{self.url}/agents/{agent}"

    def rpc(self, agent, method, params=None, *, key=None, headers=None):
        """The whole envelope, whether it holds a result or an error."""
        return self.http.post(**self._rpc(agent, method, params, key, headers)).json()

    def call(self, agent, method, params=None, **options):
        """The result of a call that must succeed."""
        envelope = self.rpc(agent, method, params, **options)
        assert "result" in envelope, envelope
        return envelope["result"]

    def send(self, agent, text, *, wait=True, key=None, headers=None, **message):
        """Sends text, and gives the task (or the direct message)."""
        params = {"message": user_message(text, **message), "configuration": {"returnImmediately": not wait}}
        result = self.call(agent, "SendMessage", params, key=key, headers=headers)
        return result.get("task") or result["message"]

    def stream(self, agent, text, *, key=None, headers=None, **message):
        """An iterator of `Sse`. The message is sent at its first step; `close()` hangs up."""
        return self._events(agent, "SendStreamingMessage", {"message": user_message(text, **message)}, key, headers)

    def subscribe(self, agent, task_id, *, after=None, key=None):
        headers = {} if after is None else {"Last-Event-ID": str(after)}
        return self._events(agent, "SubscribeToTask", {"id": task_id}, key, headers)

    def get_task(self, agent, task_id, *, key=None):
        return self.call(agent, "GetTask", {"id": task_id}, key=key)

    def wait_for_state(self, agent, task_id, state, *, key=None):
        """The task, once it is in `state`, such as "completed"."""

        def arrived():
            task = self.get_task(agent, task_id, key=key)
            assert state_of(task) == state or state_of(task) not in ("completed", "failed", "canceled", "rejected"), (
                task
            )
            return state_of(task) == state and task

        return wait_for(arrived, f"task {task_id} to be {state}")

    def _events(self, *call):
        with self.http.stream("POST", **self._rpc(*call)) as response:
            yield from read_events(response)

    def _rpc(self, agent, method, params, key, headers):
        return {
            "url": f"/agents/{agent}",
            "json": {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}},
            "headers": {"A2A-Version": "1.0"} | self.headers(key) | (headers or {}),
        }
