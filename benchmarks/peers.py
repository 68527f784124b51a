"""What is measured. A peer is a context manager that starts it in front of an agent and yields a `Target`."""

import contextlib
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field

import psutil

from tests.support.loopback import free_port
from tests.support.programs import ROOT
from tests.support.server import Server
from tests.support.waiting import wait_for


@dataclass(frozen=True)
class Target:
    url: str
    """Takes A2A 1.0 over JSON-RPC."""
    pid: int
    headers: dict = field(default_factory=dict)

    def cpu_seconds(self):
        """User and system time of the process, its threads and its children."""
        process = psutil.Process(self.pid)
        return sum(sum(each.cpu_times()[:2]) for each in [process, *process.children(recursive=True)])


@contextlib.contextmanager
def run_module(module, *arguments):
    """Runs a server that takes its port as the first argument."""
    port = free_port()
    with subprocess.Popen([sys.executable, "-m", module, str(port), *arguments], cwd=ROOT) as process:

        def listening():
            assert process.poll() is None, f"{module} exited with {process.returncode}"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_for(listening, module)
            yield Target(f"http://127.0.0.1:{port}/", process.pid)
        finally:
            process.kill()


def relay(agent_url):
    return run_module("benchmarks.relay", agent_url)


@contextlib.contextmanager
def waybill(agent_url, *, database=None):
    """The default settings with a caller's key, and no rate limit."""
    config = "limits = { requests_per_second = 0 }"
    with tempfile.TemporaryDirectory() as folder, Server(folder, config=config, database=database) as server:
        name = server.register(agent_url)
        yield Target(server.agent_url(name), server.process.pid, server.headers(server.key()))


@contextlib.contextmanager
def waybill_on_postgres(agent_url):
    """The database server's own CPU time is not counted."""
    from tests.support.postgres import Cluster, find_postgres

    with (
        Cluster(find_postgres() or sys.exit("PostgreSQL is not installed."), durable=True) as cluster,
        waybill(agent_url, database=cluster.new_database()) as target,
    ):
        yield target


PEERS = {
    "relay": relay,
    "waybill": waybill,
    "waybill-postgres": waybill_on_postgres,
}
