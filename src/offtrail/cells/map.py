"""The map: cells, the moves seen between them, and how far each cell is from an ending."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from offtrail.cells.base import NOWHERE
from offtrail.core.state import Stateful

ENDING = int(NOWHERE) + 2


class Map(Stateful):
    """A distance is the least cost of moves to the ending, so loops drop out and shortcuts come in.

    Attributes:
        distances: By key, for the cells from which a way to the ending is known.
    """

    def __init__(self) -> None:
        self.distances = {ENDING: 0}
        self._sources: dict[int, dict[int, int]] = {}  # of the moves into each cell, with their costs

    def add(self, keys: Sequence[int]) -> None:
        """Take in the cells that an episode crossed, in order. It may end in `ENDING`."""
        cells = [key for key in keys if key != NOWHERE]
        for target, source in pairwise(reversed(cells)):
            self.add_move(source, target)

    def add_move(self, source: int, target: int, cost: int = 1) -> None:
        if source == target or cost >= self._sources.setdefault(target, {}).get(source, np.inf):
            return
        self._sources[target][source] = cost
        nearer = deque([target] if target in self.distances else [])
        while nearer:
            cell = nearer.popleft()
            for earlier, way in self._sources.get(cell, {}).items():
                if (distance := self.distances[cell] + way) < self.distances.get(earlier, np.inf):
                    self.distances[earlier] = distance
                    nearer.append(earlier)

    def state_dict(self) -> dict[str, Any]:
        moves = [
            (source, to, cost) for to, sources in self._sources.items() for source, cost in sources.items()
        ]
        return {"moves": np.array(moves, np.int64).reshape(-1, 3)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.distances, self._sources = {ENDING: 0}, {}
        for move in state["moves"].tolist():
            self.add_move(*move)
