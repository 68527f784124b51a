"""What is compared. A peer is a context manager that starts it in front of an agent and yields a `Target`.

nginx, LiteLLM and ContextForge are looked for on the PATH. Each is kept from reaching beyond loopback.
"""

import contextlib
import json
import os
import secrets
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import httpx2

from benchmarks.targets import NotInstalled, Target, run_module, run_server
from tests.support.loopback import free_port
from tests.support.postgres import Cluster, find_postgres
from tests.support.server import Server

NO_RATE_LIMIT = "limits = { requests_per_second = 0 }"


@contextlib.contextmanager
def waybill(agent_url, *, config="", follow=None, database=None, workers=1, database_pid=None):
    """The default settings with a caller's key, and no rate limit. Its store is made first, as a restart finds it."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(folder, config=f"{config}\n{NO_RATE_LIMIT}", database=database, args=["--workers", workers]) as server,
    ):
        url, headers = server.agent_url(server.register(agent_url, follow=follow)), server.headers(server.key())
        server.stop()
        began = time.monotonic()
        server.start()
        ready_seconds, streams = time.monotonic() - began, follow is None and workers == 1
        yield Target(
            url,
            server.process.pid,
            headers,
            ready_seconds,
            streams,
            database_pid,
            workers,
            f"{server.url}/api/v1/tasks",
        )


@contextlib.contextmanager
def waybill_on_postgres(agent_url, *, workers):
    if not (programs := find_postgres()):
        raise NotInstalled
    with (
        Cluster(programs, durable=True) as cluster,
        waybill(agent_url, database=cluster.new_database(), workers=workers, database_pid=cluster.pid) as target,
    ):
        yield target


def relay(agent_url):
    return run_module("benchmarks.relay", agent_url)


@contextlib.contextmanager
def nginx(agent_url):
    program, port = _program("nginx"), free_port()
    with tempfile.TemporaryDirectory() as folder:
        paths = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        Path(folder, "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid;
            events {{ worker_connections 16384; }}
            http {{
                access_log off; keepalive_requests 1000000; {paths}
                upstream agent {{ server {httpx2.URL(agent_url).netloc.decode()}; keepalive 64; }}
                server {{
                    listen 127.0.0.1:{port} backlog=4096;
                    location / {{
                        proxy_pass http://agent; proxy_http_version 1.1; proxy_set_header Connection "";
                        proxy_buffering off; proxy_read_timeout 1h;
                    }}
                }}
            }}""")
        with run_server([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"], port) as (process, ready_seconds):
            yield Target(f"http://127.0.0.1:{port}/", process.pid, ready_seconds=ready_seconds)


@contextlib.contextmanager
def litellm(agent_url):
    """With its master key, and without its PostgreSQL features."""
    program, port, key = _program("litellm"), free_port(), f"sk-{secrets.token_hex()}"
    local = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
    env = {f"LITELLM_LOCAL_{name}": "True" for name in local} | {
        "LITELLM_MASTER_KEY": key,
        "LITELLM_MODE": "PRODUCTION",
        "LITELLM_LOG": "ERROR",
        "LITELLM_TELEMETRY_DISABLED": "true",
        "AIOHTTP_CONNECTOR_LIMIT": "99999",  # By default its 501st stream to one agent waits for another to end.
        "AIOHTTP_CONNECTOR_LIMIT_PER_HOST": "99999",
    }
    config = {
        "agents": [{"agent_name": "stub", "agent_card_params": {"name": "stub", "url": agent_url}}],
        "general_settings": {"master_key": "os.environ/LITELLM_MASTER_KEY"},
    }
    command = [program, "--config", "config.yaml", "--host", "127.0.0.1", "--port", str(port), "--num_workers", "1"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.yaml").write_text(json.dumps(config))
        with run_server(command, port, env=env, cwd=folder) as (process, ready_seconds):
            yield Target(f"http://127.0.0.1:{port}/a2a/stub", process.pid, _bearer(key), ready_seconds)


@contextlib.contextmanager
def contextforge(agent_url):
    """Tuned: it builds a TLS context for each call, so it is given a single certificate, and it keeps no metrics."""
    import trustme

    program, port, password = _program("mcpgateway"), free_port(), f"Aa1!{secrets.token_urlsafe()}"
    off = (
        "PASSWORD_CHANGE_ENFORCEMENT_ENABLED RATE_LIMITING_ENABLED RATE_LIMITING_REDIS_ENABLED "
        "MCPGATEWAY_CATALOG_ENABLED MCPGATEWAY_CATALOG_AUTO_HEALTH_CHECK TOKEN_USAGE_LOGGING_ENABLED "
        "DB_METRICS_RECORDING_ENABLED"
    )
    with tempfile.TemporaryDirectory() as folder, trustme.CA().cert_pem.tempfile() as certificate:
        env = dict.fromkeys(off.split(), "false") | {
            "JWT_SECRET_KEY": secrets.token_urlsafe(48),
            "AUTH_ENCRYPTION_SECRET": secrets.token_urlsafe(48),
            "BASIC_AUTH_PASSWORD": password,
            "DEFAULT_USER_PASSWORD": password,
            "PLATFORM_ADMIN_EMAIL": "admin@example.com",
            "PLATFORM_ADMIN_PASSWORD": password,
            "TOKEN_EXPIRY": "600",
            "SSRF_ALLOW_LOCALHOST": "true",
            "SSL_CERT_FILE": certificate,
        }
        command = [program, "--host", "127.0.0.1", "--port", str(port)]
        with (
            run_server(command, port, env=env, cwd=folder) as (process, ready_seconds),
            httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as http,
        ):
            login = http.post("/auth/login", json={"email": "admin@example.com", "password": password})
            headers = _bearer(login.raise_for_status().json()["access_token"])
            agent = {"name": "stub", "endpoint_url": agent_url, "agent_type": "jsonrpc", "protocol_version": "1.0"}
            http.post("/v1/a2a", json={"agent": agent, "visibility": "public"}, headers=headers).raise_for_status()
            yield Target(f"{http.base_url}/v1/a2a/stub/jsonrpc", process.pid, headers, ready_seconds, streams=False)


def _program(name):
    if not (program := shutil.which(name, path=os.environ["PATH"] + os.pathsep + "/usr/sbin")):
        raise NotInstalled
    return program


def _bearer(key):
    return {"Authorization": f"Bearer {key}"}


PEERS = {
    "nginx": nginx,
    "relay": relay,
    "waybill": waybill,
    "waybill-unstreamed": partial(waybill, follow="poll"),
    "waybill-postgres": partial(waybill_on_postgres, workers=1),
    "waybill-postgres-2": partial(waybill_on_postgres, workers=2),
    "waybill-postgres-4": partial(waybill_on_postgres, workers=4),
    "litellm": litellm,
    "contextforge": contextforge,
}
