"""Finds the terms that a query does not have but may mean: longer and shorter words, other forms, and synonyms."""

from collections import Counter
from collections.abc import Iterable, Set
from functools import cached_property
from importlib.resources import files
from typing import Final

from registry.search.terms import Analyzer, Stem

_FORM_WEIGHT: Final = 0.8
_PREFIX_WEIGHT: Final = 0.5
_SYNONYM_WEIGHT: Final = 0.35
_PREFIX_LENGTH: Final = 4


class RelatedTerms:
    def __init__(self, analyzer: Analyzer) -> None:
        self._analyzer = analyzer
        self._by_prefix: dict[str, set[str]] = {}
        self._by_stem: dict[Stem, Counter[str]] = {}
        """The terms that are forms of each stem, with the number of agents in whose language they are."""
        self._languages: Counter[str] = Counter()

    def add_term(self, term: str) -> None:
        if _has_prefix(term):
            self._by_prefix.setdefault(term[:_PREFIX_LENGTH], set()).add(term)

    def remove_term(self, term: str) -> None:
        if _has_prefix(term):
            drop(self._by_prefix, term[:_PREFIX_LENGTH], term)

    def add_stems(self, stems: Iterable[tuple[Stem, str]]) -> None:
        for stem, term in stems:
            self._by_stem.setdefault(stem, Counter())[term] += 1
            self._languages[stem[0]] += 1

    def remove_stems(self, stems: Iterable[tuple[Stem, str]]) -> None:
        for stem, term in stems:
            self._languages[stem[0]] -= 1
            self._by_stem[stem] -= Counter([term])
            if not self._by_stem[stem]:
                del self._by_stem[stem]

    def of(self, text: str, terms: Set[str]) -> dict[str, float]:
        """The terms that are related to these terms of the text, each with its weight."""
        synonyms = (other for term in terms for other in self._synonyms.get(term, ()))
        # One starts with the other: "crypto" and "cryptocurrency".
        partial = (
            other
            for term in terms
            for other in self._by_prefix.get(term[:_PREFIX_LENGTH], ())
            if other.startswith(term) or term.startswith(other)
        )
        # A query is too short to tell its language by, so it is stemmed in every language that a card is in.
        stems = self._analyzer.stems(text, +self._languages)
        forms = (other for stem, term in stems if term in terms for other in self._by_stem.get(stem, ()))
        return (
            dict.fromkeys(synonyms, _SYNONYM_WEIGHT)
            | dict.fromkeys(partial, _PREFIX_WEIGHT)
            | dict.fromkeys(forms, _FORM_WEIGHT)
        )

    @cached_property
    def _synonyms(self) -> dict[str, set[str]]:
        synonyms: dict[str, set[str]] = {}
        for line in files("registry.search").joinpath("synonyms.txt").read_text(encoding="utf-8").splitlines():
            group = self._analyzer.terms(line.partition("#")[0])
            for term in group:
                synonyms.setdefault(term, set()).update(group)
        return synonyms


def drop(groups: dict[str, set[str]], key: str, member: str) -> None:
    groups[key].remove(member)
    if not groups[key]:
        del groups[key]


def _has_prefix(term: str) -> bool:
    return len(term) >= _PREFIX_LENGTH and term.isalpha()
