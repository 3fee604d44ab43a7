"""A store of the latest samples, in columns, for methods that keep experience of their own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from offtrail.core.memory import check_room
from offtrail.core.numeric import Array, Portable, Scalar, arange, minimum, padded, placed
from offtrail.core.state import state_keys
from offtrail.rewards.batch import Batch


class Ring(Portable):
    """Named columns of up to `capacity` rows. It grows as it fills, and then overwrites the oldest.

    The host does not know how many rows a device has kept. There `len` is an upper bound, `size` is the
    true number, and `filled` marks the rows in use.

    Args:
        sizing: From the number of envs of the first batch to the capacity.
    """

    saved = state_keys("added", columns="_columns")

    def __init__(self, sizing: Callable[[int], int]) -> None:
        self._sizing, self.num_envs, self.capacity = sizing, 1, sizing(1)
        self.added: Scalar = 0
        self._most = 0  # `added` is at most this
        self._columns: dict[str, Array] = {}

    def __len__(self) -> int:
        return min(self._most, self.capacity)

    def __getitem__(self, name: str) -> Array:
        """A view of a column, in the order of its slots."""
        return self._columns[name][: len(self)]

    @property
    def size(self) -> Scalar:
        return minimum(self.added, self.capacity)

    @property
    def filled(self) -> Array | None:
        """Which slots hold a row; None on the host, where all do."""
        return None if self._device is None else self._slots() < self.size

    def oldest_first(self) -> Array:
        """The slots in the order in which they were filled, after any that are empty."""
        return (self._slots() + self.added) % max(len(self), 1)

    def add(self, batch: Batch, mask: Array | None = None, **columns: Array) -> None:
        """Keep the rows of `columns` that `mask` marks, or else those of the batch's real transitions."""
        self.follow(batch.step)
        if not self._most:
            self.num_envs, self.capacity = batch.num_envs, self._sizing(batch.num_envs)
        mask = batch.valid if mask is None else mask
        if mask is not None and not batch.on_device:
            columns, mask = {name: values[mask] for name, values in columns.items()}, None
        count = len(next(iter(columns.values())))
        self._most += min(count, batch.most)
        if mask is None:
            columns = {name: values[-self.capacity :] for name, values in columns.items()}
            slots = (self.added + arange(count, batch.step)[-self.capacity :]) % self.capacity
            self.added = self.added + count
        else:  # the rows that are not kept go to a spare slot at the end
            numbers = self.added + mask.cumsum(0) - 1
            self.added = numbers[-1] + 1
            slots = (numbers % self.capacity).where(mask & (numbers >= self.added - self.capacity), -1)
        for name, values in columns.items():
            if len(column := self._columns.get(name, values[:0])) <= len(self):
                row_bytes = int(np.prod(values.shape[1:])) * values.itemsize
                room = min(2 * len(self), self.capacity)
                check_room(
                    (self.capacity if batch.on_device else room) * row_bytes,
                    values,
                    "The reward's store",
                    "Lower its size.",
                )
                self._columns[name] = padded(column[:-1] if len(column) else column, room + 1)
            self._columns[name][slots] = values

    def move(self, device: Any) -> None:
        super().move(device)
        self._most = self.added if device is None else self._most

    def state_dict(self) -> dict[str, Any]:
        size = int(self.size)
        columns = {name: placed(column[:size], None).copy() for name, column in self._columns.items()}
        return {"added": int(self.added), "num_envs": self.num_envs, "columns": columns}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._device, self.num_envs, self.capacity = None, state["num_envs"], self._sizing(state["num_envs"])
        self.added = self._most = state["added"]
        if any(len(column) != len(self) for column in state["columns"].values()):
            raise ValueError("the saved store has another capacity")
        self._columns = {name: padded(placed(x, None), len(self) + 1) for name, x in state["columns"].items()}

    def _slots(self) -> Array:
        return arange(len(self), next(iter(self._columns.values())))
