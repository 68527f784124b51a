"""What the adapters share in reading and making a message's parts. No I/O."""

import json
import mimetypes
from typing import Final

from a2a_wire.types import Part

PICTURE_TYPES: Final = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""Any other kind makes a model's API refuse the turn."""


def as_text(part: Part) -> str | None:
    """Its text, or its data as JSON."""
    return json.dumps(part.data, ensure_ascii=False) if part.has_data else part.text


def type_by_name(name: str) -> str:
    """The media type of a file name's last extension. Empty if it is unknown."""
    return mimetypes.guess_type("file." + name.rpartition(".")[2])[0] or ""
