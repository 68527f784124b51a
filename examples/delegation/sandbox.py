"""Starts a gateway on a temporary folder, with some agents registered, and stops it all afterwards."""

import asyncio
import contextlib
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import httpx
import uvicorn
from agents import Caller, Work, mount
from starlette.applications import Starlette

WAYBILL = [sys.executable, "-m", "waybill"]


@dataclass(frozen=True)
class Sandbox:
    admin: Caller
    environment: dict[str, str]

    async def api(self, path: str, body: dict[str, Any]) -> Any:
        async with self.admin.http() as http:
            return (await http.post(f"/api/v1{path}", json=body)).raise_for_status().json()

    async def caller(self, name: str, **fields: Any) -> Caller:
        return Caller(self.admin.gateway_url, (await self.api("/keys", {"caller": name, **fields}))["key"])

    async def first_in_inbox(self) -> str:
        """Waits until a task needs a person, and gives its id."""
        async with self.admin.http() as http:
            while not (held := (await http.get("/api/v1/tasks?held=true")).json()["tasks"]):
                await asyncio.sleep(0.1)
        return held[0]["id"]

    async def waybill(self, *arguments: str) -> None:
        """Runs a command as the admin, and shows it."""
        print("\n$ waybill", *(f'"{each}"' if " " in each else each for each in arguments), flush=True)
        await asyncio.to_thread(subprocess.run, [*WAYBILL, *arguments], env=self.environment, check=True)


@contextlib.asynccontextmanager
async def start(**agents: Work) -> AsyncIterator[Sandbox]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, app = f"http://127.0.0.1:{listener.getsockname()[1]}", Starlette()
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off"))
        serving = asyncio.create_task(server.serve([listener]))
        try:
            async with _gateway() as sandbox:
                for name, work in agents.items():
                    # With such a key, an agent cannot shed its limits by dropping its task's token.
                    app.routes.append(mount(url, name, work, await sandbox.caller(name, requiresParent=True)))
                    await sandbox.api("/agents", {"name": name, "url": f"{url}/{name}"})
                yield sandbox
        finally:
            server.should_exit = True
            await serving


@contextlib.asynccontextmanager
async def _gateway() -> AsyncIterator[Sandbox]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    admin = Caller(f"http://127.0.0.1:{port}", secrets.token_urlsafe())
    plain = {name: value for name, value in os.environ.items() if not name.upper().startswith("WAYBILL_")}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        settings = {"WAYBILL_DATA_DIR": folder, "WAYBILL_ADMIN_KEY": admin.key, "WAYBILL_EGRESS__PUBLIC": "false"}
        command = [*WAYBILL, "serve", "--port", str(port)]
        process = subprocess.Popen(command, cwd=folder, env=plain | settings, stdout=log, stderr=log)
        try:
            while not await _is_ready(admin):
                if process.poll() is not None:
                    log.seek(0)
                    raise RuntimeError(f"The gateway did not start:\n{log.read()}")
                await asyncio.sleep(0.1)
            yield Sandbox(admin, plain | {"WAYBILL_URL": admin.gateway_url, "WAYBILL_KEY": admin.key})
        finally:
            process.terminate()
            await asyncio.to_thread(process.wait)


async def _is_ready(admin: Caller) -> bool:
    with contextlib.suppress(httpx.TransportError):
        async with admin.http() as http:
            return (await http.get("/readyz")).is_success
    return False
