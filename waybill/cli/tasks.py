"""`waybill tasks`: looking at tasks, and what an operator does to them."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import typer

from waybill.cli import replay, wire
from waybill.cli.send import EventsOption, SaveOption
from waybill.cli.task_filters import (
    CallerOption,
    ContextOption,
    ReasonOption,
    SearchOption,
    SinceOption,
    StateOption,
    TaskIdArgument,
    UntilOption,
    find_tasks,
    task_filters,
)
from waybill.cli.task_output import print_task, print_tasks, state_of, tree_lines
from waybill.client import connect, task_path
from waybill.terminal import Failure, JsonOption, note, print_json, say

app = typer.Typer(help="List, follow and steer tasks.", no_args_is_help=True)

IfSeqOption = Annotated[
    int | None, typer.Option(metavar="N", min=0, help="Only if the task has not changed since its event N.")
]


@app.command("list")
def list_tasks(
    search: SearchOption = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's.")] = None,
    caller: CallerOption = None,
    state: StateOption = None,
    context: ContextOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    reason: ReasonOption = None,
    held: Annotated[bool, typer.Option("--held", help="Only those that wait for an approval or a person.")] = False,
    limit: Annotated[int, typer.Option(min=1, help="How many to show.")] = 20,
    as_json: JsonOption = False,
) -> None:
    """List tasks, the most recently updated first."""
    filters = task_filters(search, agent, caller, state, context, since, until, reason) | {"held": held or None}
    found = find_tasks(connect(), filters, limit)
    if as_json:
        print_json(found)
    elif found["tasks"]:
        print_tasks(found["tasks"])
        if found["next"]:
            total = f"{'more than ' * found['totalIsCapped']}{found['total']:,}"
            note(f"These are {len(found['tasks']):,} of {total}. Raise --limit to see more.")
    else:
        note("No task matches." if any(filters.values()) else "No tasks yet. Start one with `waybill send AGENT TEXT`.")


@app.command()
def show(task_id: TaskIdArgument, save: SaveOption = None, as_json: JsonOption = False) -> None:
    """Show a task: its state, its conversation and its answer."""
    from waybill.cli.event_printer import EventPrinter
    from waybill.cli.files import saver

    client = connect()
    found = client.get(task_path(task_id))
    print_task(found, EventPrinter(as_json=as_json, save=saver(client, save)), as_json=as_json)


@app.command()
def watch(task_id: TaskIdArgument, save: SaveOption = None, as_json: EventsOption = False) -> None:
    """Replay a task from its start, and follow it until it ends. The exit code is 0 if it completed."""
    from waybill.cli.event_printer import EventPrinter
    from waybill.cli.files import saver
    from waybill.cli.streams import load_task, watch_task

    client = connect()
    past = client.get(task_path(task_id))["seq"]
    printer = EventPrinter(as_json=as_json, save=saver(client, save), load=partial(load_task, client), replayed=past)
    try:
        for event in watch_task(client, task_id):
            printer.add(event)
    finally:
        printer.finish()
    raise typer.Exit(printer.exit_code)


@app.command()
def wait(
    task_ids: Annotated[list[str], typer.Argument(metavar="ID...")],
    first: Annotated[bool, typer.Option("--any", help="Wait for the first of them, not for all.")] = False,
    seconds: Annotated[float, typer.Option(min=0, max=3600, help="The longest wait.")] = 3600,
    as_json: JsonOption = False,
) -> None:
    """Wait until tasks end or ask something. The exit code is 1 if the time runs out first."""
    body = {"taskIds": task_ids, "mode": "any" if first else "all", "seconds": seconds}
    waited = replace(connect(), read_timeout=seconds + 60).post("/api/v1/tasks/wait", body)
    if as_json:
        print_json(waited)
    else:
        print_tasks(waited["tasks"])
    if not (any if first else all)(task["state"] not in ("submitted", "working") for task in waited["tasks"]):
        raise Failure(f"Still at work after {seconds:g} s. Wait again, or raise --seconds.")


@app.command()
def tree(
    task_id: TaskIdArgument,
    export: Annotated[bool, typer.Option("--export", help="Print JSON with every event of every task.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show a task and everything that was delegated below it."""
    top = connect().get(task_path(task_id, "export" if export else "tree"))
    if as_json or export:
        print_json(top)
        return
    for line in tree_lines(top, "", ""):
        say(line)


