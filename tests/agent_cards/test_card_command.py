import json

from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from tests.support.cards import v1_card
from tests.support.loopback import Served
from tests.support.server import run_waybill


def test_check_prints_a_line_for_each_card_in_order(tmp_path):
    good, bent = tmp_path / "good.json", tmp_path / "bent.json"
    good.write_text(json.dumps(v1_card()), encoding="utf-8-sig")
    bent.write_text(json.dumps(v1_card(binding="json-rpc")))
    done = run_waybill("card", "check", "--json", good, bent, tmp_path / "absent.json")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(line["usable"], line["conformant"]) for line in lines] == [(True, True), (True, False), (False, False)]
    assert lines[1]["card"] == v1_card()
    assert done.returncode == 1


def test_a_signed_card_is_verified_by_the_key_set_on_its_origin(tmp_path):
    card, key, site = tmp_path / "card.json", tmp_path / "key.json", tmp_path / "site" / ".well-known"
    site.mkdir(parents=True)
    card.write_text(json.dumps(v1_card()))
    run_waybill(
        "card", "sign", card, "--key", key, "--new-key", "--jwks", site / "jwks.json", "-o", site / "agent.json"
    )
    assert key.stat().st_mode & 0o777 == 0o600
    with Served(Starlette(routes=[Mount("/", StaticFiles(directory=site.parent))])) as served:
        done = run_waybill("card", "verify", served.url.removeprefix("http://"))
    assert (done.returncode, done.stdout.split(":")[0]) == (0, "verified"), done.stderr
    assert run_waybill("card", "verify", site / "agent.json").stdout.startswith("untrusted")
