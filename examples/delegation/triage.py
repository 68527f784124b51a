"""Triage hands each request to a specialist. When the specialist will not take one, a person does."""

import asyncio
import re

import sandbox
from agents import Job


async def triage(job: Job) -> None:
    """Passes a customer to the right desk."""
    await job.hand_off("refunds", summary="The customer wants a refund.", fallback=["human"])


async def refunds(job: Job) -> None:
    """Refunds orders of up to $100."""
    amount = re.search(r"\$(\d+)", job.text)
    if amount and int(amount[1]) <= 100:
        await job.finish(f"Refunded {amount[0]}.")
    else:
        await job.refuse("I may refund $100 at most.")


async def main() -> None:
    async with sandbox.start(triage=triage, refunds=refunds) as gateway:
        shop = await gateway.caller("shop")

        small = await shop.ask("triage", "My $30 lamp arrived broken.")
        print(small.text)
        await gateway.waybill("tasks", "tree", small.task_id)

        # The shop's one call stays open while its task passes from triage to refunds to a person.
        asking = asyncio.create_task(shop.ask("triage", "My $900 sofa arrived broken."))
        task_id = await gateway.first_in_inbox()
        await gateway.waybill("tasks", "list", "--held")
        await gateway.waybill("tasks", "finish", task_id, "Refunded $900, and the sofa will be collected.")
        print(f"\n{(await asking).text}")
        await gateway.waybill("tasks", "tree", task_id)


if __name__ == "__main__":
    asyncio.run(main())
