"""Writes the manual's reference of commands and routes from the code: python -m tests.waybill.reference"""

import asyncio
import tempfile

from typer.main import get_command

from foundation.api import CALLERS, CALLERS_AND_MONITORS, PUBLIC
from tests.support.programs import ROOT
from waybill.assembly import assemble
from waybill.cli import app
from waybill.server.application import all_routes
from waybill.settings import Settings

MARK = "<!-- The rest is written by `python -m tests.waybill.reference`. -->\n"
OBVIOUS = ("Print JSON, for programs.", "Do not ask first.", "The task's id.", "The workspace's name.")
"""Help that many commands share. What it describes is shown in the heading alone."""


def commands(command=None, words=()):
    """Every command that does something, by its words."""
    command = command or get_command(app)
    if not hasattr(command, "commands"):
        return {" ".join(words): command}
    below = [commands(child, (*words, name)) for name, child in command.commands.items()]
    return {name: leaf for each in below for name, leaf in each.items()}


def served():
    """The JSON endpoints, and the paths of all the other routes."""

    async def look(folder):
        async with assemble(Settings(data_dir=folder, egress={"public": False})) as parts:
            paths = {route.path_format for route in all_routes(parts)}
            return parts.endpoints, paths - {endpoint.path for endpoint in parts.endpoints}

    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(look(folder))


def pages(endpoints):
    """What each page should hold."""
    written = {"docs/reference/commands.md": _commands(), "docs/reference/routes.md": _routes(endpoints)}
    return {name: (ROOT / name).read_text().partition(MARK)[0] + MARK + text for name, text in written.items()}


def _commands():
    text = ""
    for name, command in commands().items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        options = [each for each in command.params if each not in arguments]
        plain = [each for each in options if each.help in OBVIOUS]
        usage = " ".join(["waybill", name, *map(_argument, arguments), *(f"[{each.opts[0]}]" for each in plain)])
        text += f"\n## `{usage}`\n\n{' '.join(command.help.split())}\n"
        rows = [(_argument(each), each.help) for each in arguments if each.help not in (None, *OBVIOUS)]
        rows += [_option(each) for each in options if each not in plain]
        text += "\n" * bool(rows) + "".join(f"- `{form}`: {meaning}\n" for form, meaning in rows)
    return text


def _argument(argument):
    word = argument.metavar or argument.name.upper() + ("..." if argument.nargs == -1 else "")
    return word if argument.required else f"[{word}]"


def _option(option):
    value = option.metavar or option.name.upper()
    form = " / ".join([*option.opts, *option.secondary_opts]) + ("" if option.is_flag else f" {value}")
    default = f" [default: {option.default}]" if option.default and not option.is_flag else ""
    return form, f"{option.help or ''}{default}".strip()


def _routes(endpoints):
    def who(roles):
        return {PUBLIC: "none", CALLERS: "any", CALLERS_AND_MONITORS: "any, monitor"}.get(roles) or ", ".join(
            sorted(roles)
        )

    text = ""
    for title, managing in (("The management API", True), ("Cards, catalogs, files and metrics", False)):
        text += f"\n## {title}\n\n| route | key | what it does |\n|---|---|---|\n"
        for each in sorted(endpoints, key=lambda each: each.path):
            if each.path.startswith("/api/") == managing and each.method != "OPTIONS":
                text += f"| `{each.method} {each.path}` | {who(each.roles)} | {each.summary} |\n"
    return text


if __name__ == "__main__":
    for name, text in pages(served()[0]).items():
        (ROOT / name).write_text(text)
