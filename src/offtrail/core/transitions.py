"""Experience: as users give it, and packed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


@dataclass(frozen=True, eq=False)
class Transitions:
    """Experience shaped [time, env, ...], as NumPy arrays or tensors. offtrail never modifies it.

    Attributes:
        observations: The states acted in; a dict or tuple of arrays for a Dict or Tuple space.
        actions: The actions taken.
        rewards: The task's own rewards.
        terminateds: Whether the step ended the episode for good.
        truncateds: Whether the step was cut off, as by a time limit.
        next_observations: The true successors, also on an episode's last step.
        valid: False on the filler step of next-step autoreset. Such rows earn 0 and touch no
            statistic, memory or loss. By default every row is valid.
    """

    observations: Any
    actions: Any
    rewards: Any
    terminateds: Any
    truncateds: Any
    next_observations: Any
    valid: Any = None


class Step(NamedTuple):
    """`Transitions` with packed observations and actions, shaped [env, ...], or [time, env, ...] stacked."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminateds: np.ndarray
    truncateds: np.ndarray
    next_observations: np.ndarray
    valid: np.ndarray

    @property
    def ends(self) -> np.ndarray:
        return self.terminateds | self.truncateds

    @property
    def ends_in_penalty(self) -> bool:
        return bool((self.terminateds & (self.rewards < 0)).any())

    @staticmethod
    def stack(steps: Sequence["Step"]) -> "Step":
        if len(steps) == 1:
            return Step._make([field[None] for field in steps[0]])
        return Step(*(np.array(field) for field in zip(*steps, strict=True)))
