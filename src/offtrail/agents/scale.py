"""Scaling rewards so that a learner's settings suit any task."""

import numpy as np

from offtrail.core.returns import running_sums
from offtrail.core.state import Stateful
from offtrail.core.statistics import Moments
from offtrail.envs.autoreset import Step

PEAK = 10.0  # what the largest reward of a sparse task becomes


class RewardScale(Stateful):
    """1 / max(largest reward / 10, root mean square of the discounted sums of rewards).

    The first term rules in sparse tasks and the second in dense ones. Only the task's rewards count,
    and until one is seen the largest is taken to be 1.
    """

    saved = ("_peak", "_squares", "_sums")

    def __init__(self, num_envs: int, gamma: float) -> None:
        self._gamma = gamma
        self._peak = 0.0
        self._squares = Moments()
        self._sums = np.zeros(num_envs)

    def update(self, steps: Step) -> float:
        sums, self._sums = running_sums(steps.rewards, self._sums, self._gamma, steps.ends, steps.valid)
        self._squares.update(sums[steps.valid] ** 2)
        self._peak = max(self._peak, float(np.abs(steps.rewards).max()))
        return 1 / max((self._peak or 1.0) / PEAK, float(np.sqrt(self._squares.mean)))
