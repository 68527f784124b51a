"""The store's one `MetaData`. Each package declares its own tables on it; `migrations/` creates and changes them."""

import time

from sqlalchemy import MetaData

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
    }
)


def now_us() -> int:
    """The time as it is stored, in a `BigInteger`: microseconds since the epoch, by the gateway's clock."""
    return time.time_ns() // 1000
