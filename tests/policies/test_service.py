"""What `Policies` offers to the rest of Waybill."""

from functools import partial

import pytest

from foundation.audit import Audit, AuditSettings
from foundation.callers import ADMIN
from foundation.egress import EgressSettings
from foundation.outbound import Outbound
from gateway.delegation.extension import NO_REQUEST
from gateway.limits import Limits
from gateway.machine.admission import new_task
from gateway.machine.agents import AgentInfo
from gateway.machine.records import PolicyDecision, Target
from gateway.policies.service import Policies
from gateway.policies.settings import PolicySettings
from gateway.store import decisions


@pytest.fixture
async def policies(database):
    async with Outbound(EgressSettings(public=False), max_message=1024) as outbound:
        yield Policies(outbound, Audit(database, AuditSettings()))


async def test_a_copy_of_content_loses_what_the_agents_policies_act_on(policies):
    held, logged = (
        PolicySettings(agents=["a*"], detect=["email"], action="hold"),
        PolicySettings(patterns=["To"], action="log"),
    )
    policies.configure({"held": held, "logged": logged})
    text = "To ann@example.com"
    assert policies.redact("acme", "send", text) == "To [redacted: email]"
    assert policies.redact("acme", "result", text) == policies.redact("other", "send", text) == text


async def test_recent_decisions_come_newest_first(policies, database):
    agent = AgentInfo(id="a", name="a", target=Target(), follow="poll", max_tasks=1, trail_name="a")
    task = new_task("task", "context", ADMIN, agent, NO_REQUEST, None, Limits(), 0)
    made = [PolicyDecision(policy="p", phase="send", agent="a", action=each, reason="Why.") for each in ("log", "deny")]
    await database.write(partial(decisions.write, task=task, decisions=made))
    page = await policies.recent(limit=1)
    assert [(each.task_id, each.agent, each.action, each.reason) for each in page.decisions] == [
        ("task", "a", "deny", "Why.")
    ]
    assert [each.action for each in (await policies.recent(cursor=int(page.next))).decisions] == ["log"]
