"""`waybill tasks replay`."""

import difflib
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from waybill.cli.task_filters import (
    CallerOption,
    ContextOption,
    ReasonOption,
    SearchOption,
    SinceOption,
    StateOption,
    UntilOption,
    find_tasks,
    task_filters,
)
from waybill.client import GatewayClient, connect, segment, task_path
from waybill.terminal import CANNOT_RUN, Failure, JsonOption, note, one_line, print_json, say

if TYPE_CHECKING:
    from waybill.replay import Comparison, TaskOutcome

_MOST_DIFF_LINES = 40


def command(
    agent: Annotated[str, typer.Option(metavar="NAME", help="The agent to send them to.")],
    task_ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Or choose them by filters.")] = None,
    backend: Annotated[str, typer.Option(metavar="LABEL", help="Only to this backend of it, by label or URL.")] = "",
    search: SearchOption = None,
    source: Annotated[str | None, typer.Option("--from", metavar="NAME", help="Only this agent's.")] = None,
    caller: CallerOption = None,
    state: StateOption = None,
    context: ContextOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    reason: ReasonOption = None,
    limit: Annotated[int, typer.Option(min=1, help="How many the filters may choose, the latest first.")] = 20,
    seconds: Annotated[float, typer.Option(min=1, max=86400, help="The longest wait for each new task.")] = 300,
    state_only: Annotated[bool, typer.Option("--state-only", help="A changed answer does not fail the run.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Send past tasks' messages to an agent as new tasks, and compare state, answer, time and cost.

    Exits 0 if nothing differs, 1 if a state or an answer does, and 2 if the tasks could not be replayed.
    """
    from waybill.replay import Replayer

    comparisons: list[Comparison] = []
    try:
        client = connect()
        filters = task_filters(search, source, caller, state, context, since, until, reason)
        chosen = _choose(client, task_ids or [], filters, limit)
        client.get(f"/agents/{segment(agent)}/.well-known/agent-card.json")
        _confirm(len(chosen), f"{agent}'s backend {backend}" if backend else agent, yes=yes)
        replayer = Replayer(client, agent, backend, seconds)
        for task_id in chosen:
            comparisons.append(replayer.replay(task_id))
            if not as_json:
                _print_comparison(comparisons[-1])
    except Failure as failure:
        raise Failure(str(failure), CANNOT_RUN) from None
    finally:
        if comparisons:
            _print_as_json(comparisons) if as_json else _print_totals(comparisons)
    failed = any("state" in each.differences if state_only else each.differences for each in comparisons)
    raise typer.Exit(1 if failed else 0)


def _choose(client: GatewayClient, task_ids: list[str], filters: dict[str, Any], limit: int) -> list[str]:
    """Oldest first. A task that cannot be compared is an error if it was named, and is otherwise left out."""
    from waybill.replay import REPLAY_OF, why_not_replayable

    if bool(task_ids) == any(filters.values()):
        raise Failure("Give either the ids of tasks, or filters such as --from NAME.")
    named = bool(task_ids)
    if not named:
        found = find_tasks(client, filters, limit, lambda task: not task["reason"].startswith(REPLAY_OF))
        task_ids = [task["id"] for task in found["tasks"]]
        if found["next"]:
            note(f"These are the latest {limit}. Raise --limit for more.")
    chosen = set()
    for task_id in task_ids:
        task = client.get(task_path(task_id))
        if not (why := why_not_replayable(client, task)):
            chosen.add(task["id"])
        elif named:
            raise Failure(f"Task {task['id']} cannot be replayed: {why}.")
        else:
            note(f"Task {task['id']} is left out: {why}.")
    if not chosen:
        raise Failure("No task that can be replayed matches. `waybill tasks list` shows what there is.")
    return sorted(chosen)


def _confirm(count: int, where: str, *, yes: bool) -> None:
    plan = f"This starts {count} real {'task' if count == 1 else 'tasks'} at {where}, which may act and may cost money."
    if not (yes or sys.stdin.isatty()):
        raise Failure(f"{plan} Nothing was sent. Pass --yes to go on.")
    note(plan, color="yellow")
    if not (yes or typer.confirm("Go on?", err=True)):
        raise Failure("Nothing was sent.")


def _print_comparison(comparison: "Comparison") -> None:
    before, after, differences = comparison.before, comparison.after, comparison.differences
    verdict = "CHANGED" if differences else "same"
    say(f"{verdict:<8}{before.id} → {after.id}", color="red" if differences else "green")
    state = f"{before.state} → {after.state}" if "state" in differences else after.state
    say(f"        {state}, {_figures([before], [after])}")
    if "state" in differences and after.status:
        say(f"        status: {one_line(after.status, 300)}")
    if comparison.unsent:
        say(f"        The new task never asked for {comparison.unsent} of the original's later messages.")
    diff = list(difflib.unified_diff(before.answer.splitlines(), after.answer.splitlines(), n=1, lineterm=""))[3:]
    for line in diff[:_MOST_DIFF_LINES]:
        say(
            f"        {'…' if line[0] == '@' else f'{line[0]} {line[1:]}'}",
            color={"-": "red", "+": "green"}.get(line[0]),
        )
    if len(diff) > _MOST_DIFF_LINES:
        say(f"        … and {len(diff) - _MOST_DIFF_LINES:,} more lines. --json gives both answers whole.")


def _print_totals(comparisons: list["Comparison"]) -> None:
    changed = sum(bool(each.differences) for each in comparisons)
    figures = _figures([each.before for each in comparisons], [each.after for each in comparisons])
    say(f"\n{changed} of {len(comparisons)} changed. In all: {figures}", bold=True)


def _figures(before: list["TaskOutcome"], after: list["TaskOutcome"]) -> str:
    figures = []
    for name, form in {"seconds": "{:,.2f} s", "usd": "${:,.6g}", "tokens": "{:,} tokens"}.items():
        totals = [sum(getattr(outcome, name) for outcome in side) for side in (before, after)]
        if any(totals):
            figures.append(" → ".join(map(form.format, totals)))
    return ", ".join(figures)


def _print_as_json(comparisons: list["Comparison"]) -> None:
    rows = [asdict(each) | {"differences": each.differences} for each in comparisons]
    print_json({"replays": rows, "changed": sum(bool(row["differences"]) for row in rows)})
