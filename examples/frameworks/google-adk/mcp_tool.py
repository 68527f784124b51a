"""Google ADK: Waybill's agents as MCP tools."""

import asyncio
import os

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools.mcp_tool import McpToolset, StreamableHTTPConnectionParams
from google.genai.types import ModelContent, Part


class ScriptedModel(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        result = llm_request.contents[-1].parts[0].function_response
        task = result and result.response["structuredContent"]
        if not task:
            part = Part.from_function_call(name="ask_supplier", args={"message": "Quote 500 bolts"})
        elif task["state"] == "input-required":
            part = Part.from_function_call(name="ask_supplier", args={"message": "Zinc", "task_id": task["task_id"]})
        else:
            part = Part(text=task["text"])
        yield LlmResponse(content=ModelContent(part))


async def main():
    waybill = StreamableHTTPConnectionParams(
        url=f"{os.environ['WAYBILL_URL']}/mcp",
        headers={"Authorization": f"Bearer {os.environ['WAYBILL_KEY']}"},
        timeout=60,  # The default is 5, and Waybill waits up to 45 for an agent.
    )
    buyer = LlmAgent(name="buyer", model=ScriptedModel(model="scripted"), tools=[McpToolset(connection_params=waybill)])
    async with InMemoryRunner(buyer) as runner:
        events = await runner.run_debug("What do 500 zinc bolts cost?", quiet=True)
    print(events[-1].content.parts[0].text)


asyncio.run(main())
