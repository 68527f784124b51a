"""A backup taken in mid-traffic is one moment of the store, and a newer release's store is left alone."""

import contextlib
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.loopback import free_port
from tests.support.server import run_waybill

TORN = "SELECT id FROM tasks WHERE seq <> (SELECT count(*) FROM events WHERE task_id = tasks.id)"


@pytest.fixture(scope="module")
def backup(server, sdk_agent, tmp_path_factory):
    """The copy, and a task that had been acknowledged before it was made."""
    name, path, copied = server.register(sdk_agent), tmp_path_factory.mktemp("backup") / "copy.db", threading.Event()
    earlier = server.send(name, "chunks 20")

    def traffic():
        while not copied.wait(0.01):
            server.send(name, "chunks 20")

    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(traffic)
        try:
            result = server.cli("db", "backup", path)
        finally:
            copied.set()
    sending.result()
    assert result.returncode == 0, result.stderr
    return path, earlier["id"]


def test_a_backup_in_mid_traffic_has_whole_journals(backup):
    path, earlier = backup
    with contextlib.closing(sqlite3.connect(path)) as store:
        assert store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert store.execute("SELECT state FROM tasks WHERE id = ?", [earlier]).fetchall() == [("completed",)]
        assert store.execute(TORN).fetchall() == []


def test_a_server_refuses_a_newer_releases_backup_and_leaves_it_untouched(server, backup, tmp_path):
    shutil.copy(backup[0], path := tmp_path / "waybill.db")
    shutil.copy(server.data_dir / "secret.key", tmp_path)
    with contextlib.closing(sqlite3.connect(path)) as store, store:
        store.execute("UPDATE alembic_version SET version_num = '9999'")
    before = path.read_bytes()
    environment = server.env | {"WAYBILL_DATA_DIR": str(tmp_path)}
    refused = run_waybill("serve", "--port", free_port(), env=environment, cwd=tmp_path)
    assert (refused.returncode, "newer release" in refused.stderr) == (1, True), refused.stderr
    assert path.read_bytes() == before
