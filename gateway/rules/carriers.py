"""The messages and artifacts that carry an event's parts."""

from a2a_wire.types import Artifact, ArtifactUpdate, Event, Message, Role, StatusUpdate, Task


def carriers_of(event: Event) -> list[Message | Artifact]:
    """The agent's messages and artifacts in an event."""
    if isinstance(event, Message):
        return [event]
    if isinstance(event, ArtifactUpdate):
        return [event.artifact]
    closing = [event.status.message] if event.status.message else []
    if isinstance(event, StatusUpdate):
        return [*closing]
    return [*(message for message in event.history if message.role is Role.AGENT), *closing, *(event.artifacts or ())]


def with_carriers(event: Event, carriers: list[Message | Artifact]) -> Event:
    """The event with these in place of its `carriers_of`."""
    given = iter(carriers)
    if isinstance(event, Message):
        return event.replace(**vars(next(given)))
    if isinstance(event, ArtifactUpdate):
        return event.replace(artifact=next(given))
    if isinstance(event, Task):
        event = event.replace(history=[next(given) if each.role is Role.AGENT else each for each in event.history])
    if event.status.message:
        event = event.replace(status=event.status.replace(message=next(given)))
    return event.replace(artifacts=list(given)) if isinstance(event, Task) and event.artifacts else event
