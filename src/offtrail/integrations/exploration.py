"""The numbers that tell whether a wrapped env is being explored, as the trainer logs them."""

from typing import Any

import torch

from offtrail.cells.coverage import Coverage
from offtrail.core.numeric import placed
from offtrail.core.spaces import Spaces
from offtrail.core.state import Stateful, state_keys
from offtrail.core.transitions import Step
from offtrail.rewards.reading.samples import Reader


class Exploration(Stateful):
    """Cells are counted on the host, so steps that are on a GPU give only the first reward."""

    saved = state_keys("cells", "on_host", device_counts="_device_counts")

    def __init__(self, spaces: Spaces) -> None:
        self._reader = Reader(spaces)
        self.cells = Coverage(self._reader.observations)
        self.on_host = True
        self._device_counts = torch.tensor([0, 0])  # all steps, and those before the first reward

    @property
    def steps_to_first_reward(self) -> int | None:
        if self.on_host:
            return self.cells.steps_to_first_reward
        total, before = self._device_counts.tolist()
        return before + 1 if before < total else None

    def add(self, steps: Step) -> None:
        """Take in steps [time, env]: packed arrays, or tensors in the env's spaces."""
        given: Any = steps
        if not isinstance(given.valid, torch.Tensor):
            self.cells.add(steps)
        elif given.valid.is_cpu and self.on_host:
            self.cells.add(self._reader.pack(given))
        else:
            self.count_on_device(given.rewards.ravel(), given.valid.ravel())

    def count_on_device(self, rewards: torch.Tensor, valid: torch.Tensor) -> None:
        if self.on_host:  # go on from the steps that the host has counted
            first = self.cells.steps_to_first_reward
            self._device_counts = torch.tensor([self.cells.steps, first - 1 if first else self.cells.steps])
        total, before = placed(self._device_counts, valid.device)
        unrewarded = (before == total) & (((rewards > 0) & valid).cumsum(0) == 0)
        self._device_counts = torch.stack([total + valid.sum(), before + (unrewarded & valid).sum()])
        self.on_host = False
