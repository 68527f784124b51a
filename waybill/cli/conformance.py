"""`waybill conformance`: judge any live A2A agent. It needs no server."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from waybill.cli import conformance_files as files
from waybill.terminal import CANNOT_RUN, Failure, JsonOption, note, print_json, print_table, say

if TYPE_CHECKING:
    from conformance.options import Options
    from conformance.report import ConformanceReport

VerboseOption = Annotated[bool, typer.Option("--verbose", "-v", help="Show passes, and each failure in full.")]

_LOOPBACK = {"localhost", "127.0.0.1", "::1"}


def _option(text: str, metavar: str, **more: Any) -> Any:
    return typer.Option(help=text, metavar=metavar, show_default=False, **more)


def command(
    url: Annotated[str | None, typer.Argument(help="The agent's address, or its card's.", metavar="URL")] = None,
    bearer: Annotated[str | None, _option("A bearer token.", "TOKEN", envvar="A2A_BEARER")] = None,
    header: Annotated[list[str] | None, _option("A credential header, or A2A_HEADER.", "'NAME: VALUE'")] = None,
    other_bearer: Annotated[
        str | None, _option("A second caller's token, to test isolation.", "TOKEN", envvar="A2A_OTHER_BEARER")
    ] = None,
    other_header: Annotated[
        list[str] | None, _option("A second caller's header, or A2A_OTHER_HEADER.", "'NAME: VALUE'")
    ] = None,
    also_host: Annotated[
        list[str] | None, _option("Another host of the agent's, to trust and send credentials to.", "HOST")
    ] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Send no message, so start no work.")] = False,
    prompt: Annotated[str | None, _option("A message that the agent completes quickly.", "TEXT")] = None,
    scenario: Annotated[
        Path | None, _option("A TOML file of waivers, and of prompts that draw a question or a long task.", "FILE")
    ] = None,
    only: Annotated[list[str] | None, _option("Run only this check, group or pattern.", "CHECK")] = None,
    waive: Annotated[list[str] | None, _option("Let this check fail, for this reason.", "CHECK=REASON")] = None,
    baseline: Annotated[Path | None, _option("Fail only on what is not in this file.", "FILE")] = None,
    write_baseline: Annotated[Path | None, _option("Record the MUST failures here, and exit 0.", "FILE")] = None,
    timeout: Annotated[float, typer.Option(help="The limit for one request.", metavar="SECONDS")] = 30,
    grace: Annotated[float, typer.Option(help="The limit for what is due at once.", metavar="SECONDS")] = 5,
    webhook_url: Annotated[str | None, _option("Where a remote agent can reach the push receiver.", "URL")] = None,
    webhook_listen: Annotated[str, typer.Option(help="Where it listens.", metavar="HOST:PORT")] = "127.0.0.1:0",
    junit: Annotated[Path | None, _option("Also write JUnit XML.", "FILE")] = None,
    html: Annotated[Path | None, _option("Also write an HTML page.", "FILE")] = None,
    as_json: JsonOption = False,
    verbose: VerboseOption = False,
    show_list: Annotated[bool, typer.Option("--list", help="List the checks and exit.")] = False,
) -> None:
    """Judge a live agent against the A2A spec.

    Exits 0 if no MUST failed, waivers and the baseline aside, 1 if one did, and 2 if the agent could not be judged.
    """
    import asyncio

    if show_list:
        return _list(as_json)
    if not url:
        raise Failure("Give the agent's URL, as in `waybill conformance https://agent.example.com`.", CANNOT_RUN)
    if baseline and write_baseline:
        raise Failure("Give --baseline to compare with a file, or --write-baseline to update it, not both.", CANNOT_RUN)
    files.check_writable(junit, html, write_baseline)
    known = files.read_baseline(baseline or write_baseline, must_exist=bool(baseline))
    prompts, waivers = files.read_scenario(scenario)
    waivers |= {name: reason or "no reason given" for name, _, reason in (w.partition("=") for w in waive or ())}

    host, _, port = webhook_listen.rpartition(":")
    options = _options(
        scenario=prompts | ({} if prompt is None else {"prompt": prompt}),
        read_only=read_only,
        only=[pattern for listed in only or () for pattern in listed.split(",")],
        waivers=waivers,
        timeout=timeout,
        grace=grace,
        webhook_url=webhook_url,
        webhook_host=host.strip("[]") or "127.0.0.1",
        webhook_port=port,
    )
    credentials = _headers(bearer, header, "A2A_HEADER"), _headers(other_bearer, other_header, "A2A_OTHER_HEADER")
    if credentials[1] and credentials[0] == credentials[1]:
        raise Failure("Both callers have the same credential. Isolation takes two different ones.", CANNOT_RUN)
    with _progress() as progress:
        report = asyncio.run(_run(url.strip(), also_host or [], credentials, options, progress))
    if write_baseline and not report.error:
        known = known.updated_by(report)
        files.write_baseline(write_baseline, known)
        note(f"Wrote {write_baseline}. Commit it, and pass it as --baseline.")
    if baseline or write_baseline:
        report = known.applied_to(report)
    print_report(report, as_json=as_json, verbose=verbose)
    files.write_reports(report, junit=junit, html=html)
    if report.error:
        raise Failure(report.error.detail, CANNOT_RUN)
    raise typer.Exit(0 if report.passed else 1)


def _list(as_json: bool) -> None:
    from conformance.checks import CHECKS
    from conformance.unchecked import UNCHECKED

    columns = ("id", "level", "section", "requirement")
    rows = [(each.id, each.level.value, each.cited, each.requirement) for each in CHECKS]
    if as_json:
        checks = [dict(zip(columns, row, strict=True)) for row in rows]
        print_json({"checks": checks, "unseen": [each._asdict() for each in UNCHECKED]})
    else:
        print_table(columns, rows)


async def _run(
    url: str,
    also: list[str],
    credentials: tuple[dict[str, str], dict[str, str]],
    options: "Options",
    progress: Callable[[int, int], None],
) -> "ConformanceReport":
    from conformance.clients import ProbeClients, WithHeaders, host_of, is_loopback
    from conformance.report import CannotRun
    from conformance.suite import judge
    from foundation.egress import EgressSettings
    from foundation.outbound import Outbound

    host = host_of(url)
    if "://" not in url:
        url = f"{'http' if is_loopback(host) else 'https'}://{url}"
    hosts = {host, *map(host_of, also), *(_LOOPBACK if host in _LOOPBACK else ())}
    try:
        egress = EgressSettings(allow=sorted(hosts))
    except ValueError:
        raise Failure("That address names no host. Give one such as https://agent.example.com.", CANNOT_RUN) from None
    async with Outbound(egress, reuse=False) as outbound:
        client, tls_only = outbound.client(trusted_host=host), url.lower().startswith("https:")
        first, second = (WithHeaders(client, each, hosts, tls_only=tls_only) if each else None for each in credentials)
        try:
            return await judge(url, ProbeClients(client, first, second), options, progress)
        except CannotRun as error:
            raise Failure(str(error), CANNOT_RUN) from None


def _options(**given: Any) -> "Options":
    from pydantic import ValidationError

    from conformance.options import Options, Scenario

    try:
        return Options(**given)
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        if name != "scenario":
            flag = "webhook-listen" if name == "webhook_port" else name.replace("_", "-")
            raise Failure(f"--{flag}: {first['msg']}.", CANNOT_RUN) from None
        keys = ", ".join([*Scenario.model_fields, "waivers"])
        problem = f"is not one of {keys}" if first["type"] == "extra_forbidden" else "has to be some text or a table"
        raise Failure(f"The scenario's {first['loc'][1]!r} {problem}.", CANNOT_RUN) from None


def _headers(bearer: str | None, lines: list[str] | None, variable: str) -> dict[str, str]:
    given = lines or os.environ.get(variable, "").strip().splitlines()
    if bearer := re.sub(r"(?i)^bearer\s+", "", (bearer or "").strip()):
        given = [*given, f"Authorization: Bearer {bearer}"]
    headers = {}
    for line in given:
        if not (found := re.fullmatch(r"([A-Za-z0-9_-]+) *: *([!-~][ -~]*)", line.strip())):
            raise Failure("A credential cannot be sent as a header. Write 'Name: value', in ASCII.", CANNOT_RUN)
        headers[found[1]] = found[2]
    return headers


@contextmanager
def _progress() -> Iterator[Callable[[int, int], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Probing the agent", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def print_report(report: "ConformanceReport", *, as_json: bool, verbose: bool) -> None:
    from conformance.formats import terminal

    if as_json:
        print_json(report.model_dump(mode="json"))
    elif report.checks or (report.error and report.error.reply):  # Else the error's one line says it all.
        for line, colour in terminal.lines(report, verbose=verbose):
            say(line, color=colour)
