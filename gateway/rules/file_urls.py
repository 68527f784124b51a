"""The three kinds of URL under which the gateway serves a file, and how to tell them from all others.

A file's *key* is an upload's id, or the hash of an agent's own URL. Their lengths differ.
"""

import re
from typing import Final, NamedTuple

INLINE_BYTES: Final = 12 * 1024 * 1024 - 16 * 1024
"""What fits, as base64, in a request under the default `body_bytes`. Not every agent can read a URL."""

_TASK, _UPLOAD_KEY, _RELAY_KEY = "[0-9a-f-]{36}", "[0-9a-f]{40}", "[0-9a-f]{24}"
_UPLOAD: Final = re.compile(f"/api/v1/files/({_UPLOAD_KEY})/?")
_RELAYED: Final = re.compile(f"/agents/[a-z0-9-]+/files/({_TASK})/({_RELAY_KEY})/?")
_LINK: Final = re.compile(rf"/files/({_TASK})/({_UPLOAD_KEY}|{_RELAY_KEY})/([\w-]+)")


class FileRef(NamedTuple):
    key: str
    task_id: str = ""
    """The task in which an agent gave it. An upload has none."""


def upload_url(base_url: str, key: str) -> str:
    return f"{base_url}/api/v1/files/{key}"


def link_url(base_url: str, task_id: str, key: str, signature: str) -> str:
    return f"{base_url}/files/{task_id}/{key}/{signature}"


def is_upload(key: str) -> bool:
    return re.fullmatch(_UPLOAD_KEY, key) is not None


def read_file_url(base_url: str, url: str) -> FileRef | None:
    """The upload or the relayed file that a URL names. Only its owner's key opens such a URL."""
    if not url.startswith(base_url):
        return None
    if upload := _UPLOAD.fullmatch(url, len(base_url)):
        return FileRef(upload[1])
    relayed = _RELAYED.fullmatch(url, len(base_url))
    return FileRef(relayed[2], relayed[1]) if relayed else None


def own_path(path: str) -> str | None:
    """The end of a URL's path that names an upload or a relayed file, for a client that has another base URL."""
    match = re.search(f"(?:{_UPLOAD.pattern}|{_RELAYED.pattern})$", path)
    return match[0] if match else None


def read_link(base_url: str, url: str) -> tuple[str, str, str] | None:
    """The task, the file's key and the signature, if the URL has the form of a signed link."""
    link = _LINK.fullmatch(url, len(base_url)) if url.startswith(base_url) else None
    return (link[1], link[2], link[3]) if link else None


def linked_key(base_url: str, task_id: str, url: str) -> str | None:
    """The key of the file, if the URL has the form of one of this task's signed links."""
    link = read_link(base_url, url)
    return link[1] if link and link[0] == task_id else None
