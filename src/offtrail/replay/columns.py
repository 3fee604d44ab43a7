"""The arrays that a store keeps beside its observations."""

import numpy as np

Layout = dict[str, tuple[tuple[int, ...], type]]  # each column's shape for one step, and its dtype


def bytes_per_row(layout: Layout) -> int:
    return sum(column.nbytes for column in zeros(layout, 1).values())


def zeros(layout: Layout, rows: int) -> dict[str, np.ndarray]:
    return {name: np.zeros((rows, *shape), dtype) for name, (shape, dtype) in layout.items()}
