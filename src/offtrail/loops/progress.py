"""The one tracker of a run's progress, which the aids and the diagnosis read."""

import numpy as np

from offtrail.core.progress import is_stuck
from offtrail.core.state import Stateful, state_keys
from offtrail.core.statistics import Moments
from offtrail.envs.collector import Collector

RARE = 0.1  # the share of episodes below which a reward or a success is rare
WINDOW, LEAST_WINDOW = 0.1, 1000  # episodes are compared in windows of this share of the run, or these steps
FEWEST_EPISODES = 4  # in a window
STANDARD_ERRORS = 2.0
LEAST_RISE, LEAST_GROWTH = 0.01, 0.02  # of the largest mean return, and of the cells. Less does not count


class Progress(Stateful):
    """Follows the returns of the episodes from true starts, and the number of cells that they reach.

    A window of episodes sets a *record* if its mean lies clearly above the last record's, or the first's.

    Attributes:
        last_record_step: 0 until there is a record.
        last_new_cells_step: Where the number of cells last rose.
    """

    saved = state_keys(
        "last_record_step", "last_new_cells_step", episodes="_episodes", window="_window",
        window_end="_window_end", record="_record", scale="_scale", cells="_cells",
    )  # fmt: skip

    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self.last_record_step = self.last_new_cells_step = self._episodes = self._cells = 0
        self._window, self._window_end, self._record, self._scale = Moments(), LEAST_WINDOW, Moments(), 0.0

    @property
    def rarely_rewarded(self) -> bool:
        """Whether few recent episodes had a positive reward."""
        return self._collector.rewarded < RARE

    @property
    def failure(self) -> str | None:
        """What shows that the policy is short of the task. Without it, a stuck run may have finished."""
        collector = self._collector
        if any(outcome["success"] is not None for outcome in collector.recent):
            return "few episodes succeeded" if collector.solved < RARE else None
        unpaid = self.rarely_rewarded and not (collector.tally.scores > 0).any()
        return "few episodes were rewarded" if unpaid and not self.last_record_step else None

    def is_stuck(self, after: int) -> bool:
        """Whether the run is past step `after`, and has set no record in its last two thirds."""
        return is_stuck(self._collector.steps, self.last_record_step, after)

    def update(self) -> None:
        """Take in the episodes since the last call, or as many of them as the collector has kept."""
        collector = self._collector
        if new := collector.episodes - self._episodes:
            self._window.update(np.array([outcome["score"] for outcome in collector.recent[-new:]]))
            self._episodes = collector.episodes
        enough = max(collector.num_envs, FEWEST_EPISODES)
        if collector.steps >= self._window_end and self._window.count >= enough:
            self._close_window()

    def note_cells(self, count: int) -> None:
        if count > (1 + LEAST_GROWTH) * self._cells:
            self._cells, self.last_new_cells_step = count, self._collector.steps

    def summary(self) -> dict[str, int]:
        return {"last_record_step": self.last_record_step, "last_new_cells_step": self.last_new_cells_step}

    def _close_window(self) -> None:
        window, record, steps = self._window, self._record, self._collector.steps
        self._window, self._window_end = Moments(), steps + max(LEAST_WINDOW, int(WINDOW * steps))
        self._scale = max(self._scale, abs(float(window.mean)))
        if record.count:
            chance = STANDARD_ERRORS * np.sqrt(window.var / window.count + record.var / record.count)
            if window.mean - record.mean <= max(chance, LEAST_RISE * self._scale):
                return
            self.last_record_step = steps
        self._record = window