app.command("wire")(wire.command)
app.command("replay")(replay.command)


@app.command()
def cancel(task_id: TaskIdArgument, as_json: JsonOption = False) -> None:
    """Cancel a task, and all that it has delegated."""
    _act(task_id, "cancel", None, as_json)


@app.command()
def delete(
    task_id: TaskIdArgument,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Delete a finished task for good, with all that was delegated below it."""
    client = connect()
    if not yes:
        typer.confirm(f"Delete task {task_id!r} and all below it?", abort=True, err=True)
    client.delete(task_path(task_id))
    if as_json:
        print_json({"id": task_id, "deleted": True})
    else:
        say(f"Deleted task {task_id}.")


@app.command()
def approve(task_id: TaskIdArgument, if_seq: IfSeqOption = None, as_json: JsonOption = False) -> None:
    """Let a held task go to its agent."""
    _act(task_id, "approve", {"ifSeq": if_seq}, as_json)


@app.command()
def deny(
    task_id: TaskIdArgument,
    reason: Annotated[str, typer.Option(help="What to tell the caller.")] = "",
    if_seq: IfSeqOption = None,
    as_json: JsonOption = False,
) -> None:
    """Reject a held task without sending it."""
    _act(task_id, "deny", {"reason": reason, "ifSeq": if_seq}, as_json)


@app.command()
def answer(task_id: TaskIdArgument, text: str, if_seq: IfSeqOption = None, as_json: JsonOption = False) -> None:
    """Answer a task's question in its caller's place."""
    _act(task_id, "answer", {"text": text, "ifSeq": if_seq}, as_json)


@app.command()
def take_over(task_id: TaskIdArgument, as_json: JsonOption = False) -> None:
    """Take a task from its agent, for a person to finish."""
    _act(task_id, "take-over", None, as_json)


@app.command()
def finish(
    task_id: TaskIdArgument,
    text: Annotated[str, typer.Argument(help="The result, or why the task failed.")],
    failed: Annotated[bool, typer.Option("--failed", help="End it as failed.")] = False,
    if_seq: IfSeqOption = None,
    as_json: JsonOption = False,
) -> None:
    """End a task that is with a person."""
    _act(task_id, "finish", {"text": text, "state": "failed" if failed else "completed", "ifSeq": if_seq}, as_json)


@app.command()
def pause(task_id: TaskIdArgument, as_json: JsonOption = False) -> None:
    """Hold back new messages for a task and all below it."""
    _act(task_id, "pause", None, as_json)


@app.command()
def resume(task_id: TaskIdArgument, as_json: JsonOption = False) -> None:
    """Send what a pause has held back."""
    _act(task_id, "resume", None, as_json)


@app.command()
def budget(
    task_id: TaskIdArgument,
    usd: Annotated[float | None, typer.Option(min=0, max=1e9, help="Dollars.")] = None,
    tokens: Annotated[int | None, typer.Option(min=0, help="Tokens.")] = None,
    tasks: Annotated[int | None, typer.Option(min=0, help="Tasks below it.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Lower a task's budget. If more than that has been spent, the task fails."""
    if usd is tokens is tasks is None:
        raise Failure("Give the new budget with --usd, --tokens or --tasks.")
    _act(task_id, "budget", {"usd": usd, "tokens": tokens, "tasks": tasks}, as_json)


def _act(task_id: str, act: str, body: Any, as_json: bool) -> None:
    task = connect().post(task_path(task_id, act), body)
    if as_json:
        print_json(task)
    else:
        say(f"Task {task['id']} is {state_of(task)}.")
