"""The agents' vectors, packed so that ranking them all is a few array operations."""

from collections.abc import Mapping
from itertools import repeat
from typing import Final

import numpy as np

from registry.search.embedding import Vectors
from registry.search.index import Ranking

UNRELATED: Final = 0.1
"""A cosine up to this counts as none."""
_KEYWORD_SHARE: Final = 0.1
_BLOCK_ROWS: Final = 2048


class VectorTable:
    """Several rows for each agent. It grows a block at a time, so no vector is ever copied. Use it from one thread."""

    def __init__(self, dimensions: int) -> None:
        self._dimensions = dimensions
        self._blocks: list[Vectors] = []
        self._rows: dict[str, list[int]] = {}
        self._free: list[int] = []
        # An agent's score is gathered in the place of its first row.
        self._place_of_agent: dict[str, int] = {}
        self._place_of_row = np.empty(0, dtype=np.intp)
        self._agent_at = np.empty(0, dtype=object)

    def put(self, agent_id: str, vectors: Vectors) -> None:
        self.remove(agent_id)
        rows = self._rows[agent_id] = [self._store(vector) for vector in vectors]
        self._place_of_agent[agent_id] = self._place_of_row[rows] = rows[0]
        self._agent_at[rows[0]] = agent_id

    def remove(self, agent_id: str) -> None:
        self._place_of_agent.pop(agent_id, None)
        for row in self._rows.pop(agent_id, ()):
            self._row(row)[:] = 0
            self._free.append(row)

    def rank(self, query: Vectors, keywords: Mapping[str, float], top_keyword: float) -> Ranking:
        """By each agent's best cosine with the query, and a little by its keyword score as a share of the top one."""
        nearest = np.zeros(len(self._agent_at), dtype=np.float32)
        if self._blocks:
            # Not `@`, which hands so large a product to BLAS and its threads.
            cosines = np.concatenate([np.vecdot(block, query) for block in self._blocks])
            np.maximum.at(nearest, self._place_of_row, cosines)
        scores = (1 - _KEYWORD_SHARE) * np.where(nearest > UNRELATED, nearest, 0).astype(float)

        matched = np.array(list(keywords), dtype=object)
        shares = np.fromiter(keywords.values(), float) / top_keyword
        places = np.fromiter(map(self._place_of_agent.get, keywords, repeat(-1)), np.intp)
        embedded = places >= 0
        # An agent that is still to be embedded is taken to be as near in meaning as it is in words.
        guessed = shares[~embedded] * ((scores.max(initial=0) or 1 - _KEYWORD_SHARE) + _KEYWORD_SHARE)
        scores[places[embedded]] += _KEYWORD_SHARE * shares[embedded]

        found = np.flatnonzero(scores)
        agents = np.concatenate([self._agent_at[found], matched[~embedded]])
        scores = np.concatenate([scores[found], guessed])
        order = np.argsort(-scores)
        return zip(agents[order].tolist(), scores[order].tolist(), strict=True)

    def cosines(self, agent_id: str, query: Vectors) -> list[float]:
        return [float(self._row(row) @ query) for row in self._rows.get(agent_id, ())]

    def _store(self, vector: Vectors) -> int:
        if not self._free:
            new_rows = np.arange(len(self._agent_at), len(self._agent_at) + _BLOCK_ROWS)
            self._blocks.append(np.zeros((_BLOCK_ROWS, self._dimensions), dtype=np.float32))
            self._free += reversed(new_rows.tolist())
            self._place_of_row = np.concatenate([self._place_of_row, new_rows])
            self._agent_at = np.concatenate([self._agent_at, np.empty(_BLOCK_ROWS, dtype=object)])
        row = self._free.pop()
        self._row(row)[:] = vector
        return row

    def _row(self, row: int) -> Vectors:
        vector: Vectors = self._blocks[row // _BLOCK_ROWS][row % _BLOCK_ROWS]
        return vector
