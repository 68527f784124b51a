"""Media types, as headers and parts give them."""

import mimetypes
from pathlib import Path


def bare_type(media_type: str) -> str:
    """In lower case and without parameters: `text/plain` for `Text/Plain; charset=utf-8`."""
    return media_type.partition(";")[0].strip().lower()


def type_of_file(path: str | Path) -> str:
    """By its name. A compressed file, such as `a.csv.gz`, does not have the type of what is inside it."""
    media_type, compression = mimetypes.guess_type(path)
    return media_type if media_type and not compression else "application/octet-stream"
