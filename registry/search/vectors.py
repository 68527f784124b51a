"""The agents' vectors, packed so that a query is a few matrix products."""

from typing import Final

import numpy as np

from registry.search.embedding import Vectors

_BLOCK_ROWS: Final = 2048


class VectorTable:
    """Several rows for each agent. It grows a block at a time, so nothing is ever copied. Use it from one thread."""

    def __init__(self, dimensions: int) -> None:
        self._dimensions = dimensions
        self._blocks: list[Vectors] = []
        self._owners: list[str] = []
        self._rows: dict[str, list[int]] = {}
        self._free: list[int] = []

    def put(self, agent_id: str, vectors: Vectors) -> None:
        self.remove(agent_id)
        self._rows[agent_id] = [self._store(agent_id, vector) for vector in vectors]

    def remove(self, agent_id: str) -> None:
        for row in self._rows.pop(agent_id, ()):
            self._row(row)[:] = 0
            self._free.append(row)

    def similar(self, query: Vectors, floor: float) -> dict[str, float]:
        """Each agent's best cosine with the query, where that is above `floor`."""
        if not self._blocks:
            return {}
        # Not `@`, which hands so large a product to BLAS and its threads.
        cosines = np.concatenate([np.vecdot(block, query) for block in self._blocks])
        rows = np.flatnonzero(cosines > floor)
        rows = rows[np.argsort(cosines[rows])]
        # In rising order, so an agent's best row is the one that stays.
        return dict(zip(map(self._owners.__getitem__, rows.tolist()), cosines[rows].tolist(), strict=True))

    def cosines(self, agent_id: str, query: Vectors) -> list[float]:
        return [float(self._row(row) @ query) for row in self._rows.get(agent_id, ())]

    def _store(self, agent_id: str, vector: Vectors) -> int:
        if not self._free:
            self._blocks.append(np.zeros((_BLOCK_ROWS, self._dimensions), dtype=np.float32))
            self._free += reversed(range(len(self._owners), len(self._owners) + _BLOCK_ROWS))
            self._owners += [""] * _BLOCK_ROWS
        row = self._free.pop()
        self._row(row)[:] = vector
        self._owners[row] = agent_id
        return row

    def _row(self, row: int) -> Vectors:
        vector: Vectors = self._blocks[row // _BLOCK_ROWS][row % _BLOCK_ROWS]
        return vector
