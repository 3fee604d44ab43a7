"""A path made ready to learn from: the states along it, and the map around it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from offtrail.cells.base import Cells
from offtrail.cells.map import ENDING, Map
from offtrail.envs.restoring.restorers import Restorer
from offtrail.envs.restoring.starts import size_of
from offtrail.search.archive import listed, unlisted
from offtrail.search.paths import Path
from offtrail.search.walks import FIRST, Walk


@dataclass(eq=False)
class Route:
    """Episodes start at every `stride`-th step of its path.

    Attributes:
        given: Whether the user gave it. Such a route is never dropped.
        level: That of the cells on its map.
        keys: The cell before each step.
        states: A copy of the env's state at each start. There are none if it is to be replayed.
        rows: The packed observations of those states.
    """

    path: Path
    given: bool
    level: int
    keys: np.ndarray
    states: np.ndarray
    rows: np.ndarray
    map: Map

    @classmethod
    def along(
        cls, path: Path, given: bool, restorer: Restorer, cells: Cells, most_states: int, most_bytes: float
    ) -> "Route":
        """Replay a path. Its states are kept if they can be copied, and fit in `most_bytes`."""
        walk, level = Walk(restorer, path.seed), min(cells.level, 0)
        keys, states, rows = [], [], []
        for t, action in enumerate(path.actions[:, None]):
            keys.append(int(cells.map_keys(walk.last.rows, walk.last.info, level)[0]))
            if restorer.copies and t % _stride(path, most_states) == 0 and most_bytes >= 0:
                states.append(restorer.copy(FIRST))
                rows.append(walk.last.rows.copy())
                most_bytes -= size_of(states[-1][0]) + rows[-1].nbytes
            walk.step(action, 0 if path.reseeds is None else int(path.reseeds[t]))
        route = cls(path, given, level, np.array(keys), np.zeros(0), np.zeros(0), Map())
        if states and most_bytes >= 0:
            route.states, route.rows = np.concatenate(states), np.concatenate(rows)
        route.map.add([*keys, ENDING])
        return route

    @property
    def stride(self) -> int:
        return _stride(self.path, len(self.states)) if len(self.states) else 1

    @property
    def nbytes(self) -> int:
        return sum(map(size_of, self.states)) + self.rows.nbytes

    @cached_property
    def prize(self) -> float:
        """The size of its largest reward."""
        return float(abs(self.path.rewards).max())

    def distance(self, step: int) -> int:
        """How many moves the map counts from a step of the path to the ending."""
        return self.map.distances.get(int(self.keys[step]), len(self.path) - step)

    def to_state(self) -> dict[str, Any]:
        parts = {"path": self.path.to_state(), "states": listed(self.states), "map": self.map.state_dict()}
        return parts | {"given": self.given, "level": self.level, "keys": self.keys, "rows": self.rows}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Route":
        keys, states, rows = (unlisted(state[name]).copy() for name in ("keys", "states", "rows"))
        route = cls(Path(**state["path"]), state["given"], state["level"], keys, states, rows, Map())
        route.map.load_state_dict(state["map"])
        return route


def _stride(path: Path, states: int) -> int:
    return -(-len(path) // states)
