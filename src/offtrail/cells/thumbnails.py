"""Cells for pictures: a small grey copy with few shades, as in Go-Explore (Ecoffet et al. 2021)."""

import numpy as np

from offtrail.cells.base import Sample
from offtrail.cells.entries import LEVELS
from offtrail.cells.nuisances import find_nuisances
from offtrail.core.state import Stateful, state_keys
from offtrail.kernels.compiling import compiled
from offtrail.kernels.hashing import distinct, hash_rows

LONGEST_SIDE = 128  # larger pictures are read at a stride
SIZES = ((6, 4), (8, 4), (8, 8), (11, 8), (14, 8), (21, 8), (21, 16), (28, 16), (42, 16), (LONGEST_SIDE, 64))
"""Blocks along each side and shades, from coarse to fine."""
REGION_SIZE = (3, 12)
SAMPLES_PER_CELL = 10
_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)


def _stride(height: int, width: int) -> int:
    return -(-max(height, width) // LONGEST_SIDE)


def newest_frames(pictures: np.ndarray) -> np.ndarray:
    """The last frame of pictures [n, channels, height, width] in grey, as float32 [n, height, width]."""
    stride = _stride(*pictures.shape[2:])
    pictures = pictures[:, :, ::stride, ::stride]
    if pictures.shape[1] % 3:
        return pictures[:, -1].astype(np.float32)
    return np.einsum("nchw,c->nhw", pictures[:, -3:], _LUMINANCE).astype(np.float32)


class Thumbnails(Stateful):
    """Pixels of clocks and noise are blanked, and the size is the coarsest that tells the samples apart.

    Where the samples repeat exactly, as in a world of tiles, the whole picture is the cell. Level 1 shows
    the clocks again, and the higher levels take finer sizes.
    """

    saved = state_keys("shown", "sizes", "darkest", "contrast", "steps_per_cell")

    def __init__(self) -> None:
        self.shown, self.sizes = np.zeros((LEVELS, 0, 0), np.float32), np.zeros((LEVELS, 2), np.int64)
        self.darkest, self.contrast, self.steps_per_cell = 0.0, 1.0, 1.0

    def fit(self, frames: list[np.ndarray], samples: list[Sample]) -> None:
        """Fit to the `newest_frames` of each sample."""
        seen, pixels = np.concatenate(frames), [own.reshape(len(own), -1) for own in frames]
        self.darkest, self.contrast = float(seen.min()), float(np.ptp(seen)) or 1.0
        noise, clocks = find_nuisances(pixels, samples, np.zeros(seen[0].size, bool))
        noise &= _random_at_start(pixels, samples)  # a view that turns or scrolls is as restless as noise
        hidden = [noise | clocks, *[noise] * (LEVELS - 1)]
        self.shown = np.logical_not(hidden).reshape(LEVELS, *seen.shape[1:]).astype(np.float32)
        counts = np.array([len(distinct(self._keys(seen, 0, *size))[0]) for size in SIZES])
        exact = 4 * counts[-1] <= len(seen)
        first = len(SIZES) - 1 if exact else int(np.argmax(SAMPLES_PER_CELL * counts >= len(seen)))
        indices = np.minimum(first + 2 * np.maximum(0, np.arange(LEVELS) - 1), len(SIZES) - 1)
        self.sizes, self.steps_per_cell = np.array(SIZES)[indices], 1.0 if exact else 4.0

    def locate(self, frames: np.ndarray, level: int) -> tuple[np.ndarray, np.ndarray]:
        """The keys of the cells and of the regions."""
        return self._keys(frames, level, *self.sizes[level].tolist()), self._keys(frames, 0, *REGION_SIZE)

    def _keys(self, frames: np.ndarray, level: int, side: int, shades: int) -> np.ndarray:
        return hash_rows(shrink(frames, self.shown[level], side, side, self.darkest, shades / self.contrast))


def _random_at_start(pixels: list[np.ndarray], samples: list[Sample]) -> np.ndarray:
    """The pixels that differ between samples after the reset, or after the same first action."""
    differs, seconds = np.zeros(pixels[0].shape[1], bool), dict[bytes, np.ndarray]()
    for own, sample in zip(pixels, samples, strict=True):
        differs |= (own[0] != pixels[0][0]) | (
            own[1] != seconds.setdefault(sample.actions[0].tobytes(), own[1])
        )
    return differs


@compiled(fastmath=True)
def shrink(
    frames: np.ndarray, shown: np.ndarray, down: int, across: int, darkest: float, scale: float
) -> np.ndarray:
    """The shade of the mean of each of `down` x `across` blocks, as uint8 [n, blocks]."""
    count, height, width = frames.shape
    down, across = min(down, height), min(across, width)
    shades, sums = np.empty((count, down * across), np.uint8), np.empty(width, np.float32)
    for i in range(count):
        for row in range(down):
            top, bottom = row * height // down, (row + 1) * height // down
            sums[:] = 0
            for y in range(top, bottom):
                for x in range(width):
                    sums[x] += (frames[i, y, x] - np.float32(darkest)) * shown[y, x]
            for column in range(across):
                left, right = column * width // across, (column + 1) * width // across
                total = 0.0
                for x in range(left, right):
                    total += sums[x]
                shade = scale * total / ((bottom - top) * (right - left))
                shades[i, row * across + column] = int(min(max(shade, 0.0), 255.0))
    return shades
