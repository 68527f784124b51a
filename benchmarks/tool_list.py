"""How long MCP's `tools/list` takes in a large registry: `python -m benchmarks.tool_list`.

The request goes through the whole application in this process, so the time leaves out only the network.
"""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import httpx2

from agent_cards.model import AgentCapabilities, AgentCard, AgentSkill
from registry.records import AgentRecord
from registry.settings import AgentSettings
from waybill.assembly import assemble
from waybill.server.application import build_application
from waybill.settings import Settings

AGENTS, PINNED, ROUNDS = 10_000, 30, 200
VERSION = "2026-07-28"
HEADERS = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": VERSION, "Mcp-Method": "tools/list"}
META = {"io.modelcontextprotocol/protocolVersion": VERSION, "io.modelcontextprotocol/clientCapabilities": {}}


def agent(number: int) -> AgentRecord:
    words = f"Quotes prices and delivery dates for the parts in catalogue {number}. " * 3
    card = AgentCard(
        name=f"Supplier {number}",
        description=words,
        version="1",
        supported_interfaces=[],
        capabilities=AgentCapabilities(),
        default_input_modes=[],
        default_output_modes=[],
        skills=[AgentSkill(id=str(skill), name="Quote", description=words, tags=[]) for skill in range(5)],
    )
    settings = AgentSettings(card=card.to_dict(), pinned=number < PINNED)
    return AgentRecord(id=str(number), name=f"supplier-{number * 7919 % AGENTS}", card=card, settings=settings)


async def main(folder: Path) -> None:
    quiet = {"registry": {"probe_seconds": 0, "refresh_seconds": 0}, "limits": {"requests_per_second": 0}}
    settings = Settings.model_validate({"data_dir": folder, "no_auth": True, "egress": {"public": False}, **quiet})
    async with assemble(settings) as parts:
        await asyncio.gather(*(parts.registry.registry.add(agent(number)) for number in range(AGENTS)))
        transport = httpx2.ASGITransport(build_application(parts))
        async with httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1", headers=HEADERS) as http:
            (await http.get("/api/v1/agents?q=prices")).raise_for_status()  # The search index has caught up.
            elapsed, cpu = [], []
            for _ in range(ROUNDS):
                started, used = time.perf_counter(), time.thread_time()
                request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": META}}
                response = await http.post("/mcp", json=request)
                elapsed.append((time.perf_counter() - started) * 1000)
                cpu.append((time.thread_time() - used) * 1000)
    print(f"{AGENTS:,} agents, {len(response.json()['result']['tools'])} tools, {len(response.content):,} bytes")
    for name, times in (("elapsed", elapsed), ("CPU", cpu)):
        print(f"{name}: median {statistics.median(times):.1f} ms, p95 {statistics.quantiles(times, n=20)[-1]:.1f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
