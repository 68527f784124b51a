"""The `waybill` command. Its modules import what is heavy inside their commands, so that it starts quickly."""

import io
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from waybill.cli import (
    agents,
    audit,
    card,
    config,
    conformance,
    db,
    demo,
    health,
    keys,
    mcp,
    mock,
    partners,
    send,
    serve,
    tasks,
    usage,
    workspaces,
)
from waybill.locations import SettingsError
from waybill.terminal import Failure, note, say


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


app.command("serve")(serve.command)
app.command("health")(health.command)
app.command("demo")(demo.command)
app.command("send")(send.command)
app.command("usage")(usage.command)
app.command("mcp")(mcp.command)
app.command("conformance")(conformance.command)
app.command("mock")(mock.command)
app.add_typer(agents.app, name="agents")
app.add_typer(tasks.app, name="tasks")
app.add_typer(keys.app, name="keys")
app.add_typer(workspaces.app, name="workspaces")
app.add_typer(partners.app, name="partners")
app.add_typer(audit.app, name="audit")
app.add_typer(card.app, name="card")
app.add_typer(config.app, name="config")
app.add_typer(db.app, name="db")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # An agent may answer in a script that the terminal lacks.
    app(prog_name="waybill")
