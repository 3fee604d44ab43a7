"""The steps that `watch` has seen and `compute` has not."""

from typing import Any

import numpy as np
import torch

from offtrail.core.arrays import leaves_of, map_leaves
from offtrail.core.errors import InputError
from offtrail.core.memory import check_room
from offtrail.core.numeric import Array, device_of, like, namespace, placed
from offtrail.core.transitions import Step
from offtrail.rewards.faults import Fault, wait
from offtrail.rewards.reading.samples import Fields, Reader, stays


class Record:
    """Copies of vector steps, in order.

    A device's tensors stay there, and nothing waits for it. Those shaped like the step before are only
    copied, and are packed together later.
    """

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.clear()

    def clear(self) -> None:
        self.num_envs = self._length = 0
        self._packed: list[Step] = []  # each [time, env, ...]
        self._unread: list[Fields] = []
        self._faults: list[Fault] = []

    def add(self, fields: Fields, device: torch.device | None) -> None:
        later = stays(fields["rewards"], device) and all(stays(leaf, device) for leaf in leaves_of(fields))
        if not (later and self._unread and _shapes(fields) == _shapes(self._unread[0])):
            step, faults = self._reader.read(fields, device, ("env",))
            if self.num_envs not in (0, len(step.valid)):
                raise InputError(
                    f"rewards should have the shape {(self.num_envs,)}, but has {tuple(step.valid.shape)}."
                )
            self.num_envs = len(step.valid)
            self._pack_unread()
        if (count := self._length + len(self._unread)) % 256 == 255:
            size = 4 * count * self.num_envs * self._reader.observations.width
            check_room(
                size, fields["rewards"], "The record of watched steps", "Call compute() after every rollout."
            )
        if later:
            self._unread.append(map_leaves(lambda leaf: leaf.detach().clone(), fields))
        else:
            copies = (x[None].copy() if isinstance(x, np.ndarray) else x[None] for x in step)
            self._append(Step(*copies), [fault._replace(bad=fault.bad[None]) for fault in faults])

    def read(self) -> tuple[Step, list[Fault]]:
        """All the steps [time, env, ...], and what a device found wrong in them."""
        self._pack_unread()
        if not self._packed:
            raise InputError("compute() needs samples, or steps recorded by watch().")
        if len(self._packed) > 1:
            device = next(filter(None, (device_of(step.valid) for step in self._packed)), None)
            columns = ([placed(x, device) for x in column] for column in zip(*self._packed, strict=True))
            self._packed = [Step(*(namespace(column[0]).concatenate(column) for column in columns))]
        note = f"The {self._length} steps that were watched are dropped."
        return self._packed[0], [fault._replace(note=note) for fault in self._faults]

    def cut(self, mask: Array) -> Array:
        """Truncate the last real step of each env in `mask`. Returns the envs that have none here."""
        if not self.num_envs:
            return mask
        steps, _ = self.read()
        mask, so_far = like(mask, steps.valid), steps.valid.cumsum(0)
        self._packed = [
            steps._replace(truncateds=steps.truncateds | (mask & steps.valid & (so_far == so_far[-1])))
        ]
        return mask & (so_far[-1] == 0)

    def state_dict(self) -> dict[str, Any]:
        if not self.num_envs:
            return {}
        steps, faults = self.read()
        try:
            wait(faults)
        except InputError:
            self.clear()
            raise
        return {name: placed(x, None) for name, x in steps._asdict().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.clear()
        if state:
            self.num_envs = state["valid"].shape[1]
            self._append(Step(**{name: placed(x, None) for name, x in state.items()}), [])

    def _pack_unread(self) -> None:
        if self._unread:
            stacked, self._unread = map_leaves(lambda *leaves: torch.stack(leaves), *self._unread), []
            self._append(*self._reader.read(stacked, stacked["rewards"].device))

    def _append(self, steps: Step, faults: list[Fault]) -> None:
        earlier = (0, 0, self._length, 0)
        self._faults += [fault._replace(bad=torch.nn.functional.pad(fault.bad, earlier)) for fault in faults]
        self._packed.append(steps)
        self._length += len(steps.valid)


def _shapes(fields: Fields) -> Fields:
    return map_leaves(lambda leaf: leaf.shape, fields)
