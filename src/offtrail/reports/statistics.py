"""The statistics of Agarwal et al. 2021, "Deep RL at the Edge of the Statistical Precipice".

Each function takes one array of scores per task, with that task's runs on the last axis. Tasks weigh
the same, however many runs each has.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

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
        signs = sum(np.sign(ours - other[..., None]).mean(-1) for other in np.moveaxis(theirs, -1, 0))
        chances.append(0.5 + 0.5 * signs / theirs.shape[-1])
    return np.mean(chances, axis=0)


def estimate(
    statistic: Callable[..., np.ndarray], tasks: Sequence[np.ndarray], resamples: int = RESAMPLES
) -> Estimate:
    """`statistic` with its percentile interval, from redrawing the runs within each task.

    The redraws depend only on the numbers of runs, and the runs are sorted first. So the same scores always
    get the same interval, whether they stand in a table or at one point of a curve.
    """
    value = np.asarray(statistic(*tasks))
    if min(scores.shape[-1] for scores in tasks) < 2:
        return Estimate(value, np.full(value.shape, np.nan), np.full(value.shape, np.nan))
    rng = np.random.default_rng(0)
    draws = [
        (np.sort(task), rng.integers(task.shape[-1], size=(resamples, task.shape[-1]))) for task in tasks
    ]
    if statistic is mean:  # linear, so a long curve needs one matrix product
        redrawn = np.sum([task @ _shares(drawn).T for task, drawn in draws], axis=0) / len(tasks)
    else:
        batch = max(1, 2**21 // (sum(task.shape[-1] for task in tasks) * value.size))
        batches = (slice(start, start + batch) for start in range(0, resamples, batch))
        redrawn = np.concatenate(
            [statistic(*(task[..., drawn[rows]] for task, drawn in draws)) for rows in batches], axis=-1
        )
    redrawn.sort(axis=-1)
    tail = (resamples - 1) // 40
    return Estimate(value, redrawn[..., tail], redrawn[..., -1 - tail])


def _shares(drawn: np.ndarray) -> np.ndarray:
    """Each run's share of each redraw, [redraw, run], from the indices of the runs drawn."""
    resamples, runs = drawn.shape
    places = drawn + runs * np.arange(resamples)[:, None]
    return np.bincount(places.ravel(), minlength=drawn.size).reshape(drawn.shape) / runs
