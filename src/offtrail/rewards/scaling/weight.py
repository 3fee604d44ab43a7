"""The weight of a bonus beside the task's reward: a fixed schedule, or one that follows the task."""

import math
from functools import cached_property
from typing import Any, Literal

import numpy as np

from offtrail.core.errors import InputError
from offtrail.core.numeric import (
    Array,
    Portable,
    Scalar,
    cast,
    exp,
    is_tensor,
    maximum,
    minimum,
    total,
    where,
)
from offtrail.core.state import state_keys
from offtrail.rewards.backlog import Backlog
from offtrail.rewards.scaling.rounds import Rounds
from offtrail.rewards.scaling.task_rewards import TaskRewards

UNREWARDED = 0.01  # while every reward has been 0; with more, the values would dwarf a first reward of 1
FLOOR = 0.001  # of the largest reward: enough to break ties, too little to unsettle a solved task
LEAD = 0.01  # of the largest reward, while it is still rare and has to be found again
LEAD_REWARDS = 20.0  # the lead falls by a factor e over this many such rewards
TOLERATED_PENALTIES = 0.003  # as a share of the worst mean return
LEAST = 0.01  # what dense rewards, or penalties, leave of the weight
TERMINATION_STEPS = 10.0  # a termination costs as much as this many steps without a bonus


class AutomaticWeight(Portable):
    """beta="auto". From the first reward that is not 0, it is proportional to the task's rewards."""

    saved = state_keys("task", "rounds", "backlog", "unrewarded")

    def __init__(self) -> None:
        self.task, self.rounds, self.backlog = TaskRewards(), Rounds(), Backlog()
        self.unrewarded = UNREWARDED

    @cached_property
    def value(self) -> Scalar:
        task = self.task
        lead = LEAD * task.largest * exp(-task.large_rewards / LEAD_REWARDS)
        floor = FLOOR * where(task.largest > 0, task.largest, task.magnitude * self._safety)
        sparsity = maximum(1 - task.rewarded / maximum(task.steps, 1), LEAST)
        weight = where(self.rounds.time_costs, lead, sparsity * lead) + sparsity * floor + self.rounds.weight
        return where(task.magnitude > 0, weight, self.unrewarded)

    @property
    def _safety(self) -> Scalar:
        """Near 1 only while penalties are all but avoided: once they are, any bonus steers the policy."""
        remaining = abs(self.task.returns.mean) / maximum(self.task.return_scale, 1e-300)
        return maximum(exp(-remaining / TOLERATED_PENALTIES), LEAST)

    def update(self, rewards: Array, ends: Array, valid: Array, cells: Array | None) -> None:
        """Steps that come a few at a time wait for more, unless they end an episode or set a record."""
        usual = not is_tensor(rewards) and self._device is None and not np.count_nonzero(ends)
        usual = usual and -self.task.magnitude <= rewards.min() and rewards.max() <= self.task.largest
        if not (usual and self.backlog.hold(rewards, ends, valid, cells)):
            self._catch_up()
            self._update(rewards, ends, valid, cells)

    def end_episodes(self, mask: Array) -> None:
        self._catch_up()
        self.task.end_episodes(mask)

    def _catch_up(self) -> None:
        if held := self.backlog.release():
            self._update(*held)

    def _update(self, rewards: Array, ends: Array, valid: Array, cells: Array | None) -> None:
        self.follow(rewards)
        returns = self.task.update(rewards, ends, valid)
        self.rounds.update(self.task, rewards, returns, ends, valid, cells)
        vars(self).pop("value", None)

    def move(self, device: Any) -> None:
        super().move(device)
        vars(self).pop("value", None)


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
        reached, if equal places have equal keys.
        """
        self.follow(rewards)
        if self.beta == "auto":
            rewards = cast(where(valid, rewards, 0), "float64")
            self.automatic.update(rewards, (terminateds | truncateds) & valid, valid, cells)
            if is_tensor(terminateds) or terminateds.any():
                bonus = bonus + TERMINATION_STEPS * minimum(zero, 0.0) * terminateds
        if self.kappa:
            counts = cast(valid.sum(1), "float64")
            bonus = bonus * ((1 - self.kappa) ** (self.steps + counts.cumsum(0) - counts))[:, None]
        self.steps = self.steps + total(valid)
        return where(valid, self._beta * bonus, 0)

    def end_episodes(self, mask: Array) -> None:
        """The open episodes of the envs in `mask` were cut outside the data."""
        self.automatic.end_episodes(mask)
