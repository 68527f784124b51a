"""The texts that stand for an agent, and the vectors that are made of their embeddings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Final, Self

import numpy as np

from agent_cards.model import AgentCard
from registry.search.embedding import Vectors, unpacked
from registry.search.terms import spaced

MAX_SKILLS: Final = 64
_DESCRIPTION_WEIGHT: Final = 2
_EXAMPLE_WEIGHT: Final = 0.7


@dataclass(frozen=True, slots=True)
class Passages:
    description: str
    skills: dict[str, str]
    """By the skill's id."""
    examples: tuple[str, ...]

    @classmethod
    def of(cls, card: AgentCard, examples: Sequence[str]) -> Self:
        skills = {}
        for skill in card.skills[:MAX_SKILLS]:
            details = " ".join([skill.description, ", ".join(skill.tags), *skill.examples])
            skills[skill.id] = f"{spaced(skill.name[:200])}: {details[:2000].strip()}"
        return cls(f"{spaced(card.name[:200])}: {card.description[:2000]}", skills, tuple(examples))

    @property
    def texts(self) -> list[str]:
        return [*self.skills.values(), self.description, *self.examples]

    def vectors(self, embeddings: Mapping[str, bytes]) -> Vectors:
        """The skills' come first, in order.

        The mean of the description and the examples finds new requests best, since what is particular to each example
        cancels out. An example alone counts for less, which is enough for a request that is nearly the same.
        """
        rows = unpacked([embeddings[text] for text in self.texts])
        if not self.examples:
            return rows
        description, examples = rows[len(self.skills)], rows[len(self.skills) + 1 :]
        total = _DESCRIPTION_WEIGHT * description + examples.sum(axis=0)
        examples *= _EXAMPLE_WEIGHT
        return np.vstack([rows, total / np.linalg.norm(total)])
