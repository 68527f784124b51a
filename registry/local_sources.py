"""The settings of the sources that do not speak A2A, for which the gateway runs the agent itself."""

from typing import Annotated, Any, ClassVar, Self, TypeAlias

from pydantic import BeforeValidator, Field, SecretStr, StringConstraints, model_validator

from foundation.api import Line
from foundation.credentials import Secret
from registry.fields import FrozenModel, Url


def _not_one_string(given: Any) -> Any:
    if isinstance(given, str):
        raise ValueError('must be a list, such as ["python3", "report.py"]: no shell is there to split it')
    return given


CommandLine: TypeAlias = Annotated[list[str], Field(min_length=1), BeforeValidator(_not_one_string)]
VariableName: TypeAlias = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class LocalSource(FrozenModel):
    what: ClassVar[str]
    """In a sentence: "Cannot use {what}"."""
    shares_connection: ClassVar[bool] = True
    """All callers share one connection, so no header can tell of a caller or a conversation."""

    @property
    def address(self) -> str | None:
        """The URL that it is called at, if any."""
        return None

    @property
    def program(self) -> list[str] | None:
        """The program that it starts, if any, with its arguments. Accepted from the config file only."""
        return None

    @property
    def variables(self) -> list[SecretStr]:
        """The values in that program's `env`."""
        return []


class McpSource(LocalSource):
    """An MCP server to be offered as an agent."""

    what = "the MCP server"

    command: Annotated[list[str], Field(min_length=1)] | None = None
    """Accepted from the config file only."""
    url: Url | None = None
    env: dict[str, Secret] = Field(default_factory=dict)
    cwd: str | None = None
    tools: list[Line] | None = None
    """The tools to offer. `None` is all of them."""
    default_tool: Line | None = None

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either `command` or `url`")
        if self.url and (self.env or self.cwd):
            raise ValueError("`env` and `cwd` go with `command`, not with `url`")
        return self

    @property
    def address(self) -> str | None:
        return self.url

    @property
    def program(self) -> list[str] | None:
        return self.command

    @property
    def variables(self) -> list[SecretStr]:
        return list(self.env.values())


class ChatSource(LocalSource):
    """An OpenAI-compatible chat endpoint to be offered as an agent."""

    what = "the chat endpoint"
    shares_connection = False

    url: Url
    """The API's base URL, such as `https://llm.example/v1`."""
    model: Annotated[Line, Field(min_length=1)]
    system: Annotated[str, Field(max_length=100_000)] | None = None
    description: Line | None = None
    turns: Annotated[int, Field(ge=0, le=1000)] = 50
    """How many of a conversation's earlier tasks are sent with a message."""

    @property
    def address(self) -> str | None:
        return self.url


class ProgramSource(LocalSource):
    env: dict[VariableName, Secret] = Field(default_factory=dict)
    description: Annotated[str, StringConstraints(max_length=2000)] | None = None
    """What its card says that it does."""

    @property
    def variables(self) -> list[SecretStr]:
        return list(self.env.values())


class AcpSource(ProgramSource):
    """A program that speaks the Agent Client Protocol on its standard input and output."""

    what = "the ACP agent"

    command: CommandLine
    cwd: str
    """The folder that every session works in."""
    sessions: Annotated[int, Field(ge=1, le=10_000)] = 16
    """Open at once, in each of the gateway's processes."""
    idle_seconds: Annotated[float, Field(gt=0, le=30 * 86400)] = 900

    @property
    def program(self) -> list[str]:
        return self.command


class CommandSource(ProgramSource):
    """A program that is run once for each task."""

    what = "the command"

    run: CommandLine
    cwd: str | None = None
    seconds: Annotated[float, Field(gt=0, le=30 * 86400)] = 600
    output_bytes: Annotated[int, Field(ge=1)] = 8 * 1024 * 1024
    """Its standard output, standard error and files together."""
    processes: Annotated[int, Field(ge=1, le=10_000)] = 4
    """Running at once, in each of the gateway's processes."""

    @model_validator(mode="before")
    @classmethod
    def _from_list(cls, given: Any) -> Any:
        return {"run": given} if isinstance(given, list | str) else given

    @property
    def program(self) -> list[str]:
        return self.run
