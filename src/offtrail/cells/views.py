"""Cells for MiniGrid that read only the agent's own view."""

import numpy as np

from offtrail.cells.base import Cells, Info
from offtrail.envs.grid.codes import VIEW
from offtrail.kernels.hashing import hash_rows

NEAR_ROWS = 3


class ViewCells(Cells):
    """The nearest three rows of the view, or at level 1 all of it.

    A region is what the agent carries and the tile ahead, so that rare encounters get attention.
    """

    name = "view"
    steps_per_cell, levels = 1.0, 2

    def keys(self, rows: np.ndarray, info: Info) -> np.ndarray:
        views = rows.reshape(-1, VIEW, VIEW, 3)
        return hash_rows(rows if self.level else views[:, :, -NEAR_ROWS:].reshape(len(rows), -1))

    def locate(self, rows: np.ndarray, info: Info) -> tuple[np.ndarray, np.ndarray]:
        at_hand = rows.reshape(-1, VIEW, VIEW * 3)[:, VIEW // 2, -6:]
        return self.keys(rows, info), hash_rows(at_hand)
