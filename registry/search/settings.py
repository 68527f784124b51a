"""The `[search]` table."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, StringConstraints


class SearchSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    model: Annotated[str, StringConstraints(strip_whitespace=True)] | None = None
    """An ONNX sentence embedding model: a Hugging Face name or a folder. Unset, search is by keyword."""


class ModelUnavailable(Exception):
    """`search.model` cannot be used. The message says why, and what to do."""
