"""The protocol's objects (spec 4). Their JSON form is A2A 1.0's ProtoJSON, which is also what the journal stores."""

from datetime import UTC, datetime
from enum import Enum, StrEnum
from functools import cached_property
from typing import Annotated, Any, Final, NamedTuple, Self, TypeAlias

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    model_validator,
)
from pydantic.alias_generators import to_camel


def _not_a_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a whole number")
    return value


def _not_a_number(value: Any) -> Any:
    if isinstance(value, int | float):
        raise ValueError("should be a time such as 2026-01-31T12:00:00Z")
    return value


def _in_utc(moment: datetime) -> datetime:
    try:
        return moment.astimezone(UTC)
    except OverflowError:
        raise ValueError("is out of range") from None


Metadata: TypeAlias = dict[str, Any]
Required: TypeAlias = Annotated[str, Field(min_length=1)]
# Lists stop at their first bad item, so that a million bad items do not cost a million errors.
Strings: TypeAlias = Annotated[tuple[str, ...], Field(fail_fast=True)]
Count: TypeAlias = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(_not_a_boolean)]
Timestamp: TypeAlias = Annotated[AwareDatetime, BeforeValidator(_not_a_number), AfterValidator(_in_utc)]
Base64: TypeAlias = Annotated[str, Field(pattern=r"^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$")]

_set_fields, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)


class Model(BaseModel):
    """Reads camelCase or snake_case, ignores unknown fields, and writes camelCase without defaults, as ProtoJSON does.

    Objects are shared between readers, so treat them as values: `replace` gives a changed copy.
    """

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True)

    def to_json(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self, exclude_defaults=True)

    def to_dict(self) -> dict[str, Any]:
        document: dict[str, Any] = self.__pydantic_serializer__.to_python(self, mode="json", exclude_defaults=True)
        return document

    def replace(self, **changes: Any) -> Self:
        # What `model_copy` does, at a quarter of the cost: this is called a dozen times for each task.
        copy = object.__new__(type(self))
        _set_fields(copy, self.__dict__ | changes)
        _set_given(copy, self.__pydantic_fields_set__)  # Nothing here reads it.
        _set_extra(copy, None)
        _set_private(copy, None)
        return copy

    def __eq__(self, other: object) -> bool:
        """Writing a model compares each field with its default, and pydantic's own comparison costs more than that."""
        if type(other) is not type(self):
            return NotImplemented
        return self.__dict__ == other.__dict__


class TaskState(StrEnum):
    SUBMITTED = "TASK_STATE_SUBMITTED"
    WORKING = "TASK_STATE_WORKING"
    INPUT_REQUIRED = "TASK_STATE_INPUT_REQUIRED"
    AUTH_REQUIRED = "TASK_STATE_AUTH_REQUIRED"
    COMPLETED = "TASK_STATE_COMPLETED"
    FAILED = "TASK_STATE_FAILED"
    CANCELED = "TASK_STATE_CANCELED"
    REJECTED = "TASK_STATE_REJECTED"

    @cached_property
    def word(self) -> str:
        """The state as people write it: `input-required`."""
        return self.name.lower().replace("_", "-")

    @classmethod
    def from_word(cls, word: str) -> Self:
        return cls("TASK_STATE_" + word.upper().replace("-", "_"))


class Role(StrEnum):
    USER = "ROLE_USER"
    AGENT = "ROLE_AGENT"


# ProtoJSON may give an enum by its number in the proto.
ROLE_NUMBERS: Final = {1: Role.USER, 2: Role.AGENT}
STATE_NUMBERS: Final = {
    1: TaskState.SUBMITTED,
    2: TaskState.WORKING,
    3: TaskState.COMPLETED,
    4: TaskState.FAILED,
    5: TaskState.CANCELED,
    6: TaskState.INPUT_REQUIRED,
    7: TaskState.REJECTED,
    8: TaskState.AUTH_REQUIRED,
}


class _Absent(Enum):
    NO_DATA = "no data"


NO_DATA: Final = _Absent.NO_DATA
"""Marks a part that holds no data. `None` cannot: JSON null is data."""


