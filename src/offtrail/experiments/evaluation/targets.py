"""When a run counts as solved, and the sequential test that decides it from evaluation episodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from offtrail.envs.episodes import Outcome
from offtrail.envs.task import Task
from offtrail.experiments.config.schema import RunSettings
from offtrail.experiments.evaluation.episodes import Z, mean_interval, rate_interval

DEFAULT_SUCCESS = 0.95
FALSE_STOPS = 0.05  # shared among all the checks of a run
MOST_EPISODES = 4000
_BETS = np.linspace(0, 0.999, 100)[:, None]


@dataclass(frozen=True)
class Target:
    """A value that the success rate or the mean return has to reach."""

    metric: Literal["success_rate", "mean_return"]
    value: float

    @classmethod
    def of(cls, run: RunSettings, task: Task, recent: Sequence[Outcome]) -> "Target | None":
        """The user's return, else success if the `recent` episodes define it, else the env's threshold."""
        if run.until_return is not None:
            return cls("mean_return", run.until_return)
        if any(outcome["success"] is not None for outcome in recent):
            return cls("success_rate", run.until_success or DEFAULT_SUCCESS)
        return None if task.reward_threshold is None else cls("mean_return", float(task.reward_threshold))

    def values(self, outcomes: Sequence[Outcome]) -> np.ndarray:
        """Each episode's contribution to the metric."""
        key = "success" if self.metric == "success_rate" else "score"
        return np.array([outcome[key] or 0 for outcome in outcomes], float)


class Check:
    """One test of whether a policy has reached the target.

    It passes when the episodes' mean reaches the target and they rule out a policy that is clearly short
    of it. The k-th check of a run may err with probability FALSE_STOPS / (k (k + 1)), and these sum to
    FALSE_STOPS, so retesting does not wait for a lucky sample.

    Args:
        number: k, from 1.
        recent: Training episodes, which show how low a return can be.
    """

    def __init__(self, target: Target, number: int, recent: Sequence[Outcome]) -> None:
        self._target = target
        self._threshold = math.log(number * (number + 1) / FALSE_STOPS)
        self._known = np.array([0.0, 1.0]) if target.metric == "success_rate" else target.values(recent)

    def episodes_needed(self, outcomes: Sequence[Outcome]) -> int | None:
        """0 if the check has passed, None if it has failed, else about how many more episodes decide."""
        values, goal = self._target.values(outcomes), self._target.value
        if values.mean() < goal - 1e-12 * abs(goal):
            return None
        worst, best = self._range(values)
        if worst >= goal:
            return 0
        # Clearly short is an eighth of the largest deviation that values with this mean can have.
        margin = max(math.sqrt((best - goal) * (goal - worst)) / 8, (best - worst) / 50)
        evidence = log_likelihood_ratio(values, worst, goal - min(margin, (goal - worst) / 2))
        if evidence >= self._threshold:
            return 0
        if len(values) >= MOST_EPISODES:
            return None
        return math.ceil(len(values) * min(self._threshold / max(evidence, 1e-9) - 1, 3))

    def is_decided(self, earlier: Sequence[Outcome], planned: int, played: Sequence[Outcome]) -> bool:
        return self.is_hopeless(earlier, planned, played) or self.is_certain(earlier, planned, played)

    def is_certain(self, earlier: Sequence[Outcome], planned: int, played: Sequence[Outcome]) -> bool:
        """Whether a success rate passes even if the rest of the `planned` episodes fail."""
        failures = [{"success": False}] * (planned - len(played))
        return (
            self._target.metric == "success_rate"
            and self.episodes_needed([*earlier, *played, *failures]) == 0
        )

    def is_hopeless(self, earlier: Sequence[Outcome], planned: int, played: Sequence[Outcome]) -> bool:
        """Whether the mean would miss the target even if the rest of the `planned` episodes went well."""
        values, goal, total = (
            self._target.values([*earlier, *played]),
            self._target.value,
            len(earlier) + planned,
        )
        worst, best = self._range(values)
        if self._target.metric == "mean_return":
            best = max(best, goal + (goal - worst) / 10)
        return bool(values.sum() + (total - len(values)) * best < total * (goal - 1e-9 * abs(goal)))

    def is_unlikely(self, played: Sequence[Outcome]) -> bool:
        """Whether the target lies above the 95% interval of a few episodes."""
        values, goal = self._target.values(played), self._target.value
        if self._target.metric == "success_rate":
            return rate_interval(values.mean(), len(values))[1] < goal
        # Two equal returns have no spread, so it is taken to be at least that of training's.
        least = values.mean() + Z * self._known.std() / math.sqrt(len(values))
        return (interval := mean_interval(values)) is not None and bool(max(interval[1], least) < goal)

    def _range(self, values: np.ndarray) -> tuple[float, float]:
        seen = np.concatenate([values, self._known, [self._target.value]])
        return seen.min(), seen.max()


def log_likelihood_ratio(values: np.ndarray, lowest: float, mean: float) -> float:
    """The evidence against every distribution on [lowest, inf) whose mean is at most `mean`.

    This is the empirical likelihood ratio. For zeros and ones it is n KL(observed rate || mean).
    """
    return float(np.log1p(_BETS * (values - mean) / (mean - lowest)).sum(1).max())
