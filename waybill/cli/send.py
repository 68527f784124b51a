"""`waybill send`."""

import contextlib
import json
import sys
import uuid
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from waybill.client import GatewayClient, connect, task_path
from waybill.terminal import Failure, note

SaveOption = Annotated[Path | None, typer.Option(metavar="FOLDER", help="Write the files in the answer here.")]
EventsOption = Annotated[bool, typer.Option("--json", help="Print each A2A event as a line of JSON.")]


def command(
    agent: Annotated[str, typer.Argument(help="The agent's name, from `waybill agents list`.")],
    text: Annotated[str, typer.Argument(help="The message, or - to read it from standard input.")] = "",
    task: Annotated[str, typer.Option(metavar="ID", help="Answer or add to this task.")] = "",
    context: Annotated[str, typer.Option(metavar="ID", help="Start a task in this conversation.")] = "",
    file: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="Attach a file. May be repeated.")] = None,
    data: Annotated[str | None, typer.Option(metavar="JSON", help="Attach structured data.")] = None,
    workspace: Annotated[str, typer.Option(metavar="NAME", help="The workspace that pays, if you have several.")] = "",
    save: SaveOption = None,
    as_json: EventsOption = False,
) -> None:
    """Give an agent a task, and stream its answer.

    On a terminal, you are asked the agent's questions. The exit code is 0 if the task completed, 3 if it waits for
    you, and 1 otherwise.
    """
    from a2a_wire.types import Message, Part, Role, TaskState
    from gateway.rules.file_urls import INLINE_BYTES
    from waybill.cli.event_printer import EventPrinter
    from waybill.cli.files import file_parts, saver
    from waybill.cli.streams import load_task, send_message

    text = _read_input() if text == "-" else text
    if not text and not file and data is None:
        raise Failure("There is nothing to send. Give some text, --file or --data.")
    last = [] if data is None else [Part(**_data_part(data))]
    client, room = replace(connect(), workspace=workspace), INLINE_BYTES - len(json.dumps([text, data])) * 3 // 4
    parts = [*([Part(text=text)] if text else []), *file_parts(client, file or [], room), *last]
    printer = EventPrinter(as_json=as_json, save=saver(client, save), load=partial(load_task, client))
    try:
        while parts:
            message = Message(
                message_id=str(uuid.uuid4()), role=Role.USER, parts=parts, task_id=task.strip(), context_id=context
            )
            for number, event in enumerate(send_message(client, agent, message)):
                printer.add(event, known=bool(task) and number == 0)
            task = printer.task_id
            stored = _stored_task(client, task)
            printer.show_warnings(stored.get("warnings"))
            asks = printer.state is TaskState.INPUT_REQUIRED and not as_json and _has_terminal()
            parts = [Part(text=answer)] if asks and (answer := _ask()) else []
    except KeyboardInterrupt:
        if printer.task_id:
            note(f"\nThe task goes on. `waybill tasks watch {printer.task_id}` follows it; `cancel` stops it.")
        raise typer.Exit(130) from None
    finally:
        printer.finish()

    if printer.state is TaskState.INPUT_REQUIRED and not as_json:
        note(f"To answer: waybill send {agent} 'ANSWER' --task {task}")
    if printer.state is TaskState.AUTH_REQUIRED and not as_json:
        reply = "" if stored.get("hold") else f", or waybill send {agent} 'Done' --task {task}"
        note(f"Once that is done: waybill tasks watch {task}{reply}")
    raise typer.Exit(printer.exit_code)


def _stored_task(client: GatewayClient, task_id: str) -> dict[str, Any]:
    """Has what a stream's events lack: later warnings, and who holds the task. The answer stands without them."""
    with contextlib.suppress(Failure):
        return dict(client.get(task_path(task_id))) if task_id else {}
    return {}


def _read_input() -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Failure("Standard input is not UTF-8 text. Send other content with --file.") from None


def _data_part(text: str) -> dict[str, Any]:
    try:
        data = json.loads(text.removeprefix("\ufeff"))
        json.dumps(data, allow_nan=False)
    except (ValueError, RecursionError) as error:
        raise Failure(f"""--data is not JSON ({error}). Quote it like this: --data '{{"count": 2}}'""") from None
    return {"data": data, "media_type": "application/json"}


def _has_terminal() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def _ask() -> str:
    """An empty answer leaves the task waiting."""
    typer.echo("> ", nl=False, err=True)
    return sys.stdin.readline().strip()
