"""Google ADK: a transfer to an agent behind Waybill, over A2A. Its question goes to the user."""

import asyncio
import os

import httpx
from a2a.client import ClientConfig, ClientFactory
from google.adk.agents import LlmAgent
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai.types import ModelContent, Part, UserContent


class ScriptedModel(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        transfer = Part.from_function_call(name="transfer_to_agent", args={"agent_name": "supplier"})
        yield LlmResponse(content=ModelContent(transfer))


async def main():
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {os.environ['WAYBILL_KEY']}"}, timeout=60) as http:
        supplier = RemoteA2aAgent(
            "supplier",
            f"{os.environ['WAYBILL_URL']}/agents/supplier/.well-known/agent-card.json",
            a2a_client_factory=ClientFactory(ClientConfig(httpx_client=http)),
        )
        runner = InMemoryRunner(LlmAgent(name="buyer", model=ScriptedModel(model="scripted"), sub_agents=[supplier]))
        session = await runner.session_service.create_session(app_name=runner.app_name, user_id="user")

        async def say(text):
            turn = runner.run_async(user_id="user", session_id=session.id, new_message=UserContent(text))
            return [event async for event in turn if event.content][-1]

        # ADK shows a remote agent's question as a function call. The user's next message answers it.
        [question] = (await say("Quote 500 bolts")).get_function_calls()
        print(question.args["input_required"])
        print((await say("Zinc")).content.parts[0].text)


asyncio.run(main())
