"""Deciding whether a run that did not ask for search would gain from it."""

import numpy as np

from offtrail.core.state import Stateful, state_keys
from offtrail.core.statistics import Moments
from offtrail.envs.collector import Collector
from offtrail.envs.task import Task
from offtrail.loops.strategies.rarity import RARE

DENSE = 16  # a task with more distinct rewards than this in mid-episode guides the learner by itself
STANDARD_ERRORS = 3.0


class Trigger(Stateful):
    """Compares the mean return and length of training episodes over consecutive windows of steps.

    Search is due if the task defines success, that is rare, and no positive return is rising. Where nothing
    defines it, search is due if rewards are sparse and neither return nor length is changing.
    """

    saved = state_keys(windows="_windows", window_end="_window_end", dense="_dense")

    def __init__(self, task: Task, window: int) -> None:
        self._task, self._window, self._window_end = task, window, window
        self._windows = [Moments((2,)) for _ in range(3)]  # the last is open
        self._dense = False

    def observe(self, collector: Collector) -> None:
        if ended := [(each["score"], each["length"]) for each in collector.finished if each["counted"]]:
            self._windows[2].update(np.array(ended, float))
        if collector.steps >= self._window_end and self._windows[2].count >= collector.num_envs:
            self._windows = [*self._windows[1:], Moments((2,))]
            self._window_end = collector.steps + self._window

    def observe_rewards(self, rewards: np.ndarray) -> None:
        """Take in the rewards of steps that ended no episode."""
        self._dense = self._dense or len(np.unique(rewards)) > DENSE

    def is_due(self, collector: Collector) -> bool:
        before, last, _ = self._windows
        if not before.count:
            return False
        change = last.mean - before.mean
        changed = abs(change) > STANDARD_ERRORS * np.sqrt(before.var / before.count + last.var / last.count)
        changed &= ~np.isclose(last.mean, before.mean, rtol=1e-3, atol=0)
        if self._task.success_return is None and any(
            each["success"] is not None for each in collector.recent
        ):
            return collector.solved < RARE and not (changed[0] and change[0] > 0 and last.mean[0] > 0)
        targets = [self._task.success_return, self._task.reward_threshold]
        reached = any(target is not None and last.mean[0] >= target for target in targets)
        return not (self._dense or reached or changed.any())
