"""What `Policies` offers to the rest of Waybill."""

import pytest

from foundation.egress import EgressSettings
from foundation.outbound import Outbound
from gateway.policies.service import Policies
from gateway.policies.settings import PolicySettings


@pytest.fixture
async def policies():
    async with Outbound(EgressSettings(public=False), max_message=1024) as outbound:
        yield Policies(outbound)


async def test_a_copy_of_content_loses_what_the_agents_policies_act_on(policies):
    held, logged = (
        PolicySettings(agents=["a*"], detect=["email"], action="hold"),
        PolicySettings(patterns=["To"], action="log"),
    )
    policies.configure({"held": held, "logged": logged})
    text = "To ann@example.com"
    assert policies.redact("acme", "send", text) == "To [redacted: email]"
    assert policies.redact("acme", "result", text) == policies.redact("other", "send", text) == text
