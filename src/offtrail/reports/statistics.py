"""The statistics of Agarwal et al. 2021, "Deep RL at the Edge of the Statistical Precipice".

Each function takes one array of scores per task, with that task's runs on the last axis. Tasks weigh
the same, however many runs each has.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 2000


class Estimate(NamedTuple):
    """A statistic and its 95% interval. The bounds are NaN where a task has only one run."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def mean(*tasks: np.ndarray) -> np.ndarray:
    return np.mean([scores.mean(-1) for scores in tasks], axis=0)


def median(*tasks: np.ndarray) -> np.ndarray:
    """The median over tasks of each task's mean."""
    return np.median([scores.mean(-1) for scores in tasks], axis=0)


def iqm(*tasks: np.ndarray) -> np.ndarray:
    """The mean of all runs without the lowest and the highest quarter, rounded down to whole runs."""
    scores = np.concatenate(tasks, axis=-1)
    weights = np.concatenate([np.full(task.shape[-1], 1 / task.shape[-1]) for task in tasks]) / len(tasks)
    cut = len(weights) // 4 / len(weights)
    order = scores.argsort(-1)
    kept = np.diff(weights[order].cumsum(-1).clip(cut, 1 - cut), prepend=cut)
    return (kept * np.take_along_axis(scores, order, -1)).sum(-1) / (1 - 2 * cut)


def optimality_gap(*tasks: np.ndarray) -> np.ndarray:
    """How far the runs fall short of a score of 1, on average."""
    return mean(*(np.maximum(1 - scores, 0) for scores in tasks))


def profile(thresholds: np.ndarray, *tasks: np.ndarray) -> np.ndarray:
    """The share of runs that score above each threshold, with the thresholds on the first axis."""
    return mean(*(np.less.outer(thresholds, scores) for scores in tasks))


def improvement(*tasks: np.ndarray) -> np.ndarray:
    """The chance that a run of one method beats a run of another on a random task. A tie counts half.

    The first half of `tasks` is the one method's, and the second half is the other's.
    """
    chances = []
    for ours, theirs in zip(tasks[: len(tasks) // 2], tasks[len(tasks) // 2 :], strict=True):
        n, m = ours.shape[-1], theirs.shape[-1]
        ranks = stats.rankdata(np.concatenate([ours, theirs], axis=-1), axis=-1)
        chances.append((ranks[..., :n].sum(-1) - n * (n + 1) / 2) / (n * m))
    return np.mean(chances, axis=0)


def estimate(
    statistic: Callable[..., np.ndarray], tasks: Sequence[np.ndarray], resamples: int = RESAMPLES
) -> Estimate:
    """`statistic` with its percentile interval, from redrawing the runs within each task."""
    value = np.asarray(statistic(*tasks))
    if min(scores.shape[-1] for scores in tasks) < 2:
        return Estimate(value, np.full(value.shape, np.nan), np.full(value.shape, np.nan))
    runs = sum(scores.shape[-1] for scores in tasks)
    bounds = stats.bootstrap(
        tasks,
        lambda *drawn, axis: statistic(*drawn),
        n_resamples=resamples,
        batch=max(1, 2**21 // (runs * value.size)),
        axis=-1,
        method="percentile",
        random_state=np.random.default_rng(0),
    ).confidence_interval
    return Estimate(value, bounds.low, bounds.high)
