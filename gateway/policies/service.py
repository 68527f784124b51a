"""`Policies`: the policies in force, for whoever has content to check."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from foundation.callers import Caller
from foundation.egress import read_url
from foundation.outbound import Outbound
from gateway.policies.settings import Phase, PolicySettings

if TYPE_CHECKING:
    from gateway.policies.inspection import Inspection
    from gateway.policies.rules import Rules


class Policies:
    """The modules that scan, and RE2 with them, are imported once a policy is set."""

    def __init__(self, outbound: Outbound, salt: bytes) -> None:
        self._salt = salt
        self._outbound = outbound
        self._http = outbound.client()
        self._rules: dict[tuple[str, Phase], Rules | None] = {}
        self.settings: Mapping[str, PolicySettings] = {}

    def configure(self, settings: Mapping[str, PolicySettings]) -> None:
        """At the start and at each reload. An admin has set each URL, so it may be private, as an agent's may."""
        hosts = tuple(read_url(policy.url).host or "" for policy in settings.values() if policy.url)
        self.settings, self._rules, self._http = settings, {}, self._outbound.client(trusted_host=hosts)

    def rules(self, agent_name: str, phase: Phase) -> "Rules | None":
        """`None` if no policy covers the agent in this phase."""
        if not self.settings:
            return None
        if (agent_name, phase) not in self._rules:
            from gateway.policies.rules import Rules

            covering = {name: policy for name, policy in self.settings.items() if policy.covers(agent_name, phase)}
            self._rules[agent_name, phase] = Rules(covering, agent_name, phase, self._salt) if covering else None
        return self._rules[agent_name, phase]

    def screens_results(self, agent_name: str) -> bool:
        """Whether a policy may change or hold back what the agent says."""
        rules = self.rules(agent_name, "result")
        return rules is not None and not rules.changes_nothing

    def inspect(self, rules: "Rules", caller: Caller, task_id: str) -> "Inspection":
        from gateway.policies.inspection import Inspection

        return Inspection(rules, self._http, caller, task_id)
