"""The admin key and the secret key that are made on first start, readable by their owner alone."""

import logging
import os
import secrets
import tempfile
from pathlib import Path

from filelock import FileLock

from foundation.access.keys import PREFIX
from foundation.engines import StoreError

log = logging.getLogger(__name__)


def read_or_make(path: Path) -> str:
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(path.with_name("keys.lock"), mode=0o600):  # Workers start together.
                if not path.exists():
                    _make(path)
        key = path.read_text("utf-8-sig").strip()
    except OSError as error:
        raise StoreError(f"Cannot read or make {path}: {error.strerror}.") from None
    except UnicodeError:
        raise StoreError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if not key:
        raise StoreError(f"{path} is empty. Restore it, or delete it to have a new key made.")
    return key


def _make(path: Path) -> None:
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:  # Its mode is 0600.
        file.write(f"{PREFIX}{secrets.token_urlsafe(32)}\n")
        file.flush()
        os.fsync(file.fileno())
    Path(file.name).replace(path)
    log.info("Made %s", path)
