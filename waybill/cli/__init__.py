"""The `waybill` command. Its modules import what is heavy inside their commands, so that it starts quickly."""

import io
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from waybill.cli.output import Failure, note, say
from waybill.locations import SettingsError


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (Failure, SettingsError) as error:
            note(f"Error: {error}", color="red")
            raise typer.Exit(error.exit_code if isinstance(error, Failure) else 1) from None


app = typer.Typer(
    name="waybill",
    cls=_Commands,
    help="An A2A gateway and agent registry that owns each task. New here? Run `waybill demo`.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"waybill {version('a2a-waybill')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


for _name in ("serve", "demo", "send", "mcp", "conformance", "agents", "tasks", "keys", "audit", "card", "db"):
    if find_spec(f"waybill.cli.{_name}"):
        _module = import_module(f"waybill.cli.{_name}")
        if hasattr(_module, "app"):
            app.add_typer(_module.app, name=_name)
        else:
            app.command(_name)(_module.command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # An agent may answer in a script that the terminal lacks.
    app(prog_name="waybill")
