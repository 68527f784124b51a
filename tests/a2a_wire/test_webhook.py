import json

from a2a_wire.types import Authentication, PushConfig, StatusUpdate, Task, TaskState, TaskStatus
from a2a_wire.webhook import notification

STATUS = TaskStatus(state=TaskState.COMPLETED)
TASK = Task(id="t", context_id="c", status=STATUS)
EVENT = StatusUpdate(task_id="t", context_id="c", status=STATUS)


def test_1_0_posts_the_event_with_the_caller_s_credentials():
    config = PushConfig(url="u", token="k", authentication=Authentication(scheme="Bearer", credentials="s"))
    headers, body = notification("1.0", EVENT, TASK, config)
    assert headers == {
        "Content-Type": "application/a2a+json",
        "X-A2A-Notification-Token": "k",
        "Authorization": "Bearer s",
    }
    assert json.loads(body) == {"statusUpdate": EVENT.to_dict()}


def test_0_3_posts_the_task():
    headers, body = notification("0.3", EVENT, TASK, PushConfig(url="u"))
    assert headers == {"Content-Type": "application/json"}
    assert json.loads(body) == {"kind": "task", "id": "t", "contextId": "c", "status": {"state": "completed"}}
