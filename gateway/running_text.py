"""Gives the text of an answer piece by piece, for a reader that cannot take back what it has been given. No I/O."""

from typing import NamedTuple

from a2a_wire.types import Artifact, ArtifactUpdate
from gateway.answer import Answer, is_file, is_prose, spoken_parts, starts_anew


class Remainder(NamedTuple):
    text: str
    starts_again: bool
    """What was given before is not the start of the answer, so `text` is all of it."""


class RunningText:
    """`catch_up` has the last word. `add` only runs ahead of it, and stops when it cannot tell what is to come."""

    def __init__(self) -> None:
        self._given: list[str] = []
        self._passage: list[str] = []
        """The chunks so far of the artifact that is being given."""
        self._names: list[str] = []
        self._seen: set[str] = set()
        self._ahead = True

    def add(self, update: ArtifactUpdate, artifact: Artifact, *, is_new: bool) -> str:
        """What the chunk adds to the text. `artifact` has the name and the metadata of the one that it belongs to."""
        name = artifact.name or artifact.artifact_id
        parts = spoken_parts(update.artifact.replace(metadata=artifact.metadata))
        text = "".join(part.text or "" for part in parts if is_prose(part))
        continues = self._names[-1:] == [name]
        replaces = starts_anew(artifact) if is_new else not update.append
        repeats = continues and is_new and self._is_passage(text)
        has_text_file = any(part.text is not None and is_file(part) for part in parts)
        if replaces or repeats or has_text_file or (text and not continues and name in self._seen):
            self._ahead = False
        if not (self._ahead and text):
            return ""
        gap = "\n\n" if self._given and not continues else ""
        if not continues:
            self._names, self._passage = [name], []
            self._seen.add(name)
        self._passage.append(text)
        self._given.append(gap + text)
        return gap + text

    def catch_up(self, answer: Answer) -> Remainder:
        text, given = answer.text, "".join(self._given)
        self._given = [text] if text else []
        passages = [passage for passage in answer.passages if passage.text]
        self._names = [passage.name or passage.id for passage in passages]
        self._seen, self._passage, self._ahead = set(self._names), [each.text for each in passages[-1:]], True
        return Remainder(text.removeprefix(given), starts_again=not text.startswith(given))

    def _is_passage(self, text: str) -> bool:
        return (
            0 < len(self._passage) <= len(text) and text.startswith(self._passage[0]) and text == "".join(self._passage)
        )
