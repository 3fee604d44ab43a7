"""Traps that one sequence of actions solves, and any other fails."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from offtrail.envs.traps.base import AGENT, FLOOR, PRIZE, WALL, Trap, whole


class DeepSea(Trap):
    """Osband et al. 2019. The agent sinks one row a step, and only moving right in every row pays.

    Each move to the right costs 0.01 / size. Which action goes right differs from cell to cell.
    """

    def __init__(self, size: int = 10, mapping_seed: int = 42, render_mode: str | None = None) -> None:
        self.size = size = whole("size", size, 2, 1000)
        super().__init__(size, render_mode)
        rng = np.random.default_rng(whole("mapping_seed", mapping_seed, 0, 2**63))
        self.rightward = rng.integers(2, size=(size, size)).tolist()
        self.observation_space, self.action_space = Box(0, 1, (size**2,), np.float32), Discrete(2)

    def begin(self) -> None:
        self.row = self.column = 0

    def move(self, action: Any) -> tuple[float, bool, bool]:
        right, edge = int(action) == self.rightward[self.row][self.column], self.size - 1
        success = right and self.column == edge
        self.row += 1
        self.column = min(self.column + 1, edge) if right else max(self.column - 1, 0)
        return success - 0.01 / self.size * right, self.row > edge, success

    def observe(self) -> np.ndarray:
        code = np.zeros(self.size**2, np.float32)
        if self.row < self.size:
            code[self.row * self.size + self.column] = 1
        return code

    def draw(self) -> np.ndarray:
        tiles = np.where(np.tri(self.size, dtype=bool), FLOOR, WALL)
        tiles[-1, -1] = PRIZE
        tiles[min(self.row, self.size - 1), self.column] = AGENT
        return tiles


class Lock(Trap):
    """A combination lock. One of four actions turns the next wheel, and the others reset every wheel."""

    def __init__(self, size: int = 20, mapping_seed: int = 42, render_mode: str | None = None) -> None:
        self.size = size = whole("size", size, 1, 10_000)
        super().__init__(3 * size, render_mode)
        rng = np.random.default_rng(whole("mapping_seed", mapping_seed, 0, 2**63))
        self.combination = rng.integers(4, size=size).tolist()
        self.observation_space, self.action_space = Discrete(size + 1), Discrete(4)

    def begin(self) -> None:
        self.turned = 0

    def move(self, action: Any) -> tuple[float, bool, bool]:
        self.turned = self.turned + 1 if action == self.combination[self.turned] else 0
        opened = self.turned == self.size
        return opened, opened, opened

    def observe(self) -> int:
        return self.turned

    def draw(self) -> np.ndarray:
        tiles = np.full((1, self.size + 1), FLOOR)
        tiles[0, -1], tiles[0, self.turned] = PRIZE, AGENT
        return tiles
