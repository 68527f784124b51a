"""The settings of one receiver of alerts."""

import base64
import contextlib
from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator, model_validator

from foundation.egress import url_setting

_SHORTEST_KEY = 16


class AlertType(StrEnum):
    TASK_HELD = "task.held"
    AGENT_DOWN = "agent.down"
    AGENT_UP = "agent.up"
    CARD_HELD = "card.held"
    BUDGET_WARNING = "budget.warning"


class AlertSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    url: SecretStr
    """A secret, since whoever has a Slack webhook's URL can post to it."""
    format: Literal["json", "slack"] = "json"
    secret: SecretStr | None = None
    events: Annotated[list[AlertType], Field(min_length=1)] = list(AlertType)

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: SecretStr) -> SecretStr:
        return SecretStr(url_setting(url.get_secret_value()))

    @field_validator("secret")
    @classmethod
    def _is_key(cls, secret: SecretStr | None) -> SecretStr | None:
        with contextlib.suppress(ValueError):
            if secret is None or len(signing_key(secret)) >= _SHORTEST_KEY:
                return secret
        raise ValueError("must be `whsec_` and then random bytes in base64, as from `openssl rand -base64 32`")

    @model_validator(mode="after")
    def _only_json_is_signed(self) -> Self:
        if self.secret and self.format != "json":
            raise ValueError('only format = "json" is signed. Leave `secret` out')
        return self


def signing_key(secret: SecretStr) -> bytes:
    """As Standard Webhooks reads a secret. Raises `ValueError` if it is not base64."""
    text = secret.get_secret_value().strip().removeprefix("whsec_")
    return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
