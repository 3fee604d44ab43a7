"""Logging how far a run has explored."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from offtrail.cells.base import CellFunction, arrays_of
from offtrail.cells.choice import make_cells
from offtrail.cells.coverage import Coverage
from offtrail.core.state import state_keys
from offtrail.core.transitions import Step
from offtrail.loops.strategy import Files, Host, Notes, Strategy
from offtrail.replay.rollout import Rollout


class CoverageLog(Strategy):
    """Reports `coverage` and `steps_to_first_reward`, and changes nothing in training.

    It must follow any strategy that sets the loop's `env_codec`.

    Args:
        cell: The name of a kind, or a function of the observation and info, itself or as `module:function`.

    Attributes:
        recording: False in a run that began without it, whose figures would miss the earlier steps.
    """

    name = "coverage"
    saved = state_keys("recording", "coverage")

    def __init__(self, cell: str | CellFunction = "auto") -> None:
        self._cell = cell
        self.reads_info = str(cell).lower() not in ("auto", "observation", "pixels")
        self.recording = True

    def attach(self, loop: Host) -> None:
        super().attach(loop)
        self.coverage = Coverage(loop.env_codec, make_cells("log.cell", self._cell, loop.env_codec))

    def observe(self, step: Step) -> Notes:
        notes = {"task_rewards": step.rewards}  # a rollout's own are clipped and weighted
        if self.reads_info:
            rows = step.next_observations[:, : self.loop.env_codec.width]
            notes["covered"] = self.coverage.cells.keys(rows, arrays_of(self.loop.collector.info, step.ends))
        return notes

    def review(self, rollout: Rollout) -> None:
        if not self.recording:
            return
        before, actions, _, terminateds, truncateds, after, valid = rollout.steps
        if before.shape[-1] > (width := self.loop.env_codec.width):
            before, after = before[..., :width], after[..., :width]
        steps = Step(before, actions, rollout.notes["task_rewards"], terminateds, truncateds, after, valid)
        self.coverage.add(steps, rollout.notes.get("covered"), self.loop.collector.steps)

    def metrics(self) -> Mapping[str, Any]:
        self.coverage.flush()  # only here, at fixed steps, so that the time of a checkpoint changes nothing
        self.loop.progress.note_cells(self.coverage.counted)
        return self._figures() if self.recording else {}

    def summary(self) -> Mapping[str, Any]:
        collector = self.loop.collector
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

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() if self.recording else {"recording": False}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.recording = state["recording"]
        if self.recording:
            super().load_state_dict(state)

    def _figures(self) -> dict[str, Any]:
        coverage = self.coverage
        return {"coverage": coverage.counted, "steps_to_first_reward": coverage.steps_to_first_reward}
