"""Lets the registry run the conformance suite: through the egress guard, with the agent's own credential."""

from typing import Any

from foundation.credentials import Credential
from foundation.outbound import Outbound
from foundation.times import to_time
from registry.conformance_runs import ConformanceRunRequest, SuiteError, SuiteResult
from registry.directory import Registry
from registry.identity import GATEWAY, Statements
from registry.records import AgentRecord


async def run_suite(
    registry: Registry,
    outbound: Outbound,
    statements: Statements,
    record: AgentRecord,
    request: ConformanceRunRequest,
    earlier_report: dict[str, Any] | None,
) -> SuiteResult:
    from conformance.clients import ProbeClients
    from conformance.earlier import with_earlier_failures, with_one_exchange_a_check
    from conformance.options import Options, Scenario
    from conformance.report import ConformanceReport
    from conformance.suite import judge

    binding = record.binding
    ca = binding.credential.tls.ca if binding and binding.credential.tls else None
    anonymous = outbound.client(  # It sends no credential, but must still trust the agent's private CA.
        trusted_host=record.trusted_hosts,
        credential=Credential.model_validate({"tls": {"ca": ca}}) if ca else None,
        credential_origins=binding.origins if binding else (),
    )
    urls = [interface.url for interface in record.card.supported_interfaces]
    known = registry.http(record).with_headers(statements.headers(record, GATEWAY), urls)
    identified = record.settings.identity or record.header_binding or (binding and binding.credential.kinds)
    scenario = Scenario(prompt=request.prompt) if request.prompt else Scenario()
    source = record.settings.url or record.settings.card or {}
    if record.settings.endpoint or record.settings.pool:  # The suite must judge the address that is called.
        source = record.card.replace(signatures=[]).to_dict()
    async with outbound.without_reuse() as connections:
        callers = ProbeClients(anonymous.through(connections), known.through(connections) if identified else None)
        report = await judge(source, callers, Options(scenario=scenario, read_only=request.read_only))
    if report.error:
        raise SuiteError(report.error.detail, with_one_exchange_a_check(report).model_dump(mode="json"))
    if (verdict := record.conformance) and not request.fresh:
        earlier = ConformanceReport.model_validate(earlier_report) if earlier_report else None
        report = with_earlier_failures(report, earlier, verdict.failed, to_time(verdict.ran_at))
    failed = tuple(check.id for check in report.checks if check.blocks)
    return SuiteResult(failed, report.partial, with_one_exchange_a_check(report).model_dump(mode="json"))
