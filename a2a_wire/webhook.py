"""What is posted to a caller's webhook (spec 4.3.3)."""

from a2a_wire import v03, v1
from a2a_wire.agent import Version
from a2a_wire.types import Event, PushConfig, Task


def notification(version: Version, event: Event, task: Task, config: PushConfig) -> tuple[dict[str, str], bytes]:
    """The headers and body. Version 1.0 posts the event, and 0.3 the `task` as it stands after it."""
    if version == "1.0":
        media_type, body = "application/a2a+json", v1.write_event(event)
    else:
        media_type, body = "application/json", v03.write_notification(task)
    headers = {"Content-Type": media_type}
    if config.token:
        headers["X-A2A-Notification-Token"] = config.token
    if config.authentication and config.authentication.credentials:
        headers["Authorization"] = f"{config.authentication.scheme} {config.authentication.credentials}"
    return headers, body
