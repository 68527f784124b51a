"""CrewAI: Waybill's agents as MCP tools, through `waybill mcp`."""

import json
import os
import re

from crewai import Agent, BaseLLM, Crew, Task
from crewai.mcp import MCPServerStdio


class ScriptedModel(BaseLLM):
    def call(self, messages, *args, **options):
        tool = re.search(r"\w*ask_supplier", messages[0]["content"])[0]  # CrewAI puts the server's name in front.
        results = [each["content"].partition("Observation: ")[2] for each in messages if each["role"] == "assistant"]
        if not results:
            return f"Action: {tool}\nAction Input: {json.dumps({'message': 'Quote 500 bolts'})}"
        if "state: input-required" in results[-1]:
            task_id = re.search(r"task_id: (\S+)", results[-1])[1]
            return f"Action: {tool}\nAction Input: {json.dumps({'message': 'Zinc', 'task_id': task_id})}"
        return f"Final Answer: {results[-1].splitlines()[0]}"


# On Python 3.11, `MCPServerHTTP` fails while it hangs up after each call, whatever the server.
gateway = {name: os.environ[name] for name in ("WAYBILL_URL", "WAYBILL_KEY")}
waybill = MCPServerStdio(command="waybill", args=["mcp"], env=gateway)
buyer = Agent(role="Buyer", goal="Get quotes", backstory="", llm=ScriptedModel(model="scripted"), mcps=[waybill])
task = Task(description="What do 500 zinc bolts cost?", expected_output="A quote", agent=buyer)
print(Crew(agents=[buyer], tasks=[task]).kickoff().raw)
