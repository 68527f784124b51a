"""The demo's steps. Each checks what came back."""

import asyncio
import contextlib
import functools
import shlex
import socket
import sysconfig
from collections.abc import AsyncIterator, Callable

import uvicorn
from starlette.types import ASGIApp

from waybill.client import GatewayClient
from waybill.demo.buyer import Enquiry, ask_over_a2a, ask_over_mcp, report
from waybill.demo.gateway import DemoGateway
from waybill.demo.prices import price_server
from waybill.demo.suppliers import supplier_app
from waybill.embedded_server import EmbeddedServer
from waybill.locations import ADMIN_KEY
from waybill.terminal import Failure, say

SUPPLIERS = {
    "acme": ("Acme Fasteners", "Zinc-plated bolts, nuts and washers, from stock."),
    "baltic": ("Baltic Steel", "Bolts and nuts in zinc or stainless steel."),
}


async def run_demo(gateway: DemoGateway, *, keep: bool) -> None:
    async with contextlib.AsyncExitStack() as stack:
        say("1. Start a gateway, two supplier agents on the official a2a-sdk, and their MCP price server", bold=True)
        prices = await stack.enter_async_context(_serve(lambda url: price_server().streamable_http_app()))
        admin = await asyncio.to_thread(gateway.admin)
        report("gateway", "ready", gateway.url)
        for name, (title, description) in SUPPLIERS.items():
            app = functools.partial(supplier_app, title, description, prices_url=f"{prices}/mcp")
            url = await stack.enter_async_context(_serve(app))
            await asyncio.to_thread(admin.post, "/api/v1/agents", {"name": name, "url": url})
            report(name, "registered", f"{url}, now at {gateway.url}/agents/{name}/")
        buyer = GatewayClient(gateway.url, admin.post("/api/v1/keys", {"caller": "buyer"})["key"])

        best = await _buy(buyer)
        if not keep:
            say(
                "\nNext: `waybill demo --keep` leaves this running for you to try, and `waybill serve` starts your own."
            )
            return
        _suggest(gateway, buyer, best)
        await asyncio.Event().wait()


async def _buy(buyer: GatewayClient) -> Enquiry:
    say('\n2. The buyer searches the registry for "price quote for bolts"', bold=True)
    found = buyer.get("/api/v1/agents", q="price quote for bolts")["agents"]
    for agent in found:
        report(agent["name"], "found", agent["card"]["description"])
    _check({agent["name"] for agent in found} == set(SUPPLIERS), "the search should find both suppliers")

    say("\n3. The buyer asks both over A2A, and the quotes stream back", bold=True)
    enquiries = [Enquiry(agent["name"]) for agent in found]
    await asyncio.gather(*(ask_over_a2a(buyer.url, buyer.headers, each, "Quote 500 bolts") for each in enquiries))
    asking = [each for each in enquiries if each.state == "input-required"]
    _check(len(asking) == 1, "one supplier should ask a question")

    say("\n4. The buyer answers the question, in the same task", bold=True)
    await ask_over_a2a(buyer.url, buyer.headers, asking[0], "Zinc")
    _check(all(each.state == "completed" and each.usd for each in enquiries), "both suppliers should quote")
    best = min(enquiries, key=lambda each: each.usd or 0)
    report("buyer", "chooses", f"{best.agent}, at ${best.usd:,.2f}")

    say("\n5. The same agent, called as an MCP tool", bold=True)
    usd = await ask_over_mcp(buyer.url, buyer.headers, best.agent, "Quote 500 zinc bolts")
    _check(usd == best.usd, "the tool should give the same quote")

    tasks = buyer.get("/api/v1/tasks")["tasks"]
    _check(len(tasks) == 3, "the gateway should hold all three tasks")
    say(f"\nDone. The gateway's journal holds all {len(tasks)} tasks, event by event.", color="green", bold=True)
    return best


def _check(holds: bool, expectation: str) -> None:
    if not holds:
        raise Failure(f"The demo went wrong: {expectation}.")


def _suggest(gateway: DemoGateway, buyer: GatewayClient, best: Enquiry) -> None:
    say("\nIt is all still running. In another terminal, try:", bold=True)
    say(f'  export PATH={shlex.quote(sysconfig.get_path("scripts"))}:"$PATH"')
    say(f"  export WAYBILL_DATA_DIR={shlex.quote(str(gateway.folder))}")
    say("  waybill agents list")
    say("  waybill send baltic 'Quote 2000 nuts'")
    say("  waybill tasks list")
    say(f"  waybill tasks show {best.task_id}")
    say(f"The console is at {gateway.url}/console. Sign in with the key in {gateway.folder / ADMIN_KEY}", bold=True)
    say(f"An MCP host connects to {gateway.url}/mcp with the header", bold=True)
    say(f"  Authorization: Bearer {buyer.key}")
    say(f"A chat client takes {gateway.url}/v1 as its base URL, and that key as its API key.", bold=True)
    say("Ctrl-C stops everything and deletes the data.")


@contextlib.asynccontextmanager
async def _serve(make_app: Callable[[str], ASGIApp]) -> AsyncIterator[str]:
    """Serves an application, which is told its URL, on a free loopback port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        config = uvicorn.Config(make_app(url), log_config=None, access_log=False, timeout_graceful_shutdown=1)
        server = EmbeddedServer(config)
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield url
        finally:
            server.should_exit = True
            await serving
