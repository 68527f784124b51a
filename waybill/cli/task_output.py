"""How `waybill tasks` shows a task, a list of tasks and a tree."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from waybill.cli.times import show_time
from waybill.terminal import one_line, print_fields, print_json, print_table, say

if TYPE_CHECKING:
    from waybill.cli.event_printer import EventPrinter

_HOLDS = {"approval": "awaiting approval", "person": "with a person"}


def print_task(found: Any, printer: "EventPrinter", *, as_json: bool) -> None:
    """For a task as `GET /api/v1/tasks/{id}` gives it."""
    from a2a_wire.types import Message, Part, Role, Task
    from gateway.answer import answer_of, read_conversation
    from waybill.cli.event_printer import describe

    task = Task.model_validate(found["task"])
    if as_json:
        print_json(found)
    else:
        print_fields(
            {
                "Task": found["id"],
                "Agent": _agent(found),
                "Caller": found["callerLabel"],
                "Acts for": found["actsFor"],
                "State": state_of(found),
                "Last event": found["seq"],
                "Context": found["contextId"],
                "Parent": found["parentId"],
                "Reason": found["reason"],
                "Started": show_time(found["createdAt"]),
                "Took" if found["endedAt"] else "Age": f"{found['seconds']:,.1f} s",
                "Deadline": show_time(found["deadline"]),
                "Spent": _amount(found["spent"], zeros=False),
                "Budget": _amount(found["budget"]),
                "Repairs": ", ".join(found.get("repairs", ())),
            }
        )
        say()
        for message in read_conversation(task):
            speaker = "caller" if message.role is Role.USER else "agent "
            print_fields({speaker: " ".join(map(describe, message.parts))})
        if found["pending"]:
            say(f"\nOnce approved, {found['activeAgent']} is sent", bold=True)
            say("\n".join(describe(part).rstrip() for part in Message.model_validate(found["pending"]).parts))
            for metadata in filter(None, [found["pending"].get("metadata"), found["pendingMetadata"]]):
                say(f"metadata: {json.dumps(metadata, ensure_ascii=False)}")
        if held := found.get("pendingResult"):
            say("\nOnce approved, the caller is shown", bold=True)
            say(" ".join(describe(Part.model_validate(part)) for each in held for part in each["parts"]))
        for decision in found.get("decisions", ()):
            print_fields({"policy": "{policy}: {action} on {phase} for {agent}. {reason}".format_map(decision)})
    answer = answer_of(task)
    if not as_json:
        for earlier in answer.earlier:
            print_fields({"earlier": " ".join(map(describe, earlier.parts))})
        if answer.passages:
            say("\nAnswer", bold=True)
    printer.show_answer(answer)
    printer.end_line()
    printer.show_warnings(found.get("warnings"))


def print_tasks(tasks: list[Any]) -> None:
    rows = [
        [task["id"], _agent(task), task["callerLabel"], state_of(task), show_time(task["updatedAt"])] for task in tasks
    ]
    headings = ["task", "agent", "caller", "state", "updated"]
    if any("summary" in task for task in tasks):
        headings.append("request")
        rows = [[*row, one_line(task["summary"], 60)] for row, task in zip(rows, tasks, strict=True)]
    print_table(headings, rows)


def _agent(task: Any) -> str:
    return " → ".join(leg["agent"] for leg in task["legs"]) or task["agent"]


def state_of(task: Any) -> str:
    remarks = [
        task["terminationReason"],
        _HOLDS.get(task["hold"]),
        task["paused"] and "paused",
        task["direct"] and "direct",
    ]
    return f"{task['state']} ({', '.join(filter(None, remarks))})" if any(remarks) else str(task["state"])


def _amount(amount: Any, *, zeros: bool = True) -> str:
    forms = {"usd": "${:,.6g}", "tokens": "{:,} tokens", "tasks": "{:,} tasks"}
    given = [unit for unit in forms if amount[unit] or (zeros and amount[unit] == 0)]
    return ", ".join(forms[unit].format(amount[unit]) for unit in given)


def tree_lines(node: Any, lead: str, indent: str) -> Iterator[str]:
    spent, left = _amount(node["spent"], zeros=False), _amount(node["budgetLeft"])
    facts = [
        _agent(node),
        state_of(node),
        node["parentId"] and node["kind"],
        f"{node['seconds']:,.1f} s",
        spent and f"spent {spent}",
        left and f"left {left}",
        node["id"],
    ]
    yield lead + "  ".join(filter(None, facts))
    remarks = {"reason": node["reason"], "stop when": node["stopCondition"], "status": node["detail"]}
    for name, text in remarks.items():
        if text:
            yield f"{indent}{'│' if node['children'] else ' '}  {name}: {one_line(text, 200)}"
    for child in node["children"]:
        last = child is node["children"][-1]
        yield from tree_lines(child, indent + ("└─ " if last else "├─ "), indent + ("   " if last else "│  "))
