"""`waybill mock`."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from waybill.client import Refused, connect, segment
from waybill.terminal import Failure, note, say, treat_sigterm_as_ctrl_c, warn

if TYPE_CHECKING:
    from a2a_wire.types import Part
    from waybill.mock.script import Script


def command(
    script: Annotated[Path | None, typer.Option(metavar="FILE", help="Play this TOML script.")] = None,
    from_task: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Play a task that the gateway recorded. May be repeated.")
    ] = None,
    write: Annotated[
        Path | None, typer.Option(metavar="FILE", help="With --from-task: write the script here, and serve nothing.")
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The HTTP port. 0 is any free one.")] = 8710,
    grpc_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="The gRPC port. By default, any free one.")
    ] = None,
) -> None:
    """Serve an A2A agent that plays a script or a recorded task, in every dialect. Its URL is on standard output."""
    import asyncio

    from waybill.mock.script import Script, read_script

    if bool(script) == bool(from_task):
        raise Failure("Give either --script FILE or --from-task ID.")
    if write and not from_task:
        raise Failure("--write keeps a recorded task as a script, so it goes with --from-task.")
    if write:
        _write(_record(from_task or []), write)
        return
    played = read_script(script) if script else Script.model_validate(_record(from_task or []))
    treat_sigterm_as_ctrl_c()
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(_serve(played, host, port, grpc_port))


async def _serve(script: "Script", host: str, port: int, grpc_port: int | None) -> None:
    import asyncio

    from waybill.mock.server import serve_mock

    async with serve_mock(script, host=host, port=port, grpc_port=grpc_port, log=note) as url:
        note(f"Serving a mock of {script.name}. Ctrl-C stops it.")
        say(url)
        await asyncio.Event().wait()


def _record(task_ids: list[str]) -> dict[str, Any]:
    from a2a_wire.lifecycle import RESTING
    from waybill.mock.recorded import script_of
    from waybill.recordings import is_at_gateway, load_recording, with_file_inline

    client = connect()
    recordings = [load_recording(client, task_id) for task_id in task_ids]
    for each in recordings:
        if each.task.status.state not in RESTING or each.view["hold"]:
            raise Failure(f"Task {each.task.id} is not over yet. `waybill tasks wait {each.task.id}` waits for it.")
    card = {"name": recordings[0].view["agent"]}
    with contextlib.suppress(Refused):  # The agent may have been removed.
        card = client.get(f"/agents/{segment(card['name'])}/.well-known/agent-card.json")

    def inline(part: "Part") -> "Part":
        if is_at_gateway(part := with_file_inline(client, part)):
            warn(f"{part.url} stays a URL: the file is gone, or is over 64 MiB.")
        return part

    return script_of(recordings, card, inline)


def _write(script: dict[str, Any], path: Path) -> None:
    import tomli_w

    try:
        with path.open("xb") as file:
            tomli_w.dump(script, file, indent=2)
    except FileExistsError:
        raise Failure(f"{path} exists already. Delete it first, or name another file.") from None
    except OSError as error:
        raise Failure(f"Cannot write {path}: {error.strerror}.") from None
    note(f"Wrote {path}. It holds what the agent said, so read it before you commit it.")
    note(f"To play it: waybill mock --script {path}")
