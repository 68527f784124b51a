"""An agent's question as an elicitation, and a person's reply as a message. No I/O."""

import re
import uuid
from typing import NamedTuple

from mcp.types import ElicitRequest, ElicitRequestFormParams, ElicitRequestURLParams, ElicitResult

from a2a_wire.types import Message, Part, Role, Task, TaskState, TaskStatus
from adapters.excerpts import cut
from adapters.tools.host import HostCapabilities
from adapters.tools.resources import compact
from gateway.answer import read_status
from registry.records import AgentRecord

_ANSWER = "answer"
_ONE_ANSWER = {"type": "object", "properties": {_ANSWER: {"type": "string", "title": "Answer"}}, "required": [_ANSWER]}
_LONGEST = 8000
_URL = re.compile(r"""(?:https://|http://(?=(?:localhost|127\.0\.0\.1|\[::1\])(?::\d+)?/))[^\s<>"'`\\]{1,2000}""")


class Question(NamedTuple):
    key: str
    """Identifies this occurrence of the question, and is the same on every node."""
    params: ElicitRequestFormParams | ElicitRequestURLParams

    @property
    def request(self) -> ElicitRequest:
        return ElicitRequest(params=self.params)

    @property
    def label(self) -> str:
        """An id of the wording alone. LangGraph resumes by repeating the call, and finds its answer by this id."""
        return str(uuid.uuid5(uuid.NAMESPACE_OID, self.params.model_dump_json()))

    @property
    def opens_url(self) -> bool:
        """Whether the person is sent to a web page, so that accepting tells the agent nothing."""
        return isinstance(self.params, ElicitRequestURLParams)

    def answer(self, task: Task, reply: ElicitResult) -> Message | None:
        """A reply that is sent twice makes the same message, so the gateway delivers it once."""
        if reply.action != "accept" or isinstance(self.params, ElicitRequestURLParams):
            return None
        content = reply.content or {}
        if self.params.requested_schema != _ONE_ANSWER:
            part = Part(data=content)
        elif content.get(_ANSWER) not in (None, ""):
            part = Part(text=str(content[_ANSWER]))
        else:
            return None
        return Message(message_id=self.key, role=Role.USER, parts=[part], task_id=task.id)


def question_for(task: Task, agent: AgentRecord, capabilities: HostCapabilities) -> Question | None:
    """The elicitation for a task that waits for a person, if this host can show it."""
    status = task.status
    words = cut(read_status(status).text, _LONGEST)
    if status.state is TaskState.AUTH_REQUIRED and capabilities.urls and (url := _url_in(status)):
        message = f"The agent {agent.name} needs you to sign in or approve. {words}"
        return Question(key_of(task), ElicitRequestURLParams(message=message.strip(), url=url))
    if status.state is not TaskState.INPUT_REQUIRED or not capabilities.forms:
        return None
    schema = _ONE_ANSWER
    if agent.settings.local:  # Its connector's own form is passed on. The choice of an MCP tool is the model's to make.
        forms = [part.data for part in _parts(status) if isinstance(part.data, dict) and "requestedSchema" in part.data]
        if not forms:
            return None
        schema = forms[0]["requestedSchema"]
    elif not words:  # It is asked in data or in a file, which a form cannot show.
        return None
    message = f"The agent {agent.name} asks: {words}"
    return Question(key_of(task), ElicitRequestFormParams(message=message, requested_schema=schema))


def key_of(task: Task) -> str:
    status = task.status
    asking = [task.id, status.state, status.message and status.message.message_id, str(status.timestamp)]
    return str(uuid.uuid5(uuid.NAMESPACE_OID, compact(asking)))


def _parts(status: TaskStatus) -> list[Part]:
    return status.message.parts if status.message else []


def _url_in(status: TaskStatus) -> str | None:
    """A2A has no field for where to sign in, so this is the first address that the agent gives."""
    places = (part.url or part.text or (compact(part.data) if part.has_data else "") for part in _parts(status))
    found = _URL.search(" ".join(place[:_LONGEST] for place in places))
    return found[0].rstrip(".,;:!?)]") if found else None
