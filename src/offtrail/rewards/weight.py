"""The weight of a bonus beside the task's reward: the paper's schedule, or one that sets itself."""

import math
from typing import Literal

import numpy as np

from offtrail.core.errors import InputError
from offtrail.core.returns import running_sums
from offtrail.core.state import Stateful
from offtrail.core.statistics import Moments

LEAD = 0.01  # of the largest task reward, while the task does not pay
FLOOR = 0.001  # of the largest task reward, once it does
DENSE = 0.5  # of the mean size of the task's rewards, while the task does not pay
WINS = 20.0  # the bonus yields over about this many paying episodes
MOURNING = 10.0  # an ending that does not pay costs the bonus of this many worn-out steps


class Weight(Stateful):
    """beta (1 - kappa)^t, with t in env steps summed over envs.

    With beta="auto", beta follows the task's rewards, and multiplying those by a constant multiplies
    it by the same constant. Until the first of them is seen, they are taken to be about 1.

    Attributes:
        steps: The valid env steps seen so far.
    """

    saved = ("steps", "_peak", "_sizes", "_wins", "_timeouts", "_returns", "_gains")

    def __init__(self, beta: float | Literal["auto"], kappa: float) -> None:
        if beta != "auto" and not (isinstance(beta, int | float | np.number) and 0 <= beta < math.inf):
            raise InputError(f"beta must be 'auto' or a number of at least 0, but is {beta!r}.")
        if not (isinstance(kappa, int | float | np.number) and 0 <= kappa < 1):
            raise InputError(f"kappa must be at least 0 and below 1, but is {kappa!r}.")
        self.beta, self.kappa = beta, kappa
        self.steps = 0
        self._peak = 0.0
        self._sizes = Moments(memory=20_000)
        self._wins = 0.0
        self._timeouts = Moments(memory=100)
        self._returns = np.zeros(0)  # of each env's open episode
        self._gains = np.zeros(0)  # ... and of its positive rewards alone

    @property
    def value(self) -> float:
        """The weight that the next step would get."""
        return self._beta * (1 - self.kappa) ** self.steps

    @property
    def _beta(self) -> float:
        if self.beta != "auto":
            return float(self.beta)
        peak = self._peak or 1.0
        leading = math.exp(-self._wins / WINS)
        return FLOOR * peak + leading * (LEAD * peak + DENSE * float(self._sizes.mean))

    def advance(
        self,
        bonus: np.ndarray,
        worn: float,
        rewards: np.ndarray,
        terminateds: np.ndarray,
        truncateds: np.ndarray,
        valid: np.ndarray,
    ) -> np.ndarray:
        """Weigh the normalised `bonus` of new experience, all [time, env], and move on past it.

        `worn` is what a raw bonus of 0 becomes under the normaliser. Where that is negative, ending
        an episode would be a way to stop paying it, so "auto" charges for endings that do not pay.
        """
        if self.beta == "auto":
            won = self._watch_task(
                np.where(valid, rewards, 0), terminateds & valid, truncateds & valid, valid
            )
            bonus = bonus + MOURNING * min(worn, 0.0) * (terminateds & ~won)
        counts = valid.sum(1)
        decay = (1 - self.kappa) ** (self.steps + np.cumsum(counts) - counts)
        self.steps += int(counts.sum())
        return np.where(valid, self._beta * decay[:, None] * bonus, 0.0)

    def end_episodes(self, mask: np.ndarray) -> None:
        """The open episodes of the envs in `mask` were cut outside the data."""
        if len(mask) == len(self._returns):
            self._returns[mask] = self._gains[mask] = 0

    def _watch_task(
        self, rewards: np.ndarray, terminateds: np.ndarray, truncateds: np.ndarray, valid: np.ndarray
    ) -> np.ndarray:
        """Take in the task's rewards, and mark the steps that end an episode which paid."""
        if len(self._returns) != rewards.shape[1]:
            self._returns, self._gains = np.zeros((2, rewards.shape[1]))
        ends = terminateds | truncateds
        returns, self._returns = running_sums(rewards, self._returns, 1.0, ends, valid)
        gains, self._gains = running_sums(np.maximum(rewards, 0), self._gains, 1.0, ends, valid)
        sizes = np.abs(rewards[valid])
        self._peak = max(self._peak, float(sizes.max(initial=0)))
        self._sizes.update(sizes)
        if not ends.any():
            return ends
        self._timeouts.update(returns[truncateds & ~terminateds])
        # Where every step costs, an episode pays by ending before the costs of a time-out have run up.
        escaped = terminateds & (returns > self._timeouts.mean) & (self._timeouts.count > 0)
        won = ends & ((gains > 0) | escaped)
        self._wins += float(won.sum())
        return won
