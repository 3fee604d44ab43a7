"""A store of the latest samples, in columns, for methods that keep experience of their own."""

from typing import Any

import numpy as np

from offtrail.core.memory import check_fits
from offtrail.nets.devices import to_array

MOST_BYTES = 2**28  # of observations in one store


def rows_that_fit(capacity: int, width: int) -> int:
    """`capacity`, or fewer if that many samples of `width` bytes would pass 256 MiB."""
    return max(2, min(capacity, MOST_BYTES // width))


class Ring:
    """Named columns of up to `capacity` rows. It grows as it fills, and then overwrites the oldest."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.added = 0
        self._columns: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def __getitem__(self, name: str) -> np.ndarray:
        """A view of a column, in the order of its slots."""
        return self._columns[name][: len(self)]

    def oldest_first(self) -> np.ndarray:
        """The slots, in the order in which they were filled."""
        return np.roll(
            np.arange(len(self)), -(self.added % self.capacity) if self.added > self.capacity else 0
        )

    def add(self, **columns: np.ndarray) -> None:
        count = len(next(iter(columns.values())))
        slots = np.arange(self.added, self.added + count)[-self.capacity :] % self.capacity
        self.added += count
        for name, values in columns.items():
            column = self._columns.setdefault(name, values[:0].copy())
            if len(column) < len(self):
                size = min(2 * len(self), self.capacity)
                check_fits(size * values[0].nbytes, "The reward's store", "Lower its capacity.")
                self._columns[name] = np.zeros((size, *column.shape[1:]), column.dtype)
                self._columns[name][: len(column)] = column
            self._columns[name][slots] = values[-self.capacity :]

    def state_dict(self) -> dict[str, Any]:
        return {"added": self.added, "columns": {name: self[name].copy() for name in self._columns}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.added = state["added"]
        self._columns = {name: to_array(column).copy() for name, column in state["columns"].items()}
        if any(len(column) != len(self) for column in self._columns.values()):
            raise ValueError("the saved store has another capacity")
