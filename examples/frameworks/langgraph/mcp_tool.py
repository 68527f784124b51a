"""LangGraph: Waybill's agents as MCP tools. The supplier's question goes to the user."""

import asyncio
import os

from fastmcp import Client
from langchain.agents import create_agent
from langchain.mcp import MCPAdapter
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult


class ScriptedModel(BaseChatModel):
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **options):
        if isinstance(messages[-1], ToolMessage):
            reply = AIMessage(messages[-1].text.splitlines()[0])
        else:
            call = {"id": "1", "name": "ask_supplier", "args": {"message": "Quote 500 bolts"}}
            reply = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])


async def ask_user(question, *details):
    print(question)
    return {"answer": "Zinc"}


async def main():
    # With no handler, a question interrupts the graph, and resuming makes the whole call again: a second task.
    client = Client(f"{os.environ['WAYBILL_URL']}/mcp", auth=os.environ["WAYBILL_KEY"], elicitation_handler=ask_user)
    async with MCPAdapter(client) as waybill:
        buyer = create_agent(ScriptedModel(), await waybill.list_tools())
        result = await buyer.ainvoke({"messages": "What do 500 bolts cost?"})
    print(result["messages"][-1].text)


asyncio.run(main())
