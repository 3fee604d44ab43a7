"""Running statistics of the task's rewards, from which the automatic weight is set."""

import math

import numpy as np

from offtrail.core.episode_sums import episode_sums
from offtrail.core.numeric import Array, Portable, Scalar, is_tensor, maximum, namespace, total, where, zeros
from offtrail.core.state import state_keys
from offtrail.core.statistics import Moments

DISCOUNT = 0.99  # so that reaching a goal sooner, or dying later, counts as a better return
RECENT_EPISODES = 50
RISE = 0.05  # of the largest mean return: a smaller rise is not progress


class TaskRewards(Portable):
    """Every attribute is either a count or proportional to the task's rewards.

    Attributes:
        steps: The valid steps seen.
        largest: The largest reward, or 0 if none was positive.
        magnitude: The largest absolute reward.
        absolute_sum: The sum of the absolute rewards.
        rewarded: How many of them were not 0.
        record_step: The step by which `largest` last doubled.
        large_rewards: How many rewards since then were over half of `largest`.
        returns: The moments of recent episodes' discounted returns.
        return_scale: The largest absolute value that their mean has had.
        progress_step: The step at which their mean last rose above `best_return`.
    """

    saved = state_keys(
        "steps", "largest", "magnitude", "absolute_sum", "rewarded",
        "record_step", "large_rewards", "returns", "return_scale", "best_return", "progress_step",
        "open_returns", "open_lengths",
    )  # fmt: skip

    def __init__(self) -> None:
        self.steps: Scalar = 0
        self.largest: Scalar = 0.0
        self.magnitude: Scalar = 0.0
        self.absolute_sum: Scalar = 0.0
        self.rewarded: Scalar = 0
        self.record_step: Scalar = 0
        self.large_rewards: Scalar = 0
        self.returns = Moments(memory=RECENT_EPISODES)
        self.return_scale: Scalar = 0.0
        self.best_return: Scalar = -math.inf
        self.progress_step: Scalar = 0
        self.open_returns, self.open_lengths = np.zeros(0), np.zeros(0)

    def update(self, rewards: Array, ends: Array, valid: Array) -> Array | None:
        """Take in steps [time, env]. Gives each episode's return at its end, or None if none has ended."""
        self.follow(rewards)
        if len(self.open_returns) != rewards.shape[1]:
            self.open_returns, self.open_lengths = zeros((2, rewards.shape[1]), rewards)
        on_host = not is_tensor(rewards)
        if not on_host or rewards.any():
            self._update_sizes(rewards)
        self.steps = self.steps + total(valid)
        lengths, self.open_lengths = episode_sums(valid, self.open_lengths, ends)
        discounted = rewards * DISCOUNT ** (lengths - 1)
        returns, self.open_returns = episode_sums(discounted, self.open_returns, ends)
        if on_host and not ends.any():
            return None
        self.returns.update(returns, ends)
        mean = self.returns.mean
        self.return_scale = maximum(self.return_scale, abs(mean))
        rose = (mean > self.best_return + RISE * self.return_scale) & (self.returns.count > 0)
        self.best_return = where(rose, mean, self.best_return)
        self.progress_step = where(rose, self.steps, self.progress_step)
        return returns

    def end_episodes(self, mask: Array) -> None:
        self.follow(mask)
        if len(mask) == len(self.open_returns):
            self.open_returns, self.open_lengths = self.open_returns * ~mask, self.open_lengths * ~mask

    def _update_sizes(self, rewards: Array) -> None:
        largest, sizes = rewards.max(), namespace(rewards).abs(rewards)
        doubled = largest > 2 * self.largest
        self.record_step = where(doubled, self.steps, self.record_step)
        self.largest, self.magnitude = maximum(self.largest, largest), maximum(self.magnitude, sizes.max())
        self.large_rewards = where(doubled, 0, self.large_rewards) + total(rewards > self.largest / 2)
        self.absolute_sum, self.rewarded = self.absolute_sum + total(sizes), self.rewarded + total(sizes > 0)
