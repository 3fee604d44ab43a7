"""The weight of a bonus beside the task's reward: the paper's schedule, or one that sets itself."""

import math
from typing import Literal

import numpy as np

from offtrail.core.errors import InputError
from offtrail.core.returns import running_sums
from offtrail.core.state import Stateful, state_keys
from offtrail.core.statistics import Moments

# A verdict is an episode that pays, or that ends in a penalty: either gives the agent something to learn.
FLOOR = 0.001  # of the largest positive task reward, or else of the largest cost, for ever
LEAD = 0.01  # of the largest positive reward
DENSE = 0.5  # of a cost that is about the same at every step and so teaches nothing
VERDICTS = 20.0  # those two yield over about this many verdicts
GUESS = 0.1  # until the first verdict the task's scale is unknown; this yields over about one
PATIENCE = 100_000  # ... and over this many steps that have a task reward of any sign
CAUTION = 20  # in a task that only punishes, the weight falls as (1 - share of episodes punished)^this
MOURNING = 10.0  # an ending without a verdict costs the bonus of this many worn-out steps


class Weight(Stateful):
    """beta (1 - kappa)^t, with t in env steps summed over envs.

    With beta="auto", the bonus leads until the task pays and then yields to it. Apart from a first
    guess, which soon fades, multiplying the task's rewards by a constant multiplies beta by the same.

    Attributes:
        steps: The valid env steps seen so far.
    """

    saved = state_keys(
        "steps", "_peak", "_prize", "_rewarded", "_rewards", "_verdicts", "_punished", "_timeouts",
        "_returns", "_gains",
    )  # fmt: skip

    def __init__(self, beta: float | Literal["auto"], kappa: float) -> None:
        if beta != "auto" and not (isinstance(beta, int | float | np.number) and 0 <= beta < math.inf):
            raise InputError(f"beta must be 'auto' or a number of at least 0, but is {beta!r}.")
        if not (isinstance(kappa, int | float | np.number) and 0 <= kappa < 1):
            raise InputError(f"kappa must be at least 0 and below 1, but is {kappa!r}.")
        self.beta, self.kappa = beta, kappa
        self.steps = 0
        self._peak = self._prize = 0.0
        self._rewarded = 0
        self._rewards = Moments(memory=20_000)
        self._verdicts = 0
        self._punished = Moments(memory=30)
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
        flat_cost = max(0.0, float(-self._rewards.mean - 3 * self._rewards.std))
        lead = LEAD * self._prize + DENSE * flat_cost
        guess = GUESS * math.exp(-self._verdicts - self._rewarded / PATIENCE)
        beta = FLOOR * (self._prize or self._peak) + lead * math.exp(-self._verdicts / VERDICTS) + guess
        return beta if self._prize else beta * max((1 - float(self._punished.mean)) ** CAUTION, 0.01)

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
        Those that the task punishes itself are let be: a double charge makes agents stand still.
        """
        if self.beta == "auto":
            judged = self._watch_task(
                np.where(valid, rewards, 0), terminateds & valid, truncateds & valid, valid
            )
            bonus = bonus + MOURNING * min(worn, 0.0) * (terminateds & ~judged)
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
        """Take in the task's rewards, and mark the steps that end an episode with a verdict."""
        if len(self._returns) != rewards.shape[1]:
            self._returns, self._gains = np.zeros((2, rewards.shape[1]))
        ends = terminateds | truncateds
        returns, self._returns = running_sums(rewards, self._returns, 1.0, ends, valid)
        gains, self._gains = running_sums(np.maximum(rewards, 0), self._gains, 1.0, ends, valid)
        self._prize = max(self._prize, float(rewards.max(initial=0)))
        self._peak = max(self._peak, self._prize, -float(rewards.min(initial=0)))
        self._rewarded += int(np.count_nonzero(rewards))
        self._rewards.update(rewards[valid])
        if not ends.any():
            return ends
        self._timeouts.update(returns[truncateds & ~terminateds])
        # Where every step costs, an episode pays by ending before the costs of a time-out have run up.
        escaped = terminateds & (returns > self._timeouts.mean) & (self._timeouts.count > 0)
        punished = terminateds & (rewards < 0)
        self._punished.update(punished[ends])
        judged = (ends & (gains > 0)) | escaped | punished
        self._verdicts += int(judged.sum())
        return judged
