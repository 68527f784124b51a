"""Starts a gateway, a supplier and a scripted model, and runs every example of the programs that are named."""

import json
import signal
import sys
import textwrap
from pathlib import Path

from examples.frameworks.harness.agents import check_agent, check_old_agent
from examples.frameworks.harness.callers import check_caller, check_host
from examples.frameworks.harness.checks import Services
from examples.frameworks.harness.coders import check_coder
from examples.frameworks.harness.model_server import serve_model
from examples.frameworks.harness.programs import EXAMPLES, HARNESS, INTERPRETERS, serve
from waybill.demo.gateway import start_gateway
from waybill.terminal import Failure, say

CHECKS = {"serve_a2a": check_agent, "serve_a2a_01": check_old_agent, "mcp_host": check_host, "acp_agent": check_coder}
"""By the example's file name. Any other example is a caller."""


def main(names: list[str]) -> int:
    results = []
    with start_gateway() as gateway, serve_model() as model, serve(HARNESS / "supplier.py", {}) as (supplier, url):
        services = Services(gateway.admin(), supplier, model)
        services.admin.post("/api/v1/agents", {"name": "supplier", "url": url})
        for name in names:
            say(f"{name}: {versions(EXAMPLES / name)}", bold=True)
            results += [
                run(services, file) for file in sorted((EXAMPLES / name).iterdir()) if file.suffix in INTERPRETERS
            ]
    say(f"{sum(results)} of {len(results)} examples passed.", bold=True)
    return 0 if results and all(results) else 1


def run(services: Services, script: Path) -> bool:
    say(f"  {script.name:<20}", end="")
    try:
        outcome = CHECKS.get(script.stem, check_caller)(services, script)
    except Failure as failure:
        say("FAILED", color="red")
        say(textwrap.indent(str(failure), "    "))
        return False
    say("passed  ", color="green", end="")
    say(outcome)
    return True


def versions(folder: Path) -> str:
    """The pins of the packages that the examples ask for by name."""
    if (folder / "package.json").exists():
        return ", ".join(map(" ".join, json.loads((folder / "package.json").read_bytes())["dependencies"].items()))
    wanted, pins = ((folder / f"requirements.{kind}").read_text(encoding="utf-8") for kind in ("in", "txt"))
    packages = {line.partition("[")[0] for line in wanted.split()}
    return ", ".join(pin.replace("==", " ") for pin in pins.split() if "==" in pin and pin.split("==")[0] in packages)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that what was started is stopped.
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
    except Failure as failure:
        sys.exit(str(failure))
