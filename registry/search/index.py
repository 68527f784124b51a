"""The keyword index: BM25 over each agent's names, description, skills, tags and examples."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from heapq import nlargest
from itertools import groupby
from operator import itemgetter
from typing import Final, NamedTuple, TypeAlias

from agent_cards.model import AgentCard
from registry.search.related import RelatedTerms, drop
from registry.search.terms import Analyzer, Stem

Allowed: TypeAlias = Callable[[str], bool]
WeightedTerms: TypeAlias = dict[str, float]
"""Terms, each with its weight."""
Ranking: TypeAlias = Iterator[tuple[str, float]]
"""Agents' ids and scores, best first."""

MAX_QUERY_CHARACTERS: Final = 2000
MAX_QUERY_TERMS: Final = 32
MAX_CARD_CHARACTERS: Final = 100_000
_K1: Final = 1.2
_B: Final = 0.75
_NAME_COUNT: Final = 2
# These frame a request and say little of its subject. Cards seldom use them, so rarity alone would favour them.
_FILLER: Final = "hello hi hey thanks kindly help need want like looking find give get tell show provide know let"
_FILLER_WEIGHT: Final = 0.1


class Hit(NamedTuple):
    agent_id: str
    score: float
    """From 0 to 1. It compares the hits of one query, and nothing else."""
    skill_id: str | None
    """The skill that matches best. None if the match is only in the agent's own name, description or examples."""


@dataclass(frozen=True, slots=True)
class _IndexedAgent:
    name: str
    titles: tuple[str, ...]
    terms: tuple[str, ...]
    stems: tuple[tuple[Stem, str], ...]
    skills: dict[str, tuple[str, ...]]


class SearchIndex:
    def __init__(self) -> None:
        self._analyzer = Analyzer()
        self._entries: dict[str, _IndexedAgent] = {}
        self._postings: dict[str, dict[str, int]] = {}
        self._related = RelatedTerms(self._analyzer)
        self._filler = frozenset(self._analyzer.terms(_FILLER))
        self._titled: dict[str, set[str]] = {}
        self._lengths: dict[str, int] = {}
        self._total_length = 0

    def __len__(self) -> int:
        return len(self._entries)

    def put(self, agent_id: str, name: str, card: AgentCard, examples: Sequence[str]) -> None:
        """Adds the agent, or replaces what is known of it."""
        self.remove(agent_id)
        room = MAX_CARD_CHARACTERS

        counts = Counter(dict.fromkeys(self._analyzer.terms(card.name[:200], keep_stop_words=True), _NAME_COUNT))
        registered_as = set(self._analyzer.terms(name, keep_stop_words=True)) - counts.keys()
        counted: dict[str, list[str]] = {card.name: [*counts, *registered_as]}

        def count(*texts: str) -> tuple[str, ...]:
            """A text counts once, though a skill repeats the agent's description, or its own id as its name."""
            nonlocal room
            for text in texts:
                if text not in counted and room > 0:
                    counted[text] = self._analyzer.terms(text[:room])
                    counts.update(counted[text])
                    room -= len(text)
            return tuple(term for text in dict.fromkeys(texts) for term in counted.get(text, ()))

        count(card.description, card.provider.organization if card.provider else "", *examples)
        skills = {
            skill.id: count(skill.id, skill.name, skill.description, *skill.tags, *skill.examples)
            for skill in card.skills
            if room > 0
        }

        # The name that it is registered under adds no length, so that copies of one card are equal matches.
        self._lengths[agent_id] = counts.total()
        self._total_length += counts.total()
        counts.update(dict.fromkeys(registered_as, _NAME_COUNT))

        texts = [text[:MAX_CARD_CHARACTERS] for text in counted]
        stems = tuple(self._analyzer.stems(" ".join(texts), self._analyzer.languages(texts)))
        self._related.add_stems(stems)
        titles = tuple({_title(name), _title(card.name)})
        self._entries[agent_id] = _IndexedAgent(name, titles, tuple(counts), stems, skills)
        for term, times in counts.items():
            if term not in self._postings:
                self._related.add_term(term)
            self._postings.setdefault(term, {})[agent_id] = times
        for title in titles:
            self._titled.setdefault(title, set()).add(agent_id)

    def remove(self, agent_id: str) -> None:
        entry = self._entries.pop(agent_id, None)
        if entry is None:
            return
        self._total_length -= self._lengths.pop(agent_id)
        for term in entry.terms:
            del self._postings[term][agent_id]
            if not self._postings[term]:
                del self._postings[term]
                self._related.remove_term(term)
        self._related.remove_stems(entry.stems)
        for title in entry.titles:
            drop(self._titled, title, agent_id)

    def query(self, text: str) -> WeightedTerms:
        """The text's rarest terms and their related terms, weighted. Stop words count only if it has no others."""
        text = text[:MAX_QUERY_CHARACTERS]
        terms = self._analyzer.terms(text) or self._analyzer.terms(text, keep_stop_words=True)
        # A number in a request is nearly always a quantity or a date, not what it is about.
        asked = {
            term: _FILLER_WEIGHT if term in self._filler or term.isdigit() else times
            for term, times in Counter(terms).items()
        }
        related = self._related.of(text, asked.keys() - self._filler)
        weights = {
            term: weight * math.log(1 + (len(self) - len(agents) + 0.5) / (len(agents) + 0.5))
            for term, weight in sorted((related | asked).items())
            if (agents := self._postings.get(term))
        }
        return {term: weights[term] for term in nlargest(MAX_QUERY_TERMS, weights, key=weights.__getitem__)}

    def add_scores(self, term: str, weight: float, scores: dict[str, float]) -> None:
        lengths, so_far = self._lengths, scores.get
        fixed, per_term = _K1 * (1 - _B), _K1 * _B * len(self) / max(self._total_length, 1)
        for agent_id, count in self._postings.get(term, {}).items():
            scores[agent_id] = so_far(agent_id, 0.0) + weight * count / (count + fixed + per_term * lengths[agent_id])

    def named(self, text: str) -> set[str]:
        """The agents whose name, or whose card's, is the whole text."""
        title = _title(text)
        return set(self._titled.get(title, ()) if title else ())

    def among(self, ranking: Ranking, allowed: Allowed) -> Ranking:
        """Those that are allowed. Equal scores go by name, so the order depends neither on ids nor on history."""
        for score, tied in groupby(ranking, key=itemgetter(1)):
            names = {agent_id: entry.name for agent_id, _ in tied if (entry := self._entries.get(agent_id))}
            yield from ((agent_id, score) for agent_id in sorted(names, key=names.__getitem__) if allowed(agent_id))

    def skill(self, agent_id: str, query: WeightedTerms) -> str | None:
        def score(terms: tuple[str, ...]) -> float:
            matched = Counter(filter(query.__contains__, terms))
            return sum(query[term] * count / (count + _K1) for term, count in matched.items())

        entry = self._entries.get(agent_id)
        scores = {skill_id: score(terms) for skill_id, terms in entry.skills.items()} if entry else {}
        return max(scores, key=scores.__getitem__) if any(scores.values()) else None


def _title(name: str) -> str:
    return "".join(filter(str.isalnum, name[:MAX_QUERY_CHARACTERS].casefold()))
