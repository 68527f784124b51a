"""Policies on two nodes that share an encrypted PostgreSQL store."""

import base64

from tests.policies.planting import CUT_CARD, STREAM, decisions, new_card, reached
from tests.support.scripted_agent import task
from tests.support.server import state_of, text_of
from tests.support.waiting import wait_for

CONFIG = """
encrypt_content = true
policies.cards = { detect = ["card_number"], agents = ["strict"] }
policies.review = { patterns = ["Draft"], agents = ["strict"], on = ["send", "result"], action = "hold" }
"""


def test_what_one_node_holds_another_releases(start_server, postgres_url, scripted_agent):
    first, second = (start_server(database=postgres_url, config=CONFIG) for _ in range(2))
    scripted_agent.on(STREAM, task("rejected")).on(STREAM, task("completed", artifact="Draft two."))
    card, lax = new_card(), first.register(scripted_agent)
    first.register(scripted_agent, "strict")
    large = {"raw": base64.b64encode(b"a line\n" * 100_000 + card.encode()).decode()}
    held = first.send(lax, "", parts=[{"text": "Draft one. "}, large], metadata={"waybill": {"fallback": ["strict"]}})
    assert state_of(held) == "auth-required"
    first.kill()
    scripted_agent.requests.clear()

    path = f"/tasks/{held['id']}"
    pending = second.api("GET", path)["pending"]["parts"]
    assert base64.b64decode(pending[-1]["raw"]).endswith(b"a line\n" + CUT_CARD.encode())
    second.api("POST", f"{path}/approve")
    wait_for(lambda: second.api("GET", path)["pendingResult"])
    second.api("POST", f"{path}/approve")
    assert text_of(second.wait_for_state(lax, held["id"], "completed")) == "Draft two."
    assert scripted_agent.calls(STREAM)[0].params["message"]["parts"] == pending
    assert not reached(scripted_agent, card)
    assert decisions(second, held) == [("send", "redact"), ("send", "hold"), ("result", "hold")]
