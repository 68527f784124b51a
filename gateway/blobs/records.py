"""What a blob is, and what can go wrong with one."""

from typing import NamedTuple


class Blob(NamedTuple):
    id: str
    caller_id: str
    sha256: str
    size: int
    name: str
    media_type: str
    in_database: bool
    encrypted: bool = False
    stored_as: str | None = None

    @property
    def key(self) -> str:
        """The id by which its backend knows it."""
        return self.stored_as or self.id


class BlobMissing(Exception):
    """The blob has been deleted, or its bytes are not where the `files` setting says."""

    def __init__(self, blob_id: str) -> None:
        super().__init__(f"The file {blob_id} is not in the file store.")


class BlobTooLarge(Exception):
    """Past `limits.file_bytes` or `limits.stored_bytes`. The text says which."""


class BlobAltered(Exception):
    def __init__(self) -> None:
        super().__init__("What arrived does not have the SHA-256 that was declared, and was not kept. Send it again.")
