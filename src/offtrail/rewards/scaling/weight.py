"""The weight of a bonus beside the task's reward: a fixed schedule, or one that follows the task."""

import math
from typing import Literal

import numpy as np

from offtrail.core.errors import InputError
from offtrail.core.numeric import Array, Portable, Scalar, cast, is_tensor, minimum, placed, total, where
from offtrail.core.state import state_keys
from offtrail.rewards.scaling.automatic import AutomaticWeight

TERMINATION_STEPS = 10.0  # a termination costs as much as this many steps without a bonus


class Weight(Portable):
    """beta (1 - kappa)^t, with t in env steps summed over envs. beta is a number or "auto".

    Attributes:
        steps: The valid env steps seen so far.
    """

    saved = state_keys("steps", "automatic")

    def __init__(self, beta: float | Literal["auto"], kappa: float) -> None:
        if beta != "auto" and not (isinstance(beta, int | float | np.number) and 0 <= beta < math.inf):
            raise InputError(f"beta must be 'auto' or a number of at least 0, but is {beta!r}.")
        if not (isinstance(kappa, int | float | np.number) and 0 <= kappa < 1):
            raise InputError(f"kappa must be at least 0 and below 1, but is {kappa!r}.")
        self.beta, self.kappa = beta, kappa
        self.steps: Scalar = 0
        self.automatic = AutomaticWeight()
        self._unread: list[tuple[Array, ...]] = []  # steps on a device that the automatic weight has not seen

    @property
    def value(self) -> Scalar:
        """The weight that the next step would get."""
        return self._beta * (1 - self.kappa) ** self.steps

    @property
    def _beta(self) -> Scalar:
        return self.automatic.value if self.beta == "auto" else float(self.beta)

    def advance(
        self, bonus: Array, zero: Scalar, rewards: Array, terminateds: Array, truncateds: Array, valid: Array,
        cells: Array | None,
    ) -> Array:  # fmt: skip
        """Weigh the normalised `bonus` of new experience, and move on past it. Arrays are [time, env].

        `zero` is what a raw bonus of 0 is normalised to. If that is negative, ending an episode would be a
        way to avoid it, so "auto" charges for a termination. `cells` are int64 keys of the states
        reached, if the automatic weight needs them.
        """
        self.follow(rewards)
        if self.beta == "auto":
            self._unread.append((rewards, terminateds | truncateds, valid, cells))
            if not is_tensor(rewards) or rewards.is_cpu:
                self.catch_up()
            if is_tensor(terminateds) or terminateds.any():
                bonus = bonus + TERMINATION_STEPS * minimum(zero, 0.0) * terminateds
        if self.kappa:
            counts = cast(valid.sum(1), "float64")
            bonus = bonus * ((1 - self.kappa) ** (self.steps + counts.cumsum(0) - counts))[:, None]
        self.steps = self.steps + total(valid)
        return where(valid, self._beta * bonus, 0)

    def catch_up(self) -> None:
        """Give the automatic weight the steps that it has not seen. It reads them from their device."""
        unread, self._unread = self._unread, []
        for arrays in unread:
            if not getattr(arrays[0], "is_meta", False):
                self.automatic.update(*(placed(array, None) for array in arrays))
