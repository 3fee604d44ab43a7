"""Keys under which similar observations count as one state (Charikar 2002; Tang et al. 2017)."""

import math

import numpy as np

from offtrail.core.numeric import Array, Portable, arange, cast, is_tensor, like, namespace, padded, where
from offtrail.core.observations import ObservationCodec
from offtrail.core.parts import Part
from offtrail.core.state import state_keys
from offtrail.kernels.row_keys import row_keys
from offtrail.rewards.batch import StateTable

WIDEST_BOUNDS = 1e4  # wider bounds say nothing about the values
PICTURE_SIDE = 21  # larger pictures are averaged down to this or less
SHADES = 16


class SimHash(Portable):
    """Floats are scaled into [-1, 1], and keyed by their side of `bits` random planes.

    The scaling uses the space's bounds and no statistics, so a state keeps its key for good. Planes
    would miss a small sprite on a still background, so pictures are keyed by a coarse copy instead.
    Whole numbers, categories and grids stay exact, and so does everything if `bits` is 0.
    """

    saved = state_keys("normals", "offsets")

    def __init__(self, codec: ObservationCodec, bits: int, rng: np.random.Generator) -> None:
        self.codec = codec
        parts = dict(enumerate(codec.parts)) if bits else {}
        self._pictures = {i: _extent(part) for i, part in parts.items() if part.kind == "picture"}
        self._floats = {
            i: _bounds(part) for i, part in parts.items() if part.kind != "picture" and not part.integer
        }
        size = sum(len(centre) for centre, _, _ in self._floats.values())
        self.normals: Array = rng.standard_normal((size, bits))
        self.offsets: Array = (self.normals * rng.uniform(-1, 1, (size, bits))).sum(
            0
        )  # through random points

    def __call__(self, table: StateTable) -> Array:
        """A key for each row of the table."""
        if not self._floats and not self._pictures:
            return table.keys
        rows = table.rows
        self.follow(rows)
        step = max(1, (2**28 if is_tensor(rows) else 2**21) // self.codec.width)
        pieces = (rows[i : i + step] for i in range(0, len(rows), step))
        keys = [row_keys(self._codes(piece), widest=table.widest) for piece in pieces]
        return keys[0] if len(keys) == 1 else namespace(rows).concatenate(keys)

    def _codes(self, rows: Array) -> Array:
        xp, arrays = namespace(rows), self.codec.split(rows)
        codes = [
            rows[:, part]
            for i, part in enumerate(self.codec.slices)
            if i not in self._floats and i not in self._pictures
        ]
        codes += [_coarse(arrays[i], extent) for i, extent in self._pictures.items()]
        if self._floats:
            scaled = [
                _scaled(arrays[i].reshape(len(rows), -1), *bounds) for i, bounds in self._floats.items()
            ]
            codes.append(_packed(xp.concatenate(scaled, 1) @ self.normals > self.offsets))
        return xp.concatenate(codes, 1)


def _bounds(part: Part) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The centre and radius of each entry, and which have bounds of use; None if all do."""
    low, high = (np.ravel(getattr(part.space, side)).astype(np.float64) for side in ("low", "high"))
    bounded = (np.maximum(np.abs(low), np.abs(high)) <= WIDEST_BOUNDS) & (high > low)
    low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
    return (low + high) / 2, (high - low) / 2, None if bounded.all() else bounded


def _extent(picture: Part) -> tuple[float, float] | None:
    """One centre and radius for all of a picture; None if it has no bounds of use."""
    centre, radius, bounded = _bounds(picture)
    return (float(centre.max()), float(radius.max())) if bounded is None or bounded.any() else None


def _scaled(values: Array, centre: np.ndarray, radius: np.ndarray, bounded: np.ndarray | None) -> Array:
    x = (values - like(centre, values)) / like(radius, values)
    return x if bounded is None else where(like(bounded, x), x, _squashed(x))


def _squashed(x: Array) -> Array:
    return x / (1 + (1 + x * x) ** 0.5)


def _packed(bits: Array) -> Array:
    """Eight to a byte, the first highest."""
    if not is_tensor(bits):
        return np.packbits(bits, 1)
    eights = padded(bits, -(-bits.shape[1] // 8) * 8, 1).unflatten(1, (-1, 8))
    return (eights * (128 >> arange(8, bits))).sum(2).byte()


def _coarse(pictures: Array, extent: tuple[float, float] | None) -> Array:
    """[n, channels, height, width] -> uint8 [n, size]: the shade of each block's mean."""
    if pictures.itemsize > 1:
        pictures = cast(pictures, "float64")
        pictures = 127.5 + 127.5 * ((pictures - extent[0]) / extent[1] if extent else _squashed(pictures))
    down, across = (math.ceil(side / PICTURE_SIDE) for side in pictures.shape[2:])
    rows = cast(pictures[:, :, ::down], "float32")
    for y in range(1, down):
        rows[:, :, : (pictures.shape[2] - y - 1) // down + 1] += pictures[:, :, y::down]
    blocks = rows[..., ::across] + 0
    for x in range(1, across):
        blocks[..., : (rows.shape[3] - x - 1) // across + 1] += rows[..., x::across]
    shades = (blocks * (SHADES / 256 / (down * across))).clip(0, SHADES - 1)
    return cast(shades, "uint8").reshape(len(pictures), -1)
