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
    """A distance is the fewest moves to the ending, so loops drop out and shortcuts come in.

    Attributes:
        distances: By key, for the cells from which a way to the ending is known.
    """

    def __init__(self) -> None:
        self.distances = {ENDING: 0}
        self._sources: dict[int, list[int]] = {}  # of the moves into each cell

    def add(self, keys: Sequence[int]) -> None:
        """Take in the cells that an episode crossed, in order. It may end in `ENDING`."""
        cells = [key for key in keys if key != NOWHERE]
        for target, source in pairwise(reversed(cells)):
            self._add_move(source, target)

    def state_dict(self) -> dict[str, Any]:
        moves = [(source, target) for target, sources in self._sources.items() for source in sources]
        return {"moves": np.array(moves, np.int64).reshape(-1, 2)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.distances, self._sources = {ENDING: 0}, {}
        for source, target in state["moves"].tolist():
            self._add_move(source, target)

    def _add_move(self, source: int, target: int) -> None:
        if source == target or source in self._sources.setdefault(target, []):
            return
        self._sources[target].append(source)
        nearer = deque([target] if target in self.distances else [])
        while nearer:
            distance = self.distances[cell := nearer.popleft()] + 1
            for earlier in self._sources.get(cell, ()):
                if distance < self.distances.get(earlier, np.inf):
                    self.distances[earlier] = distance
                    nearer.append(earlier)
