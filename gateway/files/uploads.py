"""Streams files between HTTP and the file store."""

import base64
import contextlib
import re
from collections.abc import AsyncGenerator, AsyncIterable, Mapping
from urllib.parse import quote

from foundation.api import Problem
from foundation.database import StoreUnavailable
from gateway.blobs.backend import BLOCK_BYTES
from gateway.blobs.records import Blob, BlobAltered, BlobMissing, BlobTooLarge
from gateway.blobs.store import Blobs
from gateway.files.download import Download
from gateway.files.ranges import span_of
from gateway.files.transfers import Transfers

_SHA256 = re.compile(r"(?:^|,)\s*sha-256=([^,;]*)", re.IGNORECASE)
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+(\s*;[ -~]*)?", re.ASCII)
_BYTES = "application/octet-stream"


class Uploads:
    def __init__(self, blobs: Blobs, transfers: Transfers) -> None:
        self._blobs = blobs
        self._transfers = transfers

    async def receive(self, caller_id: str, body: AsyncIterable[bytes], headers: Mapping[str, str], name: str) -> Blob:
        if headers.get("content-encoding", "identity").lower() != "identity":
            raise Problem(415, "Send the file without Content-Encoding.")
        size, most = int(headers.get("content-length", 0)), self._blobs.upload_buffer_bytes
        media_type, sha256 = _media_type(headers), _checksum(headers)
        with await self._transfers.claim(caller_id, min(2 * size, most) or most):
            try:
                return await self._blobs.upload(
                    caller_id, body, size=size, name=name, media_type=media_type, sha256=sha256
                )
            except BlobTooLarge as error:
                raise Problem(413, str(error)) from None
            except BlobAltered as error:
                raise Problem(400, str(error)) from None
            except BlobMissing:
                raise Problem(409, "The upload was deleted before it had ended. Send the file again.") from None

    async def owner_of(self, blob_id: str) -> str:
        """Empty if there is no such upload."""
        blob = await self._blobs.find(blob_id)
        return blob.caller_id if blob else ""

    async def download(self, caller_id: str, blob_id: str, asked: Mapping[str, str]) -> Download | None:
        """`None` if the caller has no such file."""
        blob = await self._blobs.find(blob_id)
        if blob is None or blob.caller_id != caller_id:
            return None
        headers = {
            "Content-Type": blob.media_type or _BYTES,
            "ETag": f'"{blob.sha256}"',
            "Repr-Digest": f"sha-256=:{base64.b64encode(bytes.fromhex(blob.sha256)).decode()}:",
        }
        if blob.name:
            headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{quote(blob.name, safe='')}"
        start, stop, status, sent = span_of(asked, blob.size, headers)
        claim = await self._transfers.claim(caller_id, min(stop - start, 2 * BLOCK_BYTES))
        return await Download(self._blocks(blob, start, stop), status, headers | sent, claim.release).start()

    async def _blocks(self, blob: Blob, start: int, stop: int) -> AsyncGenerator[bytes]:
        try:
            async with contextlib.aclosing(self._blobs.stream(blob, start, stop)) as blocks:
                async for block in blocks:
                    yield block
        except BlobMissing as error:
            raise Problem(404, str(error)) from None
        except StoreUnavailable as outage:
            raise Problem(503, str(outage), headers={"Retry-After": "1"}) from None


def _media_type(headers: Mapping[str, str]) -> str:
    """curl calls any body a form unless it is told otherwise."""
    given = headers.get("content-type", "").strip()
    if given.lower().startswith("multipart/form-data"):
        raise Problem(415, "Send the file itself as the body, not in a form. With curl, use -X POST -T FILE.")
    is_usable = len(given) <= 255 and _MEDIA_TYPE.fullmatch(given) and given != "application/x-www-form-urlencoded"
    return given if is_usable else _BYTES


def _checksum(headers: Mapping[str, str]) -> str:
    """The SHA-256 that the request declares (RFC 9530), in hex. Empty if it declares none."""
    match = _SHA256.search(",".join(headers.get(name, "") for name in ("content-digest", "repr-digest")))
    if match is None:
        return ""
    with contextlib.suppress(ValueError):
        if len(digest := base64.b64decode(match[1].strip(": "), validate=True)) == 32:
            return digest.hex()
    raise Problem(400, "The digest must look like sha-256=:BASE64:, with the 32 bytes of the hash in base64.")
