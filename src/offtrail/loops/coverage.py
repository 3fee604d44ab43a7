"""Logging how far a run has explored."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from offtrail.cells.base import CellFunction, arrays_of
from offtrail.cells.choice import make_cells
from offtrail.cells.coverage import Coverage
from offtrail.core.observations import ObservationCodec
from offtrail.core.state import state_keys
from offtrail.core.transitions import Step
from offtrail.envs.collector import Collector
from offtrail.loops.strategy import Files, Notes, Reporter
from offtrail.replay.rollout import Rollout


class CoverageLog(Reporter):
    """Reports `coverage` and `steps_to_first_reward`, and changes nothing in training.

    Args:
        codec: Reads the env's own observations, which lead each row.
        cell: The name of a kind, or a function of the observation and info, itself or as `module:function`.

    Attributes:
        recording: False in a run that began without it, whose figures would miss the earlier steps.
    """

    saved = state_keys("recording", "coverage")

    def __init__(self, collector: Collector, codec: ObservationCodec, cell: str | CellFunction) -> None:
        self._collector, self._width, self.recording = collector, codec.width, True
        self.reads_info = str(cell).lower() not in ("auto", "observation", "pixels")
        self.coverage = Coverage(codec, make_cells("log.cell", cell, codec))

    def notes(self, step: Step) -> Notes:
        """What `add` will need of a vector step."""
        notes = {"task_rewards": step.rewards}  # a rollout's own are clipped and weighted
        if self.reads_info:
            rows = step.next_observations[:, : self._width]
            notes["covered"] = self.coverage.cells.keys(rows, arrays_of(self._collector.info, step.ends))
        return notes

    def add(self, rollout: Rollout) -> None:
        if not self.recording:
            return
        before, actions, _, terminateds, truncateds, after, valid = rollout.steps
        before, after = before[..., : self._width], after[..., : self._width]
        steps = Step(before, actions, rollout.notes["task_rewards"], terminateds, truncateds, after, valid)
        self.coverage.add(steps, rollout.notes.get("covered"), self._collector.steps)

    def metrics(self) -> Mapping[str, Any]:
        self.coverage.flush()  # only here, at fixed steps, so that the time of a checkpoint changes nothing
        return self._figures() if self.recording else {}

    def summary(self) -> Mapping[str, Any]:
        collector = self._collector
        rule = collector.tally.success_rule
        of_env = {
            "success_rule": rule and {"key": rule[0], "at": rule[1]},
            "renders": "rgb_array" in collector.envs.metadata.get("render_modes", ()),
        }
        facts = {"noisy_entries": self.coverage.noisy_entries, "rewarded_share": collector.rewarded}
        return of_env | (self._figures() | facts if self.recording else {})

    def files(self) -> Files:
        arrays: dict[str, Any] = self.coverage.sample()
        return {"coverage.npz": lambda file: np.savez(file, **arrays)} if arrays["observations"].size else {}

    def _figures(self) -> dict[str, Any]:
        coverage = self.coverage
        return {"coverage": coverage.counted, "steps_to_first_reward": coverage.steps_to_first_reward}
