"""OpenAI Agents SDK: Waybill's agents as MCP tools."""

import asyncio
import os
import re

from agents import Agent, Runner
from agents.mcp import MCPServerStreamableHttp
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call


def answer_question(call):
    task_id = re.search(r"task_id: (\S+)", last_result(call))[1]
    return [function_call("ask_supplier", {"message": "Zinc", "task_id": task_id}, call_id="2")]


def report(call):
    return [assistant_message(last_result(call).splitlines()[0])]


def last_result(call):
    return call.input[-1]["output"][0]["text"]


async def main():
    ask = [function_call("ask_supplier", {"message": "Quote 500 bolts"}, call_id="1")]
    model = ScriptedModel([ask, ModelStep.respond(answer_question), ModelStep.respond(report)])

    async with MCPServerStreamableHttp(
        {
            "url": f"{os.environ['WAYBILL_URL']}/mcp",
            "headers": {"Authorization": f"Bearer {os.environ['WAYBILL_KEY']}"},
        },
        client_session_timeout_seconds=60,  # The default is 5, and Waybill waits up to 45 for an agent.
    ) as waybill:
        buyer = Agent(name="Buyer", model=model, mcp_servers=[waybill])
        result = await Runner.run(buyer, "What do 500 zinc bolts cost?")
    print(result.final_output)


asyncio.run(main())
