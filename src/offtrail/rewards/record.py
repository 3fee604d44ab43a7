"""The steps that `watch` has seen and `compute` has not."""

import numpy as np

from offtrail.core.arrays import check_shape
from offtrail.core.errors import InputError
from offtrail.core.memory import check_fits
from offtrail.core.transitions import Step
from offtrail.rewards.batch import fetch


class Record:
    """Copies of packed vector steps [env, ...], in order."""

    def __init__(self) -> None:
        self.steps: list[Step] = []

    def add(self, step: Step) -> None:
        if self.steps:
            check_shape(step.valid, self.steps[0].valid.shape, "rewards")
        if len(self.steps) % 256 == 255:
            size = 4 * len(self.steps) * step.observations.nbytes
            check_fits(size, "The record of watched steps", "Call compute() after every rollout.")
        self.steps.append(Step(*(field.copy() for field in step)))

    def stacked(self) -> Step:
        if not self.steps:
            raise InputError("compute() needs samples, or steps recorded by watch().")
        return Step.stack(self.steps)

    def cut(self, mask: np.ndarray) -> np.ndarray:
        """Truncate the last real step of each env in `mask`. Returns the envs that have none here."""
        for step in reversed(self.steps):
            step.truncateds[mask & step.valid] = True
            mask = mask & ~step.valid
        return mask

    def state_dict(self) -> list[Step]:
        return self.steps

    def load_state_dict(self, state: list[Step]) -> None:
        self.steps = [Step(*map(fetch, step)) for step in state]
