"""Rewrites the content in a store's tables into the form that the store wants, a page in each transaction."""

import json
import logging
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Table, TableClause, bindparam, column, delete, func, select, table, tuple_, update

from foundation.content import state
from foundation.content.cipher import ContentCipher
from foundation.content.columns import cipher_of, content_columns
from foundation.schema import metadata

log = logging.getLogger(__name__)

ROWS_AT_ONCE = 200
_BYTES_AT_ONCE = 2 * 1024 * 1024


def convert_page(connection: Connection) -> bool:
    """False once no table is left. It must be a serial write: nodes take turns, from the position in the store."""
    now = state.follow(connection)
    if now.step in (None, state.LAST_STEP):
        return False
    names = [*sorted(name for name, each in metadata.tables.items() if content_columns(each)), state.LAST_STEP]
    last_key = None
    if now.step in names:
        after = [_from_json(value) for value in json.loads(now.last_key or "[]")]
        last_key = _convert_rows(connection, metadata.tables[now.step], after)
    if last_key:
        state.move_on(connection, now.step, json.dumps(last_key, default=list))
    else:
        state.move_on(connection, next(name for name in names if name > (now.step or "")))
    return True


def _convert_rows(connection: Connection, declared: Table, after: Sequence[Any]) -> list[Any] | None:
    """Gives the key to go on from. A value is replaced only if it is unchanged, since any newer one is in form."""
    cipher, content, raw = cipher_of(connection.dialect), content_columns(declared), _as_stored(declared)
    primary = [raw.c[each.name] for each in declared.primary_key]
    size: Any = sum(func.coalesce(func.length(raw.c[each.name]), 0) for each in content)
    page = select(*primary).where(*[tuple_(*primary) > tuple(after)] if after else []).order_by(*primary)
    count = total = 0
    for row in connection.execute(page.add_columns(size).limit(ROWS_AT_ONCE)).all():
        if total < _BYTES_AT_ONCE:
            count, total = count + 1, total + row[-1]
    others = [raw.c[each.name] for each in content if not each.primary_key]
    rows = connection.execute(page.add_columns(*others).limit(count)).mappings().all()
    same_row = [each == bindparam(f"old_{each.name}") for each in primary]
    for each in sorted(content, key=lambda each: each.primary_key):  # Keys go last, since they name the row.
        name, changes = each.name, []
        for found in rows:
            if (new := _converted(cipher, each.type, found[name])) != found[name]:
                changes.append(
                    {"new": new, **{f"old_{key}": found[key] for key in {name, *page.selected_columns.keys()}}}
                )
        if each.primary_key:
            changes = [change for change in changes if not _drop_if_replaced(connection, raw, primary, name, change)]
        if changes:
            unchanged = update(raw).where(*same_row, raw.c[name] == bindparam(f"old_{name}"))
            connection.execute(unchanged.values({name: bindparam("new")}), changes)
    return [rows[-1][each.name] for each in primary] if rows else None


def _converted(cipher: ContentCipher, kind: Any, stored: Any) -> Any:
    if not stored:
        return stored
    plain = kind.decrypted(cipher, stored)
    if plain is None:
        log.warning("A value in the store is damaged, and was left as it is.")
        return stored
    if not cipher.encrypts:
        return plain
    return kind.encrypted(cipher, plain) if plain == stored else stored


def _drop_if_replaced(
    connection: Connection, raw: TableClause, primary: Sequence[Any], name: str, change: dict[str, Any]
) -> bool:
    """Since the switch, the same key may have been written again in the other form. That row is the newer."""
    old = [each == change[f"old_{each.name}"] for each in primary]
    new = [each == change["new" if each.name == name else f"old_{each.name}"] for each in primary]
    is_replaced = connection.scalar(select(raw.c[name]).where(*new)) is not None
    if is_replaced:
        connection.execute(delete(raw).where(*old))
    return is_replaced


def _as_stored(declared: Table) -> TableClause:
    """The same table, whose values are neither encrypted nor decrypted on their way."""
    return table(declared.name, *(column(each.name, getattr(each.type, "impl", each.type)) for each in declared.c))


def _from_json(value: Any) -> Any:
    return bytes(value) if isinstance(value, list) else value
