"""The statements of the file store. Each locks a blob's row before it decides, so a tie and the sweep cannot cross."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, Connection, delete, exists, func, insert, select, update

from foundation.content.columns import cipher_of
from gateway.blobs.records import Blob, BlobMissing, BlobTooLarge
from gateway.blobs.tables import blobs, ties, totals

LEAST_CHARGE = 4096
"""What the smallest blob counts as, since it takes a row and a block of the disk."""

_BLOBS = select(*blobs.c[Blob._fields])
_WHOLE = blobs.c.sha256.is_not(None)
_AT_ONCE = 100


def tie(connection: Connection, task_id: str, blob_ids: Collection[str]) -> None:
    """Keeps blobs for as long as a task. Safe to repeat. Raises `BlobMissing`, having changed nothing."""
    if not blob_ids:
        return
    found = _lock(connection, blobs.c.id.in_(blob_ids) & _WHOLE)
    if missing := set(blob_ids).difference(found):
        raise BlobMissing(min(missing))
    connection.execute(update(blobs).where(blobs.c.id.in_(found)).values(sweep_at=None))
    tied = connection.scalars(select(ties.c.blob_id).where(ties.c.task_id == task_id, ties.c.blob_id.in_(found)))
    if new := set(found).difference(tied):
        connection.execute(insert(ties), [{"task_id": task_id, "blob_id": blob_id} for blob_id in new])


def lock_owned(connection: Connection, caller_id: str, blob_ids: Collection[str]) -> list[str]:
    """Those of these blobs that the caller has. A `tie` of them in the same transaction cannot fail."""
    return _lock(connection, blobs.c.id.in_(blob_ids) & (blobs.c.caller_id == caller_id) & _WHOLE)


def untie(connection: Connection, task_ids: Collection[str], now: int) -> None:
    """For tasks that are being deleted. The next sweep deletes the blobs that no other task has."""
    theirs = ties.c.task_id.in_(task_ids)
    used = blobs.c.id.in_(select(ties.c.blob_id).where(theirs))
    if _lock(connection, used):
        connection.execute(update(blobs).where(used).values(sweep_at=func.coalesce(blobs.c.sweep_at, now)))
        connection.execute(delete(ties).where(theirs))


def expire(connection: Connection, caller_id: str, blob_ids: Collection[str], sweep_at: int) -> None:
    """Brings forward the sweep of those of the caller's blobs that no task has."""
    if found := lock_owned(connection, caller_id, blob_ids) if blob_ids else None:
        connection.execute(
            update(blobs).where(blobs.c.id.in_(found), blobs.c.sweep_at > sweep_at).values(sweep_at=sweep_at)
        )


def find(connection: Connection, blob_id: str) -> Blob | None:
    row = connection.execute(_BLOBS.where(blobs.c.id == blob_id, _WHOLE)).first()
    return Blob(*row) if row else None


def known(connection: Connection, blob_ids: Collection[str]) -> set[str]:
    query = select(blobs.c.id, blobs.c.stored_as).where(blobs.c.id.in_(blob_ids) | blobs.c.stored_as.in_(blob_ids))
    return {blob_id for row in connection.execute(query) for blob_id in row if blob_id}


def unconverted(connection: Connection, after: str) -> list[str]:
    """The next few blobs that are not in the form that the store wants, whole or not."""
    query = select(blobs.c.id).where(blobs.c.id > after, blobs.c.encrypted != cipher_of(connection.dialect).encrypts)
    return list(connection.scalars(query.order_by(blobs.c.id).limit(_AT_ONCE)))


def swap(connection: Connection, blob: Blob, copy: Blob) -> None:
    """Gives a blob the bytes of its copy, unless either has changed, and leaves the other bytes to be deleted."""
    _lock(connection, blobs.c.id.in_([blob.id, copy.id]))
    copy_is_kept = connection.scalar(select(blobs.c.sweep_at).where(blobs.c.id == copy.id))
    if copy_is_kept and find(connection, blob.id) == blob:
        for row, other in ((blob, copy), (copy, blob)):
            place = {"stored_as": other.key, "encrypted": other.encrypted, "in_database": other.in_database}
            connection.execute(update(blobs).where(blobs.c.id == row.id).values(place))
    condemn(connection, blobs.c.id == copy.id)


