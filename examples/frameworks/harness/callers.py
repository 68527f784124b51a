"""Checks the programs that call an agent through the gateway. None of them learns where the supplier is."""

import re
from pathlib import Path

from examples.frameworks.harness.checks import Services, check, latest_task, variables_for
from examples.frameworks.harness.programs import EXAMPLES, start
from waybill.client import DEFAULT_URL
from waybill.terminal import Failure

MCP_DOCS = EXAMPLES.parents[1] / "docs/guides/mcp-hosts.md"
HOST_TITLES = {"claude-code": "Claude Code", "codex": "Codex", "gemini-cli": "Gemini CLI", "opencode": "opencode"}
"""What the docs call each host."""


def check_caller(services: Services, script: Path) -> str:
    """It must answer the supplier's question within one task, and print the quote."""
    caller = services.new_caller()
    with start(script, [], variables_for(caller)) as example:
        example.finish()
        quote: str = latest_task(caller, of=1)["answer"]["text"]
        check(quote in services.supplier.output.splitlines(), f"The supplier never said {quote!r}.")
        check(quote in _last_line(example.output), f"Its last line should hold {quote!r}.")
    return quote


def check_host(services: Services, script: Path) -> str:
    """It must do the same with the config that the docs give, and also show its model what is in the files."""
    caller, model = services.new_caller(), services.model
    path, snippet = _documented_config(HOST_TITLES[script.parent.name])
    variables = {"WAYBILL_KEY": caller.key or "", "MODEL_URL": model.url, **model.as_proxy}
    earlier = services.supplier.output
    model.refused.clear()
    with start(script, ["Buy 500 bolts."], variables, {path: snippet.replace(DEFAULT_URL, caller.url)}) as host:
        host.finish()
        latest_task(caller, of=1)
        expected = "; ".join(services.supplier.output.removeprefix(earlier).splitlines())
        check(_last_line(host.output) == expected, f"Its last line should be {expected!r}.")
        check(not model.refused, f"It tried to reach {', '.join(model.refused)}. Turn that off in offline.env.")
    return expected


def _documented_config(title: str) -> tuple[str, str]:
    """The path and the text of a host's config file."""
    pattern = rf"^\*\*{title}\*\*, in `(.+?)`.*?^```\w+\n(.*?)^```"
    if found := re.search(pattern, MCP_DOCS.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE):
        return found[1], found[2]
    raise Failure(f"{MCP_DOCS} has no snippet that starts with: **{title}**, in `FILE`")


def _last_line(output: str) -> str:
    return output.rstrip().rpartition("\n")[2]
