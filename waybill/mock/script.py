"""A mock's script, and its TOML file."""

import base64
import json
import re
import tomllib
import unicodedata
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Final, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from a2a_wire.lifecycle import TERMINAL
from a2a_wire.media_types import type_of_file
from a2a_wire.types import Metadata, Part, TaskState
from waybill.terminal import Failure

STATES: Final = {
    "working": TaskState.WORKING,
    "ask": TaskState.INPUT_REQUIRED,
    "auth": TaskState.AUTH_REQUIRED,
    "complete": TaskState.COMPLETED,
    "fail": TaskState.FAILED,
    "reject": TaskState.REJECTED,
    "cancel": TaskState.CANCELED,
}
"""The keys of a step that set the task's state. Each holds the status message, which may be empty."""

_ACTIONS: Final = (*STATES, "text", "message", "error", "cut")


def _from_json(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except json.JSONDecodeError as error:
        raise ValueError(f"is not valid JSON: {error}") from None


_OR_JSON: Final = BeforeValidator(_from_json)
"""TOML has no null, so a value that may hold one can also be given as a string of JSON."""


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Step(_Table):
    """Waits, and then does one thing. With no key of `STATES`, its content is a chunk of an artifact."""

    wait: Annotated[float, Field(ge=0)] = 0
    working: str | None = None
    ask: str | None = None
    auth: str | None = None
    complete: str | None = None
    fail: str | None = None
    reject: str | None = None
    cancel: str | None = None
    message: str | None = None
    """Answers with a message, and no task."""
    error: str | None = None
    """Answers with a protocol error, and no task."""
    cut: bool = False
    """Drops the task's open streams. The task goes on."""
    text: str | None = None
    data: JsonValue = None
    file: Part | None = None
    parts: Annotated[list[Part], _OR_JSON] = []
    artifact: Annotated[str, Field(min_length=1)] = "answer"
    """The id of the artifact. A further step with the same id appends to it."""
    name: str | None = None
    """The artifact's name, where that is not its id."""
    replace: bool = False
    metadata: Annotated[Metadata | None, _OR_JSON] = None

    @field_validator("file", mode="before")
    @classmethod
    def _read_file(cls, name: Any, info: ValidationInfo) -> Part:
        if not isinstance(name, str):
            raise ValueError("should be a file's path, in quotes")
        path = Path(info.context or ".") / name
        try:
            raw = base64.b64encode(path.read_bytes()).decode()
        except OSError as error:
            raise ValueError(f"names {path}, which cannot be read: {error.strerror}") from None
        return Part(raw=raw, filename=path.name, media_type=type_of_file(path))

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if len(actions := self._actions()) > 1:
            raise ValueError(f"has both `{actions[0]}` and `{actions[1]}`. Give each its own entry in `steps`")
        if self.action in ("error", "cut") and self.content():
            raise ValueError(f"has `{self.action}`, which takes no content. Give that its own entry in `steps`")
        if self.action == "message" and not self.content():
            raise ValueError("has a `message` that says nothing")
        return self

    @property
    def action(self) -> str:
        """One of its keys. `text` stands for any content of an artifact, and nothing for a step that only waits."""
        return next(iter(self._actions()), "text" if self.data is not None or self.file or self.parts else "")

    @property
    def ends_task(self) -> bool:
        return STATES.get(self.action) in TERMINAL or self.action in ("message", "error")

    def content(self) -> list[Part]:
        said = getattr(self, self.action) if self.action in (*STATES, "message") else None
        text = self.text if self.text is not None else said or None
        return [
            *([] if text is None else [Part(text=text)]),
            *([] if self.data is None else [Part(data=self.data)]),
            *([self.file] if self.file else []),
            *self.parts,
        ]

    def _actions(self) -> list[str]:
        return [key for key in _ACTIONS if getattr(self, key) not in (None, False)]


class ScriptedReply(Step):
    """What to do about a message. A reply of one step has that step's keys itself."""

    when: str = ""
    """Words that the message contains, in any letter case."""
    pattern: re.Pattern[str] | None = None
    steps: list[Step] = []

    @field_validator("pattern", mode="before")
    @classmethod
    def _compile(cls, pattern: Any) -> Any:
        try:
            return re.compile(pattern, re.IGNORECASE) if isinstance(pattern, str) else pattern
        except (re.error, OverflowError) as error:
            raise ValueError(f"is not a regular expression: {error}. For plain words, use `when`") from None

    @model_validator(mode="after")
    def _can_be_played(self) -> Self:
        if self.steps and (own := sorted(self.model_fields_set & Step.model_fields.keys())):
            raise ValueError(f"has `{own[0]}` beside `steps`. Move it into them")
        if not self.steps and not self.action:
            raise ValueError('does nothing. Give it `text = "…"`, or `steps`')
        for number, step in enumerate(self.steps, 1):
            if step.action in ("message", "error") and len(self.steps) > 1:
                raise ValueError(f"has `{step.action}`, which starts no task, among other steps. Give it alone")
            if step.ends_task and number < len(self.steps):
                raise ValueError(f"ends the task in step {number}, so the steps after that would never be played")
        return self

    @property
    def all_steps(self) -> list[Step]:
        return self.steps or [self]

    def matches(self, text: str) -> bool:
        return _plain(self.when) in _plain(text) and (self.pattern is None or self.pattern.search(text) is not None)


class Skill(_Table):
    id: Annotated[str, Field(min_length=1)]
    name: str = ""
    description: str = ""
    tags: list[str] = []
    examples: list[str] = []


class Script(_Table):
    name: Annotated[str, Field(min_length=1)] = "Mock"
    description: str = "Plays a script."
    skill: list[Skill] = []
    reply: Annotated[list[ScriptedReply], Field(min_length=1)]

    @model_validator(mode="after")
    def _reaches_every_reply(self) -> Self:
        for number, reply in enumerate(self.reply[:-1], 1):
            if not (_plain(reply.when) or reply.pattern):
                raise ValueError(
                    f"has no `when` or `pattern` in reply {number}, so no later one is reached. Put it last"
                )
        return self

    def reply_to(self, text: str) -> ScriptedReply | None:
        return next((reply for reply in self.reply if reply.matches(text)), None)


_TABLES: Final[dict[str | int, type[_Table]]] = {"": Script, "skill": Skill, "reply": ScriptedReply, "steps": Step}
"""By the key that each is listed under."""


def read_script(path: Path) -> Script:
    """Raises `Failure`."""
    try:
        return Script.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")), context=path.parent)
    except OSError as error:
        raise Failure(f"Cannot read the script {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise Failure(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise Failure(f"{path} is not valid TOML: {error}.") from None
    except ValidationError as error:
        raise Failure("\n".join(f"{path}: {_explain(found)}." for found in error.errors()[:10])) from None


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _explain(found: ErrorDetails) -> str:
    places: list[str] = []
    for key in found["loc"]:
        if places[-1:] == ["`data`"]:  # What follows are the names of pydantic's alternatives for JSON.
            return f"{', '.join(places)} holds a value that is not JSON, such as a date or nan. Put it in quotes"
        places.append(f"{places.pop().strip('`').removesuffix('s')} {key + 1}" if isinstance(key, int) else f"`{key}`")
    where = ", ".join(places) or "the script"
    if found["loc"] == ("reply",):
        return "a script needs one or more tables that begin with [[reply]], in double brackets"
    if found["type"] == "extra_forbidden":
        *outer, key = found["loc"]
        known = _TABLES[outer[-2] if outer else ""]
        if known is Step and key in ScriptedReply.model_fields:
            return f"{where} belongs to a reply, not to a step. Move it up, under [[reply]]"
        close = get_close_matches(str(key).lower(), known.model_fields, n=1)
        advice = f"The nearest is `{close[0]}`" if close else f"The keys are {', '.join(known.model_fields)}"
        return f"{where} is not a key here. {advice}"
    if found["type"] == "missing":
        return f"{where} is required"
    if found["type"] == "model_type":
        return f'{where} should be a table, as in {{ text = "…" }}'
    return f"{where} {found['msg'].removeprefix('Value error, ').removeprefix('Input ')}"
