"""The weight of a bonus beside the task's reward: a fixed schedule, or one that follows the task."""

from typing import Literal

from offtrail.core.numeric import Array, Portable, Scalar, cast, minimum, total, where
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
        self.beta, self.kappa = beta, kappa
        self.steps: Scalar = 0
        self.automatic = AutomaticWeight()

    @property
    def value(self) -> Scalar:
        """The weight that the next step would get."""
        return self._beta * (1 - self.kappa) ** self.steps

    @property
    def _beta(self) -> Scalar:
        return self.automatic.value if self.beta == "auto" else float(self.beta)

    def advance(self, bonus: Array, zero: Scalar, terminateds: Array, valid: Array) -> Array:
        """Weigh the normalised `bonus` of new experience, and move on past it. Arrays are [time, env].

        `zero` is what a raw bonus of 0 is normalised to. If that is negative, ending an episode would be a
        way to avoid it, so "auto" charges for a termination.
        """
        self.follow(valid)
        if self.beta == "auto":
            bonus = bonus + TERMINATION_STEPS * minimum(zero, 0.0) * terminateds
        if self.kappa:
            counts = cast(valid.sum(1), "float64")
            bonus = bonus * ((1 - self.kappa) ** (self.steps + counts.cumsum(0) - counts))[:, None]
        self.steps = self.steps + total(valid)
        return where(valid, self._beta * bonus, 0)
