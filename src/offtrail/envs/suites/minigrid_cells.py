"""Cells for MiniGrid: from the agent's own view, or with its position."""

import numpy as np

from offtrail.cells.base import Cells, Info, needed
from offtrail.envs.grid.codes import VIEW
from offtrail.kernels.hashing import hash_rows

NEAR_ROWS, REGION_SIDE = 3, 8


class ViewCells(Cells):
    """The nearest three rows of the view, or at level 1 all of it.

    A region is what the agent carries and the tile ahead, so that rare encounters get attention.
    """

    name = "view"
    steps_per_cell, levels = 1.0, 2

    def keys(self, rows: np.ndarray, info: Info) -> np.ndarray:
        return hash_rows(rows) if self.level else _near(rows)

    def locate(self, rows: np.ndarray, info: Info) -> tuple[np.ndarray, np.ndarray]:
        return self.keys(rows, info), _at_hand(rows)


class PositionCells(Cells):
    """The agent's tile, what it carries and the tile ahead. At level 1, also the nearest rows of its view.

    They tell apart the places of a large room, which look alike from inside.
    """

    name = "position"
    privileged = 'info["position"]'
    steps_per_cell, levels = 1.0, 2

    def keys(self, rows: np.ndarray, info: Info) -> np.ndarray:
        return self.locate(rows, info)[0]

    def locate(self, rows: np.ndarray, info: Info) -> tuple[np.ndarray, np.ndarray]:
        x, y = needed(info, "position", "Choose search.cell=view for this task.").T
        at_hand = _at_hand(rows)
        seen = _near(rows) if self.level else at_hand
        return seen + (x << 16) + y, at_hand + (x // REGION_SIDE << 16) + y // REGION_SIDE


def _near(rows: np.ndarray) -> np.ndarray:
    return hash_rows(rows.reshape(-1, VIEW, VIEW, 3)[:, :, -NEAR_ROWS:].reshape(len(rows), -1))


def _at_hand(rows: np.ndarray) -> np.ndarray:
    """A key for the tile ahead and the carried object, which the view shows in the agent's own tile."""
    return hash_rows(rows.reshape(-1, VIEW, VIEW * 3)[:, VIEW // 2, -6:])
