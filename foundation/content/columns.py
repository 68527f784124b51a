"""The column types that declare content. With `encrypt_content`, the store encrypts them, and nothing else changes:

    Column("payload", ContentBytes, nullable=False)   # JSON or other UTF-8, as bytes. Only Python can look inside.
    Column("context_id", ContentName, index=True)     # Short text that queries find with `==` and `in_`.

The store's setting is followed by every query that names the column, but not by SQL written as text.
A migration creates them as `LargeBinary` and `String`. Their table needs a primary key, by which it is converted.
"""

import re
from collections.abc import Collection
from typing import Any, Final

from sqlalchemy import Column, Dialect, LargeBinary, String, Table, TypeDecorator
from sqlalchemy.sql import operators

from foundation.content.cipher import ContentCipher

DAMAGED: Final = b"(damaged)"
"""What is read in place of a value that cannot be decrypted. It is no JSON, and so counts as any other damage."""

_UUID = re.compile(r"[0-9a-f]{8}-(?:[0-9a-f]{4}-){3}[0-9a-f]{12}")


def cipher_of(dialect: Dialect) -> ContentCipher:
    """A store's cipher. It is kept on the engine's dialect, which is all that SQLAlchemy shows a column type."""
    cipher: ContentCipher = vars(dialect).get("cipher") or vars(dialect).setdefault("cipher", ContentCipher())
    return cipher


def content_columns(table: Table) -> list[Column[Any]]:
    return [column for column in table.c if isinstance(column.type, ContentBytes | ContentName | ContentHash)]


class ContentBytes(TypeDecorator[bytes]):
    impl = LargeBinary
    cache_ok = True

    @staticmethod
    def encrypted(cipher: ContentCipher, value: bytes) -> bytes:
        return value and cipher.encrypt(value)

    @staticmethod
    def decrypted(cipher: ContentCipher, stored: bytes) -> bytes | None:
        return cipher.decrypt(stored)

    def process_bind_param(self, value: bytes | None, dialect: Dialect) -> bytes | None:
        cipher = cipher_of(dialect)
        return self.encrypted(cipher, value) if value and cipher.encrypts else value

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> bytes | None:
        return value and (cipher_of(dialect).decrypt(value) or DAMAGED)


class ContentHash(TypeDecorator[bytes]):
    """A hash by which a guess at content could be checked. Write it with `Prepared`, and find it by `stored_forms`."""

    impl = LargeBinary
    cache_ok = True

    @staticmethod
    def encrypted(cipher: ContentCipher, value: bytes) -> bytes:
        return cipher.encrypt(value, repeatably=True)

    @staticmethod
    def decrypted(cipher: ContentCipher, stored: bytes) -> bytes:
        return cipher.decrypt(stored) or stored  # A plain hash may happen to begin with the mark.

    @classmethod
    def stored_forms(cls, cipher: ContentCipher, hashes: list[bytes]) -> list[bytes]:
        if not (cipher.encrypts or cipher.is_converting):
            return hashes
        return [cls.encrypted(cipher, each) for each in hashes] + (hashes if cipher.is_converting else [])


class _Plain(str):
    """To be bound as it is, whatever the store wants."""


class _Encrypted(str):
    """To be bound encrypted, whatever the store wants."""


class ContentName(TypeDecorator[str]):
    """Whoever reads the store can tell which of these are equal. A UUID says nothing, and is stored as it is."""

    impl = String
    cache_ok = True

    class comparator_factory(TypeDecorator.Comparator[str], String.Comparator[str]):
        """Looks for a name in both forms, since a store that is being converted has both."""

        def operate(self, op: Any, *other: Any, **options: Any) -> Any:
            names = [other[0]] if op is operators.eq else other[0] if op is operators.in_op else ()
            are_values = isinstance(names, Collection) and all(isinstance(name, str) for name in names)
            if are_values and (encrypted := [_Encrypted(name) for name in names if _has_content(name)]):
                return super().operate(operators.in_op, [*map(_Plain, names), *encrypted])
            return super().operate(op, *other, **options)

    @staticmethod
    def encrypted(cipher: ContentCipher, value: str) -> str:
        return cipher.encrypt_text(value) if _has_content(value) else value

    @staticmethod
    def decrypted(cipher: ContentCipher, stored: str) -> str:
        return cipher.decrypt_text(stored)

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        if not value or isinstance(value, _Plain):
            return value if value is None else str(value)
        cipher = cipher_of(dialect)
        return self.encrypted(cipher, str(value)) if cipher.encrypts or isinstance(value, _Encrypted) else value

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value and cipher_of(dialect).decrypt_text(value)


def _has_content(name: str) -> bool:
    return bool(name) and not _UUID.fullmatch(name)
