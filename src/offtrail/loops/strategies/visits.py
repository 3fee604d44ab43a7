"""Where the agent went and where the bonus paid, in phases of training."""

from typing import Any

import numpy as np

from offtrail.core.state import state_keys
from offtrail.core.transitions import Step
from offtrail.envs.autoreset import successor_info
from offtrail.loops.strategy import Effect, Files, Strategy
from offtrail.replay.rollout import Rollout

MOST_PHASES = 16


class VisitMap(Strategy):
    """Counts for each square of a grid. When there are too many phases, neighbouring ones merge.

    Attributes:
        visits: The steps that reached each square, [phase, height, width].
        bonus: The sum of their weighted bonuses.
        steps: The step at which each phase ends.
    """

    name = "visits"
    saved = state_keys("visits", "bonus", "steps", span="_span")

    def __init__(self, shape: tuple[int, int]) -> None:
        self.visits: np.ndarray = np.zeros((1, *shape), np.int64)
        self.bonus: np.ndarray = np.zeros((1, *shape))
        self.steps: np.ndarray = np.zeros(1, np.int64)
        self._span = 512

    def observe(self, step: Step) -> Effect:
        return Effect({"positions": successor_info(self.loop.collector.info, "position", step.ends)})

    def learn(self, rollout: Rollout) -> None:
        valid = rollout.steps.valid
        x, y = rollout.notes["positions"][valid].T
        self.count(x, y, rollout.bonus[valid], rollout.total_steps)

    def files(self) -> Files:
        arrays: dict[str, Any] = {"visits": self.visits, "bonus": self.bonus, "steps": self.steps}
        return {"visits.npz": lambda file: np.savez_compressed(file, **arrays)} if self.steps[-1] else {}

    def count(self, x: np.ndarray, y: np.ndarray, bonus: np.ndarray, steps: int) -> None:
        """Count visits [n], the last of which was the run's step `steps`."""
        if self.steps[-1] - (self.steps[-2] if len(self.steps) > 1 else 0) >= self._span:
            self._start_phase()
        np.add.at(self.visits[-1], (y, x), 1)
        np.add.at(self.bonus[-1], (y, x), bonus.astype(np.float64))
        self.steps[-1] = steps

    def _start_phase(self) -> None:
        if len(self.steps) == MOST_PHASES:
            self.visits, self.bonus = (maps[::2] + maps[1::2] for maps in (self.visits, self.bonus))
            self.steps = self.steps[1::2]
            self._span = int(self.steps[0])
        self.visits, self.bonus, self.steps = (
            np.concatenate([array, np.zeros_like(array[:1])])
            for array in (self.visits, self.bonus, self.steps)
        )
