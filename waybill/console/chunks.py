"""Joins what an agent sent a token at a time under fresh ids, where only its shape says that it is one text."""

import itertools
from collections.abc import Sequence

from a2a_wire.types import Part
from gateway.answer import Passage, is_prose

_LONGEST_CHUNK = 100
_LONGEST_TOKEN = 6
_MANY_TOKENS = 8
_MANY_NAMES = 20


def is_all_prose(parts: Sequence[Part]) -> bool:
    return all(map(is_prose, parts))


def joined_messages(texts: Sequence[str]) -> str:
    """Tokens run on, and whole remarks get a line each."""
    return _run_on(texts) or "\n".join(texts)


def joined_artifacts(passages: Sequence[Passage]) -> dict[int, Passage]:
    """Each by the index of its first artifact. A few artifacts with names of their own are separate things."""
    found: dict[int, Passage] = {}
    for is_text, grouped in itertools.groupby(enumerate(passages), lambda each: is_all_prose(each[1].parts)):
        run = dict(grouped)
        is_named = any(each.name for each in run.values())
        may_join = is_text and (len(run) >= _MANY_NAMES or not is_named)
        if may_join and (text := _run_on([each.text for each in run.values()])):
            run = {min(run): Passage([Part(text=text)], id=run[min(run)].id)}
        found |= run
    return found


def is_remark(text: str) -> bool:
    """Whether it is more than a token could be."""
    return len(text.split()) > 1 or len(text) > 2 * _LONGEST_TOKEN


def _run_on(texts: Sequence[str]) -> str:
    """The one text that these are chunks of. Empty if they do not look like chunks."""
    if len(texts) < 2:
        return ""
    if len(texts) > 2 and "".join(texts[:-1]).strip() == texts[-1].strip():  # It was then sent whole.
        return texts[-1]
    mean = sum(map(len, texts)) / len(texts)
    spaced = sum(before[-1:].isspace() or after[:1].isspace() for before, after in itertools.pairwise(texts))
    has_word_breaks = 4 * spaced >= len(texts) - 1 and mean <= _LONGEST_CHUNK
    return "".join(texts) if has_word_breaks or (len(texts) >= _MANY_TOKENS and mean <= _LONGEST_TOKEN) else ""
