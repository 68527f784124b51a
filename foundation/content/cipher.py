"""Encrypts values of content. Each stored value says whether it is encrypted, so a store may hold both forms."""

import base64
import hmac
import itertools
import secrets
from functools import lru_cache
from typing import Final

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV

MARK: Final = b"\xff\x01"
"""Begins an encrypted value. No UTF-8 text does."""
TEXT_MARK: Final = "\x02"

_NONCE_BYTES = 12
_BODY = len(MARK) + _NONCE_BYTES
_FIXED_NONCE = bytes(_NONCE_BYTES)


class ContentCipher:
    """AES-GCM-SIV. A repeated nonce reveals only that two values are equal, so one key can serve a store for life."""

    def __init__(self) -> None:
        self.encrypts = False
        """Whether the store wants new values encrypted. Those that are can be read either way."""
        self.is_converting = False
        """Whether the store may still hold values in the other form."""
        self._key = b""
        self._aead: AESGCMSIV | None = None
        self._nonces = itertools.count(secrets.randbits(8 * _NONCE_BYTES - 1))

    def unlock(self, key: bytes) -> None:
        self._key = key
        self._aead = AESGCMSIV(self.key_for("rows"))

    def key_for(self, purpose: str) -> bytes:
        assert self._key
        return hmac.digest(self._key, purpose.encode(), "sha256")

    def encrypt(self, plain: bytes, *, repeatably: bool = False) -> bytes:
        assert self._aead
        nonce = _FIXED_NONCE if repeatably else next(self._nonces).to_bytes(_NONCE_BYTES)
        return b"".join((MARK, nonce, self._aead.encrypt(nonce, plain, None)))

    def decrypt(self, stored: bytes) -> bytes | None:
        """`None` for a value that is damaged, or is under another store's key."""
        if stored[:2] != MARK:
            return stored
        try:
            return self._aead.decrypt(stored[2:_BODY], memoryview(stored)[_BODY:], None) if self._aead else None
        except (InvalidTag, ValueError):
            return None

    def encrypt_text(self, plain: str) -> str:
        """Equal texts give equal results, so that an index can find them."""
        return _encrypt_text(self._aead, plain) if self._aead else plain

    def decrypt_text(self, stored: str) -> str:
        return _decrypt_text(self._aead, stored) if self._aead and stored.startswith(TEXT_MARK) else stored


@lru_cache(maxsize=1024)
def _encrypt_text(aead: AESGCMSIV, plain: str) -> str:
    # Base 85 keeps the longest context id within the size of an entry in a PostgreSQL index.
    return TEXT_MARK + base64.b85encode(aead.encrypt(_FIXED_NONCE, plain.encode(), None)).decode()


@lru_cache(maxsize=1024)
def _decrypt_text(aead: AESGCMSIV, stored: str) -> str:
    try:
        return aead.decrypt(_FIXED_NONCE, base64.b85decode(stored[1:]), None).decode()
    except (InvalidTag, ValueError):  # It is plain text that happens to begin with the mark.
        return stored
