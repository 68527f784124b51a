"""Prints to the terminal. Every text is printed as text: no escape sequence or Rich markup in it takes effect."""

import json
import re
import signal
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, TypeAlias

import typer

JsonOption: TypeAlias = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]

CANNOT_RUN = 2
"""The exit code of a command that judges something, and could not. It exits 1 for a bad verdict."""

# Control characters (tab and newline aside), bidirectional overrides, and surrogates, which cannot be encoded.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Failure(Exception):
    """Ends the command with this text on standard error and no traceback. Name the cause and the next step."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def treat_sigterm_as_ctrl_c() -> None:
    """SIGTERM then does whatever Ctrl-C does at the time, even in a job that was started with Ctrl-C ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))


def safe(text: object) -> str:
    """The text with its control characters escaped, so that a terminal shows them instead of obeying them."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text).replace("\r\n", "\n"))


def one_line(text: object, width: int | None = None) -> str:
    line = " ".join(safe(text).split())
    return line if width is None or len(line) <= width else line[: width - 1] + "…"


def say(text: object = "", *, color: str | None = None, bold: bool = False, end: str = "\n") -> None:
    """Prints a result on standard output."""
    typer.secho(safe(text) + end, fg=color, bold=bold or None, nl=False)


def note(text: object, *, color: str | None = None) -> None:
    """Prints a remark on standard error, out of the way of a pipe."""
    typer.secho(safe(text), fg=color, dim=color is None or None, err=True)


def warn(text: object) -> None:
    note(f"Warning: {text}", color="yellow")


def print_json(value: object) -> None:
    """Prints one JSON value on one line."""
    typer.echo(json.dumps(value))


def print_fields(fields: Mapping[str, object]) -> None:
    """Prints names beside their values, leaving out the empty ones."""
    shown = {name: value for name, value in fields.items() if value not in (None, "", [], {})}
    width = max(map(len, shown), default=0) + 2
    for name, value in shown.items():
        say(name.ljust(width), bold=True, end="")
        say(str(value).replace("\n", "\n" + " " * width))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a line for each row. On a terminal the last column is cut to fit; the others stay whole, to be copied."""
    from rich.cells import cell_len

    lines = [[header.upper() for header in headers]]
    lines += [["" if cell is None else one_line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) + 2 for column in zip(*lines, strict=True)][:-1]
    room = max(typer.get_terminal_size().columns - sum(widths), 20) if sys.stdout.isatty() else None
    for number, (*cells, last) in enumerate(lines):
        padded = "".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True))
        say((padded + one_line(last, room)).rstrip(), bold=number == 0)
