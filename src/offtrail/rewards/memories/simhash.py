"""Keys under which similar observations count as one state (Charikar 2002; Tang et al. 2017)."""

import math

import numpy as np

from offtrail.core.observations import ObservationCodec
from offtrail.core.parts import Part
from offtrail.core.state import Stateful, state_keys
from offtrail.kernels.hashing import hash_rows
from offtrail.rewards.batch import Table

WIDEST_BOUNDS = 1e4  # wider bounds say nothing about the values
PICTURE_SIDE = 21  # larger pictures are averaged down to this or less
SHADES = 16


class SimHash(Stateful):
    """Floats are scaled into [-1, 1], and keyed by their side of `bits` random planes.

    The scaling uses the space's bounds and no statistics, so a state keeps its key for good. Planes
    would miss a small sprite on a still background, so pictures are keyed by a coarse copy instead.
    Whole numbers, categories and grids stay exact, and so does everything if `bits` is 0.
    """

    saved = state_keys("normals", "offsets")

    def __init__(self, codec: ObservationCodec, bits: int, rng: np.random.Generator) -> None:
        self.codec = codec
        parts = dict(enumerate(codec.parts)) if bits else {}
        self._pictures = {i: part for i, part in parts.items() if part.kind == "picture"}
        self._bounds = {
            i: _bounds(part)
            for i, part in parts.items()
            if part.kind != "picture" and np.dtype(part.space.dtype).kind == "f"
        }
        size = sum(len(centre) for centre, _, _ in self._bounds.values())
        self.normals = rng.standard_normal((size, bits))
        self.offsets = (self.normals * rng.uniform(-1, 1, (size, bits))).sum(0)  # through random points

    def __call__(self, table: Table) -> np.ndarray:
        """A key for each row of the table."""
        if not self._bounds and not self._pictures:
            return table.keys
        step = max(1, 2**21 // self.codec.width)
        return np.concatenate([self._keys(table.rows[i : i + step]) for i in range(0, len(table.rows), step)])

    def _keys(self, rows: np.ndarray) -> np.ndarray:
        arrays, blurred = self.codec.split(rows), self._bounds.keys() | self._pictures.keys()
        codes = [rows[:, where] for i, where in enumerate(self.codec.slices) if i not in blurred]
        codes += [_coarse(arrays[i], part) for i, part in self._pictures.items()]
        if self._bounds:
            codes.append(np.packbits(self._scaled(arrays) @ self.normals > self.offsets, 1))
        return hash_rows(np.concatenate(codes, 1))

    def _scaled(self, arrays: list[np.ndarray]) -> np.ndarray:
        blocks = []
        for i, (centre, radius, bounded) in self._bounds.items():
            x = (arrays[i].reshape(len(arrays[i]), -1) - centre) / radius
            blocks.append(x if bounded.all() else np.where(bounded, x, _squashed(x)))
        return np.concatenate(blocks, 1)


def _bounds(part: Part) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The centre and radius of each entry, and whether its bounds are of use."""
    low, high = (np.ravel(getattr(part.space, side)).astype(np.float64) for side in ("low", "high"))
    bounded = (np.maximum(np.abs(low), np.abs(high)) <= WIDEST_BOUNDS) & (high > low)
    low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
    return (low + high) / 2, (high - low) / 2, bounded


def _squashed(x: np.ndarray) -> np.ndarray:
    return x / (1 + np.sqrt(1 + x * x))


def _coarse(pictures: np.ndarray, part: Part) -> np.ndarray:
    """[n, channels, height, width] -> uint8 [n, size]: the shade of each block's mean."""
    if part.dtype is not np.uint8:
        centre, radius, bounded = (np.max(values) for values in _bounds(part))
        pictures = 127.5 + 127.5 * ((pictures - centre) / radius if bounded else _squashed(pictures))
    down, across = (math.ceil(side / PICTURE_SIDE) for side in pictures.shape[2:])
    rows = pictures[:, :, ::down].astype(np.float32)
    for y in range(1, down):
        rows[:, :, : (pictures.shape[2] - y - 1) // down + 1] += pictures[:, :, y::down]
    blocks = rows[..., ::across].copy()
    for x in range(1, across):
        blocks[..., : (rows.shape[3] - x - 1) // across + 1] += rows[..., x::across]
    shades = (blocks * (SHADES / 256 / (down * across))).clip(0, SHADES - 1)
    return shades.astype(np.uint8).reshape(len(pictures), -1)