def renew_copy(connection: Connection, blob: Blob, sweep_at: int) -> Blob | None:
    """The same caller's blob with the same content, name and type, which is then kept until `sweep_at` at least."""
    same = [blobs.c[column] == getattr(blob, column) for column in ("caller_id", "sha256", "name", "media_type")]
    row = connection.execute(_BLOBS.where(*same).limit(1).with_for_update()).first()
    if row is None:
        return None
    connection.execute(update(blobs).where(blobs.c.id == row.id).values(sweep_at=sweep_at))
    return Blob(*row)


def begin(connection: Connection, blob: Blob, sweep_at: int, limit: int | None) -> Blob:
    """Records a blob that is about to be written, with room for `blob.size` bytes. Gives it with its form."""
    blob = blob._replace(encrypted=cipher_of(connection.dialect).encrypts)
    _charge(connection, blob.caller_id, _cost(blob.size), limit)
    connection.execute(insert(blobs), blob._asdict() | {"sha256": None, "sweep_at": sweep_at})
    return blob


def resize(connection: Connection, blob: Blob, sweep_at: int, limit: int | None) -> None:
    """Changes the room of a blob that is being written to `blob.size`, and puts off its sweep."""
    this = blobs.c.id == blob.id
    before = connection.scalar(select(blobs.c.size).where(this, blobs.c.sweep_at > 0).with_for_update())
    if before is None:
        raise BlobMissing(blob.id)
    _charge(connection, blob.caller_id, _cost(blob.size) - _cost(before), limit)
    connection.execute(update(blobs).where(this).values(size=blob.size, sweep_at=sweep_at))


def finish(connection: Connection, blob: Blob, sweep_at: int) -> Blob:
    """Makes a written blob usable. Gives an earlier copy instead if there is one, and leaves this to be deleted."""
    if copy := renew_copy(connection, blob, sweep_at):
        return copy
    resize(connection, blob, sweep_at, None)
    connection.execute(update(blobs).where(blobs.c.id == blob.id).values(sha256=blob.sha256))
    return blob


def condemn(connection: Connection, which: ColumnElement[bool]) -> None:
    """From here on these blobs cannot be found, tied or finished."""
    connection.execute(update(blobs).where(which).values(sha256=None, sweep_at=0))


def any_due(connection: Connection, now: int) -> bool:
    return bool(connection.scalar(select(exists().where(blobs.c.sweep_at <= now))))


def condemn_due(connection: Connection, now: int) -> list[Blob] | None:
    """Looks at a few of the blobs that are due, and gives those to be deleted. `None` if none is due."""
    query = _BLOBS.where(blobs.c.sweep_at <= now).limit(_AT_ONCE).with_for_update(skip_locked=True)
    due = {row.id: Blob(*row) for row in connection.execute(query).all()}
    if not due:
        return None
    in_use = exists().where(ties.c.blob_id == blobs.c.id)
    tied = set(connection.scalars(select(blobs.c.id).where(blobs.c.id.in_(due), _WHOLE, in_use)))
    connection.execute(update(blobs).where(blobs.c.id.in_(tied)).values(sweep_at=None))
    condemn(connection, blobs.c.id.in_(due.keys() - tied))
    return [blob for blob in due.values() if blob.id not in tied]


def forget(connection: Connection, blob_ids: Collection[str]) -> None:
    """For blobs whose bytes are gone."""
    gone = delete(blobs).where(blobs.c.id.in_(blob_ids)).returning(blobs.c.caller_id, blobs.c.size)
    for caller_id, size in sorted(connection.execute(gone).all()):
        _charge(connection, caller_id, -_cost(size), None)


def _lock(connection: Connection, which: ColumnElement[bool]) -> list[str]:
    return list(connection.scalars(select(blobs.c.id).where(which).order_by(blobs.c.id).with_for_update()))


def _cost(size: int) -> int:
    return max(size, LEAST_CHARGE)


def _charge(connection: Connection, caller_id: str, amount: int, limit: int | None) -> None:
    # Two nodes that insert a caller's first total at once collide. The loser is run again, and then finds it.
    theirs = totals.c.caller_id == caller_id
    before = connection.scalar(select(totals.c.bytes).where(theirs).with_for_update())
    total = (before or 0) + amount
    if limit is not None and amount > 0 and total > limit:
        raise BlobTooLarge(
            f"This file would take your stored files past {limit:,} bytes (limits.stored_bytes). "
            "Room is freed as unused uploads expire and old tasks are deleted."
        )
    if before is None:
        connection.execute(insert(totals), {"caller_id": caller_id, "bytes": total})
    else:
        connection.execute(update(totals).where(theirs).values(bytes=total) if total else delete(totals).where(theirs))
