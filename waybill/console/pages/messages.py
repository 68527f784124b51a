"""The Try it page: sends a message to an agent as the signed-in caller, by the same path as an A2A request."""

import base64

from starlette.datastructures import UploadFile
from starlette.responses import Response

from a2a_wire.agent import Call
from a2a_wire.types import Message, Part, Role, SendConfiguration, SendRequest, Task
from agent_cards.model import AgentCard
from foundation.api import Problem
from gateway.api.deciders import telling_who_decided
from gateway.api.problems import as_problems
from gateway.delegation.extension import KEY
from gateway.store.rows import new_id
from registry.views import AgentView
from waybill.console.forms import whole_number
from waybill.console.visit import Visit


async def form(visit: Visit) -> Response:
    agent: AgentView = await visit.call("GET /agents/{name}")
    card = AgentCard.model_validate(agent.card)
    examples = [example for skill in card.skills for example in skill.examples][:6]
    return visit.show("try.html", agent=agent, card=card, examples=examples)


async def start(visit: Visit) -> Response:
    task_id = await send(visit, visit.request.path_params["name"], context_id=visit.typed("context"))
    return visit.go(f"/tasks/{task_id}")


@as_problems
async def send(visit: Visit, agent_name: str, *, task_id: str = "", context_id: str = "") -> str:
    """Sends the form's text and files, and gives the task's id."""
    record = visit.site.registry.find(agent_name, visit.caller, needs_card=False)
    agent = visit.site.gateway.agent(record, visit.caller, always_task=True)
    parts = [Part(text=text)] if (text := visit.typed("text")) else []
    parts += [await _file(each) for each in visit.attached()]
    if not parts:
        raise Problem(400, "Write a message or attach a file.")
    message = Message(message_id=new_id(), role=Role.USER, parts=parts, task_id=task_id, context_id=context_id)
    seq = whole_number(visit.typed("if_seq"))  # The task's last event when the form was shown.
    if task_id and seq is not None:
        message = message.replace(metadata={KEY: {"ifSeq": seq}})
    request = SendRequest(message=message, configuration=SendConfiguration(return_immediately=True))
    async with telling_who_decided(visit.site.gateway.tasks, visit.caller, task_id, seq, None):
        reply = await agent.send(request, Call())
    return reply.id if isinstance(reply, Task) else task_id or reply.task_id


async def _file(upload: UploadFile) -> Part:
    raw = base64.b64encode(await upload.read()).decode()
    return Part(raw=raw, filename=upload.filename or "", media_type=upload.content_type or "application/octet-stream")
