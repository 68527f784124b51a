"""The `[mcp]` table of the settings."""

from typing import Final

from pydantic import BaseModel, ConfigDict, Field

LONGEST_WAIT: Final = 3600


class McpSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    wait_seconds: float = Field(
        45, ge=0, le=LONGEST_WAIT, description="How long a tool call waits before it returns a handle."
    )
    listed_agents: int = Field(
        30, ge=0, le=1000, description="A caller who may use more agents than this gets tools for the pinned ones only."
    )
