"""A trap with continuous states and actions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from offtrail.envs.traps.base import AGENT, FLOOR, PRIZE, WALL, Trap, whole

SPEED, GAP, GOAL_WIDTH = 0.05, 0.25, 0.12
_TILES = 60


class Snake(Trap):
    """A point in the unit square. Walls cut it into bands, joined by gaps at alternate ends.

    Args:
        units: Multiplies the two observed coordinates, whose space is then unbounded.
        inertia: The share of its velocity that the point keeps. If above 0, the velocity is observed.
        wind: The standard deviation of a random push, as a share of the top speed.
    """

    def __init__(
        self,
        bands: int = 4,
        units: Sequence[float] | None = None,
        inertia: float = 0.0,
        wind: float = 0.0,
        time_limit: int = 200,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(time_limit, render_mode)
        self.bands, self.inertia, self.wind = whole("bands", bands, 1, 10), inertia, wind
        self.units = np.array([*(units or (1, 1)), *(1, 1) * bool(inertia)], np.float32)
        low, high = (-np.inf, np.inf) if units else (-1 if inertia else 0, 1)
        self.observation_space = Box(low, high, self.units.shape, np.float32)
        self.action_space = Box(-1, 1, (2,), np.float32)

    def begin(self) -> None:
        self.x, self.y = self.np_random.uniform(0.06, 0.1, 2).tolist()
        self.vx = self.vy = 0.0

    def move(self, action: Any) -> tuple[float, bool, bool]:
        kept = self.inertia
        self.vx = kept * self.vx + (1 - kept) * min(1.0, max(-1.0, float(action[0])))
        self.vy = kept * self.vy + (1 - kept) * min(1.0, max(-1.0, float(action[1])))
        gust_x, gust_y = self.np_random.normal(0, self.wind, 2).tolist() if self.wind else (0.0, 0.0)
        self.x = min(1.0, max(0.0, self.x + SPEED * (self.vx + gust_x)))
        y = min(1.0, max(0.0, self.y + SPEED * (self.vy + gust_y)))
        before, after = self._band(self.y), self._band(y)
        if before == after or self._in_gap(self.x, min(before, after)):
            self.y = y
        success = self._at_goal(self.x, self.y)
        return success, success, success

    def observe(self) -> np.ndarray:
        return np.array((self.x, self.y, self.vx, self.vy)[: len(self.units)], np.float32) * self.units

    def draw(self) -> np.ndarray:
        centres = ((np.arange(_TILES) + 0.5) / _TILES).tolist()
        tiles = np.array([[PRIZE if self._at_goal(x, y) else FLOOR for x in centres] for y in centres])
        for band in range(self.bands - 1):
            tiles[_TILES * (band + 1) // self.bands, [not self._in_gap(x, band) for x in centres]] = WALL
        x, y = int(self.x * (_TILES - 2)), int(self.y * (_TILES - 2))
        tiles[y : y + 2, x : x + 2] = AGENT
        return tiles

    def _band(self, y: float) -> int:
        return min(self.bands - 1, int(y * self.bands))

    @staticmethod
    def _in_gap(x: float, lower_band: int) -> bool:
        return x < GAP if lower_band % 2 else x > 1 - GAP

    def _at_goal(self, x: float, y: float) -> bool:
        return self._band(y) == self.bands - 1 and (x > 1 - GOAL_WIDTH if self.bands % 2 else x < GOAL_WIDTH)
