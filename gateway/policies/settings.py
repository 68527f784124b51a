"""The settings of one policy."""

from fnmatch import fnmatchcase
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from foundation.egress import url_setting

Phase: TypeAlias = Literal["send", "result"]
DetectorName: TypeAlias = Literal["secret", "email", "card_number", "iban"]


class PolicySettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    agents: Annotated[tuple[str, ...], Field(min_length=1)] = ("*",)
    on: Annotated[tuple[Phase, ...], Field(min_length=1)] = ("send",)

    detect: tuple[DetectorName, ...] = ()
    patterns: tuple[str, ...] = ()
    action: Literal["redact", "deny", "hold", "log"] = "redact"
    unreadable_files: Literal["match", "pass"] = "match"
    """Whether a file that cannot be read as text counts as a match."""

    url: str | None = None
    fail: Literal["closed", "open"] = "closed"
    timeout_seconds: Annotated[float, Field(gt=0, le=60)] = 2

    def covers(self, agent_name: str, phase: Phase) -> bool:
        return phase in self.on and any(fnmatchcase(agent_name, pattern) for pattern in self.agents)

    @field_validator("agents")
    @classmethod
    def _as_names_are_written(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(pattern.strip().lower() for pattern in patterns)

    @field_validator("patterns")
    @classmethod
    def _are_re2(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        from gateway.policies.patterns import compile_pattern  # RE2 is loaded only if a policy is set.

        for number, pattern in enumerate(patterns, 1):
            try:
                matches_nothing = compile_pattern(pattern).search(b"")
            except ValueError as error:
                raise ValueError(f"pattern {number} is not in RE2's syntax: {error}") from None
            if matches_nothing:
                raise ValueError(f"pattern {number} matches an empty text. Use + in place of *")
        return patterns

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: str) -> str:
        return url_setting(url)

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if not (self.url or self.detect or self.patterns):
            raise ValueError("a policy needs `detect`, `patterns` or `url`")
        others = {"detect", "patterns", "action", "unreadable_files"} if self.url else {"fail", "timeout_seconds"}
        if given := sorted(others & self.model_fields_set):
            raise ValueError(f"`{given[0]}` has no effect {'with' if self.url else 'without'} `url`. Leave it out")
        return self
