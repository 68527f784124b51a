import json

from foundation.audit import AuditQuery
from foundation.callers import ADMIN
from foundation.schema import now_us
from tests.support.trust import bearer


async def committed(database):
    await database.write(lambda connection: None)


async def test_changes_and_refusals_are_recorded_and_can_be_filtered(api, database):
    made = (await api.post("/api/v1/keys", json={"caller": "buyer"})).json()
    await api.get("/api/v1/audit", headers=bearer(made["key"]))
    await api.delete(f"/api/v1/keys/{made['id']}")
    await api.get("/api/v1/me", headers=bearer(made["key"]))
    await committed(database)

    async def found(**filters):
        entries = (await api.get("/api/v1/audit", params=filters)).json()["entries"]
        return [(entry["caller"], entry["action"]) for entry in entries]

    assert await found(action="key") == [("admin", "key.revoke"), ("admin", "key.create")]
    assert await found(outcome="refused") == [(None, "auth.refuse"), ("buyer", "api.refuse")]
    assert await found(caller="buyer") == await found(caller=made["callerId"]) == [("buyer", "api.refuse")]
    assert await found(target=made["id"], since="2020-01-01") == await found(action="key")
    assert await found(until="2020-01-01") == await found(action="k%") == []
    assert made["key"] not in (await api.get("/api/v1/audit/export")).text


async def test_the_export_holds_every_entry_once_whatever_its_text(trust, api, database):
    for number in range(1200):
        trust.audit.record(ADMIN, "task.send", "a\x00\ud800\n\u2028", number=number, note="\ud800")
    await committed(database)
    lines = (await api.get("/api/v1/audit/export")).text.splitlines()
    assert [json.loads(line)["facts"]["number"] for line in lines] == list(reversed(range(1200)))


async def test_pruning_keeps_what_is_newer(trust, database):
    for _ in range(1100):
        trust.audit.record(ADMIN, "task.send", "old")
    await committed(database)
    before = now_us()
    trust.audit.record(ADMIN, "task.send", "new")
    await trust.audit.prune(before)
    assert [entry.target for entry in (await trust.audit.query(AuditQuery())).entries] == ["new"]


async def test_unauthenticated_requests_cannot_flood_the_log(trust, database):
    for _ in range(5000):
        trust.audit.record(None, "auth.refuse", "", outcome="refused")
    await committed(database)
    assert 10 <= len((await trust.audit.query(AuditQuery(limit=1000))).entries) < 500


async def test_a_partial_filter_takes_any_part_in_any_case_and_finds_a_revoked_key_by_its_name(api, database):
    made = (await api.post("/api/v1/keys", json={"caller": "Zoë Ärger (50%)"})).json()
    await api.post("/api/v1/keys", json={"caller": "other"})
    await api.get("/api/v1/audit", headers=bearer(made["key"]))
    await api.patch(f"/api/v1/keys/{made['id']}", json={"agents": ["desk"]})
    await api.delete(f"/api/v1/keys/{made['id']}")
    await committed(database)

    async def found(**filters):
        entries = (await api.get("/api/v1/audit", params={"partial": True} | filters)).json()["entries"]
        return [(entry["action"], entry["targetLabel"]) for entry in entries]

    of_the_key = [(f"key.{act}", "Zoë Ärger (50%)") for act in ("revoke", "change", "create")]
    assert await found(target="OË ä") == await found(target=made["id"][4:].upper()) == of_the_key
    assert await found(caller="ärger (5") == await found(action="REFUS") == [("api.refuse", None)]
    assert await found(caller="z.ë") == await found(action="k%") == await found(caller="Zoë", partial=False) == []
    page = (await api.get("/api/v1/audit", params={"action": "key", "limit": 1})).json()
    assert (page["total"], page["totalIsCapped"]) == (4, False)

    await api.delete(f"/api/v1/callers/{made['callerId']}")
    assert await found(target="zoë") == []
    assert {label for _, label in await found(target=made["id"])} == {None}
