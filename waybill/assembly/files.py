"""Chooses where the file store keeps its bytes."""

import tempfile
from importlib.util import find_spec
from pathlib import Path

from foundation.engines import StoreError
from gateway.blobs.backend import Backend
from gateway.blobs.folder import FolderBackend
from gateway.limits import Limits
from waybill.locations import FILES
from waybill.settings import Settings


async def open_file_backend(settings: Settings) -> Backend | None:
    """`None` stands for the database. Raises `StoreError` if the `files` setting names what cannot be written."""
    if settings.files is None:
        return None if settings.database else FolderBackend(settings.data_dir / FILES, settings.durability)
    if settings.files.startswith("s3://"):
        return await _open_bucket(settings.files, settings.limits)
    folder = Path(settings.files)
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise StoreError(
            f"Cannot use {folder}: {error.strerror}. Set `files` to a folder that this user may write."
        ) from None
    return FolderBackend(folder, settings.durability)


async def _open_bucket(url: str, limits: Limits) -> Backend:
    if find_spec("obstore") is None:
        raise StoreError("An s3:// address in `files` needs the s3 extra. Install Waybill again with `[s3]`.")
    from gateway.blobs.s3 import S3Backend

    backend = S3Backend(url, limits)
    if reason := await backend.check():
        raise StoreError(
            f"Cannot write to {url}: {reason}. Check that the bucket exists, and AWS_ENDPOINT_URL, AWS_REGION, "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    return backend
