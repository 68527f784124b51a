"""Prints the text of a task's answer on standard output, as it arrives."""

import sys

from a2a_wire.types import Artifact, ArtifactUpdate
from gateway.answer import Answer
from gateway.running_text import RunningText
from waybill.terminal import note, say


class AnswerPrinter:
    def __init__(self) -> None:
        self._text = RunningText()
        self._line_is_open = False

    def add_chunk(self, update: ArtifactUpdate, artifact: Artifact, *, is_new: bool) -> None:
        self._write(self._text.add(update, artifact, is_new=is_new))

    def show(self, answer: Answer) -> None:
        """Prints what is still to print. What has been printed cannot be taken back, so a changed text comes whole."""
        rest = self._text.catch_up(answer)
        if rest.starts_again:
            self.end_line()
            note("(the answer starts again)")
        self._write(rest.text)

    def make_room(self) -> None:
        """Before a remark on standard error. Only a terminal gets a line break, which is no part of the answer."""
        if sys.stdout.isatty():
            self.end_line()

    def end_line(self) -> None:
        if self._line_is_open:
            say()
            self._line_is_open = False

    def _write(self, text: str) -> None:
        if text:
            say(text, end="")
            self._line_is_open = not text.endswith("\n")
