"""Deciding whether a run that did not ask for search would gain from it."""

from typing import Any

import numpy as np

from offtrail.core.state import Stateful, state_keys
from offtrail.core.statistics import Moments
from offtrail.envs.collector import Collector
from offtrail.envs.task import Task
from offtrail.loops.strategies.rarity import RARE

DENSE = 16  # a task with more distinct rewards than this in mid-episode guides the learner by itself
STANDARD_ERRORS = 2.0
LEAST_RISE = 0.01  # of the largest mean return: a smaller rise is no record
# A learner is improving until the run is this many times as long as at its last record. The first holds where
# the task defines success, and so shows that the learner is failing.
JUDGED_PATIENCE, PATIENCE = 1.5, 3.0


class Trigger(Stateful):
    """Compares the mean return and length of training episodes over consecutive windows of steps.

    Search is never due while the mean return sets records. Then it is due if the task defines success and
    that is rare. Where nothing defines it, search is due if rewards are sparse and neither return nor length
    is changing.

    Attributes:
        improved_at: The step of the last record, or 0 while no window has beaten the first.
    """

    saved = state_keys(
        "improved_at", windows="_windows", window_end="_window_end", dense="_dense", record="_record",
        scale="_scale",
    )  # fmt: skip

    def __init__(self, task: Task, window: int) -> None:
        self._task, self._window, self._window_end = task, window, window
        self._windows = [Moments((2,)) for _ in range(3)]  # the last is open
        self._record, self._scale, self.improved_at = Moments((2,)), 0.0, 0
        self._dense = False

    def observe(self, collector: Collector) -> None:
        if ended := [(each["score"], each["length"]) for each in collector.finished if each["counted"]]:
            self._windows[2].update(np.array(ended, float))
        if collector.steps >= self._window_end and self._windows[2].count >= collector.num_envs:
            self._windows = [*self._windows[1:], Moments((2,))]
            self._window_end = collector.steps + self._window
            self._note_record(self._windows[1], collector.steps)

    def observe_rewards(self, rewards: np.ndarray) -> None:
        """Take in the rewards of steps that ended no episode."""
        self._dense = self._dense or len(np.unique(rewards)) > DENSE

    def is_due(self, collector: Collector) -> bool:
        before, last, _ = self._windows
        if not before.count:
            return False
        if self._task.success_return is None and any(
            each["success"] is not None for each in collector.recent
        ):
            return collector.solved < RARE and collector.steps >= JUDGED_PATIENCE * self.improved_at
        targets = [self._task.success_return, self._task.reward_threshold]
        reached = any(target is not None and last.mean[0] >= target for target in targets)
        changed = _differ(before, last) & ~np.isclose(last.mean, before.mean, rtol=1e-3, atol=0)
        return not (self._dense or reached or changed.any() or collector.steps < PATIENCE * self.improved_at)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(self.state_dict() | state)

    def _note_record(self, last: Moments, step: int) -> None:
        record, self._scale = self._record, max(self._scale, abs(float(last.mean[0])))
        if record.count:
            if last.mean[0] <= record.mean[0] + LEAST_RISE * self._scale or not _differ(record, last)[0]:
                return
            self.improved_at = step
        record.load_state_dict(last.state_dict())


def _differ(a: Moments, b: Moments) -> np.ndarray:
    return abs(a.mean - b.mean) > STANDARD_ERRORS * np.sqrt(a.var / a.count + b.var / b.count)
