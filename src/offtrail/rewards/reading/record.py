"""The steps that `watch` has seen and `compute` has not."""

from typing import Any

import numpy as np
import torch

from offtrail.core.arrays import check_shape, leaves_of, map_leaves
from offtrail.core.errors import InputError
from offtrail.core.memory import check_fits
from offtrail.core.transitions import Step
from offtrail.nets.devices import to_array
from offtrail.rewards.reading.episodes import Episodes
from offtrail.rewards.reading.samples import Reader

Fields = dict[str, Any]


class Record:
    """Copies of vector steps [env, ...], in order.

    Reading a GPU's tensors means waiting for it. So a step that is wholly there, and shaped like the one
    before, stays there. Its values are checked when all such steps are fetched together.
    """

    def __init__(self, reader: Reader, episodes: Episodes) -> None:
        self._reader, self._episodes = reader, episodes
        self.clear()

    def clear(self) -> None:
        self._packed: list[Step] = []
        self._unread: list[Fields] = []

    def add(self, fields: Fields) -> None:
        on_gpu = _on_gpu(fields["rewards"]) and all(map(_on_gpu, leaves_of(fields)))
        if not (on_gpu and self._unread and _shapes(fields) == _shapes(self._unread[0])):
            step = self._reader.pack(fields, ("env",))
            self._episodes.check((1, *step.valid.shape))
            if self.steps:
                check_shape(step.valid, self.steps[0].valid.shape, "rewards")
        if (count := len(self._packed) + len(self._unread)) % 256 == 255:
            size = 4 * count * len(fields["rewards"]) * self._reader.observations.width
            check_fits(size, "The record of watched steps", "Call compute() after every rollout.")
        if on_gpu:
            self._unread.append(map_leaves(lambda leaf: leaf.detach().clone(), fields))
        else:
            self._packed.append(Step(*(field.copy() for field in step)))

    @property
    def steps(self) -> list[Step]:
        if self._unread:
            unread, self._unread = self._unread, []
            try:
                stacked = self._reader.pack(map_leaves(lambda *leaves: torch.stack(leaves), *unread))
            except InputError as error:
                raise InputError(f"{error} The {len(unread)} steps that were watched are dropped.") from error
            self._packed += [Step(*row) for row in zip(*stacked, strict=True)]
        return self._packed

    def stacked(self) -> Step:
        if not self.steps:
            raise InputError("compute() needs samples, or steps recorded by watch().")
        return Step.stack(self.steps)

    def cut(self, mask: np.ndarray) -> np.ndarray:
        """Truncate the last real step of each env in `mask`. Returns the envs that have none here."""
        for step in reversed(self.steps):
            step.truncateds[mask & step.valid] = True
            mask = mask & ~step.valid
        return mask

    def state_dict(self) -> list[Step]:
        return self.steps

    def load_state_dict(self, state: list[Step]) -> None:
        self._packed, self._unread = [Step(*map(to_array, step)) for step in state], []


def _on_gpu(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cuda


def _shapes(fields: Fields) -> Fields:
    return map_leaves(lambda leaf: leaf.shape, fields)
