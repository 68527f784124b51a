"""A supplier: an ordinary agent on the official a2a-sdk, which knows nothing of Waybill."""

import asyncio
import re

import httpx2
from a2a.helpers import get_message_text, new_data_part, new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Message, Role
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from starlette.applications import Starlette

from waybill.demo.prices import Offer, PriceList


class Supplier(AgentExecutor):
    def __init__(self, name: str, prices_url: str) -> None:
        self._name = name
        self._prices_url = prices_url

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message
        if context.current_task is None:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = _updater(context, event_queue)
        await task.start_work(_saying(task, "Looking up prices over MCP"))

        earlier = context.current_task.history if context.current_task else []
        said = [get_message_text(message) for message in earlier if message.role == Role.ROLE_USER]
        order = " ".join([*said, context.get_user_input()]).lower()
        stocked = await self._look_up_prices()
        offers = [offer for offer in stocked if offer.item.removesuffix("s") in order]
        offers = [offer for offer in offers if offer.finish in order] or offers
        quantity = re.search(r"\b[1-9][\d,]{0,10}\b", order)

        if not offers:
            items = ", ".join(sorted({offer.item for offer in stocked}))
            await task.reject(_saying(task, f"We sell only {items}."))
        elif not quantity:
            await task.requires_input(_saying(task, "How many do you need?"))
        elif len(finishes := [offer.finish for offer in offers if offer.item == offers[0].item]) > 1:
            await task.requires_input(_saying(task, f"Which finish: {' or '.join(finishes)}?"))
        else:
            await _quote(task, offers[0], int(quantity[0].replace(",", "")))

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await _updater(context, event_queue).cancel()

    async def _look_up_prices(self) -> list[Offer]:
        async with (
            httpx2.AsyncClient(trust_env=False) as http,
            Client(streamable_http_client(self._prices_url, http_client=http)) as prices,
        ):
            result = await prices.call_tool("look_up_prices", {"supplier": self._name})
        return PriceList.model_validate(result.structured_content).offers


async def _quote(task: TaskUpdater, offer: Offer, quantity: int) -> None:
    total = quantity * offer.cents / 100
    days = offer.days if quantity <= offer.stock else offer.days + 30
    lines = [
        f"{quantity:,} {offer.finish} {offer.item} at ${offer.cents / 100:.2f} each\n",
        f"Total ${total:,.2f}, delivered in {days} days\n",
    ]
    for number, line in enumerate(lines):
        await task.add_artifact([new_text_part(line)], "quote", name="quote", append=number > 0)
        await asyncio.sleep(0.25)  # Slow enough to see that it streams.
    await task.add_artifact([new_data_part({"usd": total, "days": days})], "quote", append=True, last_chunk=True)
    await task.complete()


def _updater(context: RequestContext, event_queue: EventQueue) -> TaskUpdater:
    assert context.task_id and context.context_id
    return TaskUpdater(event_queue, context.task_id, context.context_id)


def _saying(task: TaskUpdater, text: str) -> Message:
    return task.new_agent_message([new_text_part(text)])


def supplier_app(name: str, description: str, url: str, prices_url: str) -> Starlette:
    skill = AgentSkill(
        id="quote",
        name="Price quote",
        description="Quotes a price and a delivery time for an order of bolts, nuts or other fasteners.",
        tags=["quote", "fasteners"],
        examples=["Quote 500 bolts"],
    )
    card = AgentCard(
        name=name,
        description=description,
        version="1.0.0",
        supported_interfaces=[AgentInterface(url=f"{url}/", protocol_binding="JSONRPC", protocol_version="1.0")],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain", "application/json"],
        skills=[skill],
    )
    handler = DefaultRequestHandler(Supplier(name, prices_url), InMemoryTaskStore(), card)
    return Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])
