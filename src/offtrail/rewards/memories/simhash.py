"""Keys under which similar observations count as one state (Charikar 2002; Tang et al. 2017)."""

import math

import numpy as np

from offtrail.core.hashing import hash_rows
from offtrail.core.observations import ObservationCodec
from offtrail.core.parts import Part
from offtrail.core.state import Stateful
from offtrail.rewards.batch import Table

WIDEST_BOUNDS = 1e4  # wider bounds say nothing about the values
PICTURE_SIDE = 42  # larger pictures are averaged down to this or less


class SimHash(Stateful):
    """Floats and pictures are scaled into [-1, 1], and keyed by their side of `bits` random planes.

    The scaling uses the space's bounds and no statistics, so a state keeps its key for good. Whole
    numbers, categories and grids stay exact, and so does everything if `bits` is 0.
    """

    saved = ("normals", "offsets")

    def __init__(self, codec: ObservationCodec, bits: int, rng: np.random.Generator) -> None:
        self.codec = codec
        self.smooth = [
            i for i, part in enumerate(codec.parts)
            if bits and (part.kind == "picture" or np.dtype(part.space.dtype).kind == "f")
        ]  # fmt: skip
        self._bounds = {i: _bounds(codec.parts[i]) for i in self.smooth}
        size = self._scaled(codec.split(np.zeros((1, codec.width), np.uint8))).shape[1] if self.smooth else 0
        self.normals = rng.standard_normal((size, bits))
        self.offsets = (self.normals * rng.uniform(-1, 1, (size, bits))).sum(0)  # through random points

    def __call__(self, table: Table) -> np.ndarray:
        """A key for each row of the table."""
        if not self.smooth:
            return table.keys
        step = max(1, 2**21 // self.codec.width)
        return np.concatenate([self._keys(table.rows[i : i + step]) for i in range(0, len(table.rows), step)])

    def _keys(self, rows: np.ndarray) -> np.ndarray:
        sides = np.packbits(self._scaled(self.codec.split(rows)) @ self.normals > self.offsets, 1)
        exact = [rows[:, where] for i, where in enumerate(self.codec.slices) if i not in self.smooth]
        return hash_rows(np.concatenate([sides, *exact], 1))

    def _scaled(self, arrays: list[np.ndarray]) -> np.ndarray:
        blocks = []
        for i, (centre, radius, bounded) in self._bounds.items():
            x = (_pooled(arrays[i]).reshape(len(arrays[i]), -1) - centre) / radius
            blocks.append(x if bounded.all() else np.where(bounded, x, x / (1 + np.sqrt(1 + x * x))))
        return np.concatenate(blocks, 1)


def _bounds(part: Part) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The centre and radius of each entry, and whether its bounds are of use."""
    low, high = (np.ravel(getattr(part.space, side)).astype(np.float64) for side in ("low", "high"))
    if part.kind == "picture":
        low, high = np.array([[0.0], [255.0]] if part.dtype is np.uint8 else [[low.min()], [high.max()]])
    bounded = (np.maximum(np.abs(low), np.abs(high)) <= WIDEST_BOUNDS) & (high > low)
    low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
    return (low + high) / 2, (high - low) / 2, bounded


def _pooled(array: np.ndarray) -> np.ndarray:
    if array.ndim < 4:
        return array
    down, across = (math.ceil(side / PICTURE_SIDE) for side in array.shape[2:])
    height, width = array.shape[2] // down * down, array.shape[3] // across * across
    total = np.zeros((*array.shape[:2], height // down, width // across), np.float32)
    for y, x in np.ndindex(down, across):
        total += array[:, :, y:height:down, x:width:across]
    return total / (down * across)
