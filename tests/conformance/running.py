"""Runs the suite, through the gateway's real client, against a reference agent in this process."""

import re

from conformance.clients import ProbeClients, WithHeaders
from conformance.options import Options
from conformance.suite import judge
from foundation.egress import EgressSettings
from foundation.outbound import Outbound
from tests.conformance.reference import ALICE, BOB, SCENARIO


class Renaming:
    """Lets the agent on loopback stand in for one called agent.test."""

    def __init__(self, client, url):
        self._client, self._url = client, url
        self.grpc_channel = client.grpc_channel

    async def request(self, method, url, **more):
        return await self._client.request(method, re.sub(r"^https?://agent\.test", self._url, url), **more)


async def judged(agent, *, source=None, tokens=(ALICE, BOB), hosts=("127.0.0.1", "agent.test"), **options):
    async with Outbound(EgressSettings(public=False), reuse=False) as outbound:
        client = Renaming(outbound.client(trusted_host="127.0.0.1"), agent.url)
        signed_in = [WithHeaders(client, {"Authorization": f"Bearer {t}"}, hosts, tls_only=False) for t in tokens]
        chosen = Options(**{"scenario": SCENARIO, "grace": 20} | options)
        return await judge(source or agent.url, ProbeClients(client, *signed_in), chosen)


def with_verdict(report, verdict):
    return {result.id: result for result in report.checks if result.verdict == verdict}


async def assert_conforms(server, agent, scenario):
    """Judges one of a gateway's agents in its first dialect. No agent can tell which one a caller speaks."""
    path = f"/agents/{agent}/.well-known/agent-card.json"
    card = server.request("GET", path, headers={"A2A-Version": "1.0"}).json()
    card |= {"supportedInterfaces": card["supportedInterfaces"][:1], "signatures": []}
    report = await judged(server, source=card, tokens=(server.key(), server.key()), scenario=scenario)
    assert not (failed := [check for check in report.checks if check.verdict not in ("pass", "skip")]), failed
    assert len(with_verdict(report, "pass")) > 80
