"""An encrypted blob: segments of a fixed size, each under AES-GCM, so that any range can be read and checked alone.

Every copy of a blob has its own key and is written once, so a segment's number can be its nonce.
"""

import contextlib
import logging
from collections.abc import AsyncGenerator, AsyncIterator

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from gateway.blobs.backend import Backend
from gateway.blobs.records import Blob

log = logging.getLogger(__name__)

_SEGMENT_BYTES = 64 * 1024
_TAG_BYTES = 16
_STORED_SEGMENT_BYTES = _SEGMENT_BYTES + _TAG_BYTES


def encrypted_size(size: int) -> int:
    return size + -(-size // _SEGMENT_BYTES) * _TAG_BYTES


async def encrypted(key: bytes, blocks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Only the last of `blocks` may be short."""
    aead, number = AESGCM(key), 0
    async for block in blocks:
        for start in range(0, len(block), _SEGMENT_BYTES):
            yield aead.encrypt(number.to_bytes(12), memoryview(block)[start : start + _SEGMENT_BYTES], None)
            number += 1


async def decrypted(key: bytes, backend: Backend, blob: Blob, start: int, stop: int) -> AsyncGenerator[bytes]:
    """As `Backend.read`. It ends early at a segment that is missing or has been changed."""
    aead, number, buffer = AESGCM(key), start // _SEGMENT_BYTES, bytearray()
    at = number * _STORED_SEGMENT_BYTES
    end = min(-(-stop // _SEGMENT_BYTES) * _STORED_SEGMENT_BYTES, encrypted_size(blob.size))
    async with contextlib.aclosing(backend.read(blob.key, at, end)) as blocks:
        async for block in blocks:
            buffer += block
            at += len(block)
            first, segments = number * _SEGMENT_BYTES, []
            while len(buffer) >= _STORED_SEGMENT_BYTES or (buffer and at == end):
                try:
                    segments.append(aead.decrypt(number.to_bytes(12), buffer[:_STORED_SEGMENT_BYTES], None))
                except InvalidTag:
                    log.error("The file %s is damaged in the file store.", blob.id)
                    return
                del buffer[:_STORED_SEGMENT_BYTES]
                number += 1
            if segments:
                yield b"".join(segments)[max(start - first, 0) : stop - first]
