"""CrewAI: delegation to an agent behind Waybill, over A2A 0.3."""

import json
import os

from crewai import Agent, BaseLLM, Crew, Task
from crewai.a2a import A2AClientConfig
from crewai.a2a.auth import BearerTokenAuth

CARD = f"{os.environ['WAYBILL_URL']}/agents/supplier/.well-known/agent-card.json"


class ScriptedModel(BaseLLM):
    def call(self, messages, *args, **options):
        asked = "Which finish" in str(messages)
        return json.dumps({"is_a2a": True, "a2a_ids": [CARD], "message": "Zinc" if asked else "Quote 500 bolts"})


supplier = A2AClientConfig(
    endpoint=CARD, auth=BearerTokenAuth(token=os.environ["WAYBILL_KEY"]), trust_remote_completion_status=True
)
buyer = Agent(role="Buyer", goal="Get quotes", backstory="", llm=ScriptedModel(model="scripted"), a2a=supplier)
task = Task(description="What do 500 zinc bolts cost?", expected_output="A quote", agent=buyer)
print(Crew(agents=[buyer], tasks=[task]).kickoff().raw)