class Part(Model):
    text: str | None = None
    raw: Base64 | None = None
    """A file's bytes. They stay in base64, since they are nearly always passed on and rarely looked at."""
    url: str | None = None
    data: Any = NO_DATA
    metadata: Metadata | None = None
    filename: str = ""
    media_type: str = ""

    @property
    def has_data(self) -> bool:
        return self.data is not NO_DATA

    @model_validator(mode="after")
    def _holds_one_thing(self) -> Self:
        if (self.text is not None) + (self.raw is not None) + (self.url is not None) + (self.data is not NO_DATA) != 1:
            raise ValueError("a part holds exactly one of text, raw, url and data")
        return self


class Message(Model):
    message_id: Required
    role: Role
    parts: Annotated[list[Part], Field(fail_fast=True)]
    context_id: str = ""
    task_id: str = ""
    metadata: Metadata | None = None
    extensions: Strings = ()
    reference_task_ids: Strings = ()


class Artifact(Model):
    artifact_id: Required
    parts: Annotated[list[Part], Field(fail_fast=True)]
    name: str = ""
    description: str = ""
    metadata: Metadata | None = None
    extensions: Strings = ()


class TaskStatus(Model):
    state: TaskState
    message: Message | None = None
    timestamp: Timestamp | None = None
    """In UTC."""


class Task(Model):
    id: str
    status: TaskStatus
    context_id: str = ""
    artifacts: Annotated[list[Artifact], Field(fail_fast=True)] | None = None
    """`None` leaves the field out, which a listing must tell from an empty list (spec 3.1.4)."""
    history: Annotated[list[Message], Field(fail_fast=True)] = Field(default_factory=list)
    metadata: Metadata | None = None


class StatusUpdate(Model):
    task_id: str
    context_id: str
    status: TaskStatus
    metadata: Metadata | None = None


class ArtifactUpdate(Model):
    task_id: str
    context_id: str
    artifact: Artifact
    append: StrictBool = False
    last_chunk: StrictBool = False
    metadata: Metadata | None = None


Event: TypeAlias = Task | Message | StatusUpdate | ArtifactUpdate


class Streamed(NamedTuple):
    """An event as it travels in a stream."""

    event: Event
    seq: int | None = None
    """The event's place in its task's journal, sent as the SSE `id`."""
    final: bool = False
    """The task has ended or waits for its caller after this event. Version 0.3 closes the stream there."""
    written: bytes = b""
    """The event already serialized as a 1.0 StreamResponse, if available."""
    has_next: bool = False
    """The next event is ready, so the two may leave in one write."""


class Authentication(Model):
    scheme: Required
    credentials: str = Field(default="", repr=False)


class PushConfig(Model):
    url: Required
    id: str = ""
    task_id: str = ""
    token: str = Field(default="", repr=False)
    authentication: Authentication | None = None


class SendConfiguration(Model):
    accepted_output_modes: Strings = ()
    task_push_notification_config: PushConfig | None = None
    history_length: Count | None = None
    return_immediately: StrictBool = False


_NO_CONFIGURATION = SendConfiguration()


class SendRequest(Model):
    message: Message
    configuration: SendConfiguration = Field(default_factory=lambda: _NO_CONFIGURATION)
    metadata: Metadata | None = None


class GetTaskRequest(Model):
    id: Required
    history_length: Count | None = None


class CancelRequest(Model):
    id: Required
    metadata: Metadata | None = None


class SubscribeRequest(Model):
    id: Required


class ListTasksRequest(Model):
    context_id: str = ""
    status: TaskState | None = None
    page_size: Annotated[int, Field(ge=1, le=100), BeforeValidator(_not_a_boolean)] | None = None
    page_token: str = ""
    history_length: Count | None = None
    status_timestamp_after: Timestamp | None = None
    include_artifacts: StrictBool = False


class TaskPage(Model):
    tasks: Annotated[list[Task], Field(fail_fast=True)]
    next_page_token: str
    page_size: int
    total_size: int


class PushConfigRequest(Model):
    """Names one push config, to get or delete."""

    task_id: Required
    id: Required


class ListPushConfigsRequest(Model):
    task_id: Required
    page_size: Count = 0
    page_token: str = ""


class PushConfigPage(Model):
    configs: Annotated[list[PushConfig], Field(fail_fast=True)]
    next_page_token: str = ""
