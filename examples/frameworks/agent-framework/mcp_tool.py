"""Microsoft Agent Framework: Waybill's agents as MCP tools."""

import asyncio
import json
import os

from agent_framework import (
    Agent,
    BaseChatClient,
    ChatResponse,
    Content,
    FunctionInvocationLayer,
    MCPStreamableHTTPTool,
    Message,
)


class ScriptedModel(FunctionInvocationLayer, BaseChatClient):
    async def _inner_get_response(self, *, messages, **options):
        last = messages[-1].contents[0]
        task = json.loads(last.result) if last.type == "function_result" else None
        if not task:
            reply = Content.from_function_call("1", "ask_supplier", arguments={"message": "Quote 500 bolts"})
        elif task["state"] == "input-required":
            answer = {"message": "Zinc", "task_id": task["task_id"]}
            reply = Content.from_function_call("2", "ask_supplier", arguments=answer)
        else:
            reply = task["text"]
        return ChatResponse(messages=[Message("assistant", [reply])])


async def main():
    async with MCPStreamableHTTPTool(
        "waybill",
        f"{os.environ['WAYBILL_URL']}/mcp",
        static_headers={"Authorization": f"Bearer {os.environ['WAYBILL_KEY']}"},
    ) as waybill:
        buyer = Agent(client=ScriptedModel(), name="buyer", tools=waybill)
        print((await buyer.run("What do 500 zinc bolts cost?")).text)


asyncio.run(main())
