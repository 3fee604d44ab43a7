"""The arrays that a store keeps beside its observations."""

from collections.abc import Mapping
from typing import Any

import numpy as np

Layout = dict[str, tuple[tuple[int, ...], type]]  # each column's shape for one step, and its dtype


def bytes_per_row(layout: Layout) -> int:
    return sum(np.zeros(shape, dtype).nbytes for shape, dtype in layout.values())


class Columns(dict[str, np.ndarray]):
    """An array [rows, ...] for each name. One not in `layout` is made of zeros when first written."""

    def __init__(self, layout: Layout, rows: int) -> None:
        super().__init__({name: np.zeros((rows, *shape), dtype) for name, (shape, dtype) in layout.items()})
        self._rows = rows

    def write(self, where: Any, columns: Mapping[str, np.ndarray], chosen: Any = ...) -> None:
        """Put the `chosen` rows of each of `columns` in the rows `where`."""
        for name, values in columns.items():
            if name not in self:
                self[name] = np.zeros((self._rows, *values.shape[1:]), values.dtype)
            self[name][where] = values[chosen]

    def head(self, count: int) -> dict[str, np.ndarray]:
        return {name: column[:count] for name, column in self.items()}
