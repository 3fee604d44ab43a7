"""Scaling rewards so that a learner's settings suit any task."""

import numpy as np

from offtrail.core.returns import running_sums
from offtrail.core.state import Stateful, state_keys
from offtrail.core.statistics import Moments
from offtrail.core.transitions import Step

PEAK = 10.0  # what the largest reward of a sparse task becomes
BONUS = 0.05  # the most that the weight of a bonus becomes


class RewardScale(Stateful):
    """1 / max(largest reward / 10, largest penalty, RMS of the discounted reward sums, 20 x bonus weight).

    The first two rule in sparse tasks, the third in dense ones, and the last before any pays. Penalties
    stay small because values are slow to recover from early deaths, and keep the agent timid until they do.
    """

    saved = state_keys(peak="_peak", squares="_squares", sums="_sums")

    def __init__(self, num_envs: int, gamma: float) -> None:
        self._gamma = gamma
        self._peak = 0.0
        self._squares = Moments()
        self._sums = np.zeros(num_envs)

    def update(self, steps: Step, bonus_weight: float) -> float:
        sums, self._sums = running_sums(steps.rewards, self._sums, self._gamma, steps.ends, steps.valid)
        self._squares.update(sums[steps.valid] ** 2)
        self._peak = max(self._peak, float(steps.rewards.max()), -PEAK * float(steps.rewards.min()))
        return 1 / (max(self._peak / PEAK, float(np.sqrt(self._squares.mean)), bonus_weight / BONUS) or 1.0)
