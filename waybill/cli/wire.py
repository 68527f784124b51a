"""`waybill tasks wire`."""

import base64
import re
import shlex
from typing import Annotated, Any

import typer

from waybill.cli.task_filters import TaskIdArgument
from waybill.cli.times import show_time
from waybill.client import connect, task_path
from waybill.terminal import Failure, JsonOption, note, print_json, safe, say

_HIDDEN = re.compile(r"\*{3,}$")
_SET_BY_CURL = frozenset({"host", "content-length", "accept-encoding", "user-agent", "connection"})
_OF_THAT_CALL = frozenset({"baggage", "tracestate", "traceparent"})


def command(
    task_id: TaskIdArgument,
    exchange: Annotated[int | None, typer.Option(metavar="N", min=1, help="Only this exchange.")] = None,
    curl: Annotated[bool, typer.Option("--curl", help="Print a command that repeats it, or else the first.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the raw requests and replies of a task whose agent has `capture_seconds`, and the repairs to each."""
    wire = connect().get(task_path(task_id, "wire"))
    chosen = [each for each in wire["exchanges"] if exchange in (None, each["number"])]
    if not chosen and (curl or exchange):
        numbers = ", ".join(str(each["number"]) for each in wire["exchanges"])
        raise Failure(wire["note"] or f"The task has no exchange {exchange}. It has {numbers}.")
    if curl:
        say(curl_command(chosen[0]))
    elif as_json:
        print_json(wire | {"exchanges": chosen})
    else:
        for each in chosen:
            _print_exchange(each)
        _print_repairs(wire["repairs"])
        if wire["note"]:
            note(wire["note"])


def curl_command(exchange: Any) -> str:
    """For a POSIX shell. Each hidden header or query value is read from a variable, which must be set."""
    request, body = exchange["request"], exchange["request"]["body"]
    if body["cut"] or body["withheld"]:
        raise Failure(f"The request cannot be repeated. {body['withheld'] or 'It was too large to be kept whole.'}")
    headers = [pair for pair in request["headers"] if pair[0].lower() not in _SET_BY_CURL | _OF_THAT_CALL]
    address, mark, query = request["url"].partition("?")
    pairs = [_word(pair, pair.partition("=")[0]) for pair in query.split("&")] if query else []
    url = shlex.quote(address + mark) + "'&'".join(pairs)
    data = base64.b64decode(body["base64"]) if body["base64"] else body["text"].encode()
    words = [f"curl -sS -N --globoff -X {shlex.quote(request['method'])} {url}"]
    if exchange["binding"] == "GRPC":
        data = b"\0" + len(data).to_bytes(4) + data
        words.append("--http2-prior-knowledge -H 'content-type: application/grpc' -H 'te: trailers' --output -")
    words += [f"-H {_word(f'{name}: {value}', name)}" for name, value in headers]
    if exchange["binding"] == "GRPC" or body["base64"] or safe(body["text"]) != body["text"]:
        words = [f"echo {base64.b64encode(data).decode()} | base64 -d | {words[0]}", *words[1:], "--data-binary @-"]
    elif data:  # Through a pipe, since one argument holds at most 128 KiB.
        words = [f"printf %s {shlex.quote(body['text'])} | {words[0]}", *words[1:], "--data-binary @-"]
    return " \\\n  ".join(words)


def _word(text: str, name: str) -> str:
    if not (hidden := _HIDDEN.search(text)):
        return shlex.quote(text)
    variable = "A2A_" + re.sub(r"\W", "_", name, flags=re.ASCII).upper()
    return f'{shlex.quote(text[: hidden.start()])}"${{{variable}?}}"'


def _print_exchange(exchange: Any) -> None:
    request, reply = exchange["request"], exchange["reply"]
    dialect = f"A2A {exchange['version']} {exchange['binding']}"
    title = [f"Exchange {exchange['number']}", exchange["agent"], exchange["operation"], dialect]
    say("  ".join([*title, show_time(exchange["startedAt"])]), bold=True)
    _print_lines(0, ">", [f"{request['method']} {request['url']}", *map(": ".join, request["headers"])])
    _print_body(None, ">", request["body"])
    if reply:
        _print_lines(reply["seconds"], "<", [str(reply["status"] or "gRPC"), *map(": ".join, reply["headers"])])
        for frame in reply["frames"]:
            if frame["omittedBefore"]:
                _remark(f"{frame['omittedBefore']:,} frames were not kept.")
            _print_body(frame["seconds"], "<", frame)
            if not frame["parsed"]:
                _remark("This arrived, and was not read as an event.")
            if frame["repairs"]:
                _remark(f"repaired: {', '.join(frame['repairs'])}")
    _print_lines(exchange["seconds"], "*", [exchange["outcome"]])
    if exchange["repairs"]:
        _remark(f"repaired: {', '.join(exchange['repairs'])}")
    say()


def _print_body(seconds: float | None, mark: str, body: Any) -> None:
    if body["size"] or seconds is not None:
        _print_lines(seconds, mark, (body["text"].rstrip("\r\n") or f"({body['size']:,} bytes)").split("\n"))
    if body["cut"]:
        _remark(f"This is the start of {body['size']:,} bytes.")
    if body["withheld"]:
        _remark(f"Its {body['size']:,} bytes are withheld. {body['withheld']}")


def _print_lines(seconds: float | None, mark: str, lines: list[str]) -> None:
    for number, line in enumerate(lines):
        time = "" if number or seconds is None else f"{seconds:.3f}"
        say(f"{time:>8} {mark} {line.removesuffix(chr(13))}")


def _remark(text: str) -> None:
    say(f"{'':>8} ! {text}", color="yellow")


def _print_repairs(kinds: list[str]) -> None:
    from gateway.repairs import REPAIRS

    say("What the gateway repaired in this task" if kinds else "The gateway repaired nothing in this task.", bold=True)
    for kind in kinds:
        say(f"  {kind}: {REPAIRS.get(kind, '')}")
