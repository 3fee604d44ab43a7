"""Cells from the screen alone: where the thing that the agent moves is. Experimental."""

import numpy as np

from offtrail.cells.base import NOWHERE, Cells, Info, keys_of
from offtrail.core.errors import InputError
from offtrail.core.observations import ObservationCodec
from offtrail.core.state import state_keys
from offtrail.envs.collector import Collector

IDLE_STEPS, RANDOM_STEPS = 300, 2000
CONTRAST = 20
CELL_PIXELS = 4
LARGEST_FOREGROUND = 0.1  # a larger share of the screen means another scene
THUMBNAIL, GREY_STEP = (8, 11), 32


class PixelCells(Cells):
    """The median position of the pixels that differ from the background and never change by themselves.

    That holds in the first scene. In any other, the cell is a thumbnail of 11 x 8 pixels and 8 greys.

    Attributes:
        background: The first scene [height, width]; empty until `calibrate` has run.
    """

    name = "pixels"
    influence = 10
    saved = state_keys("background", still="_still")

    def __init__(self, codec: ObservationCodec) -> None:
        pictures = [
            i for i, part in enumerate(codec.parts) if part.kind == "picture" and part.dtype is np.uint8
        ]
        if not pictures:
            raise InputError("curriculum.cell=pixels needs an observation that holds an 8-bit picture.")
        self._codec, self._part = codec, pictures[0]
        self.background, self._still = np.zeros((0, 0), np.uint8), np.zeros((0, 0), bool)

    def calibrate(self, collector: Collector, rng: np.random.Generator) -> None:
        """Idle with the first action to see what moves by itself, then act at random for the background."""
        from scipy.ndimage import binary_dilation

        count, actions = collector.num_envs, collector.maker.action_codec
        first = self._frames(collector.maker.observations)
        moving = np.zeros(first.shape[1:], bool)
        for _ in range(IDLE_STEPS):
            step = collector.step(np.zeros((count, actions.width), actions.dtype))
            moving |= (self._frames(step.next_observations) != first).any(0)
        frames = [
            self._frames(collector.step(actions.sample(count, rng)).next_observations)
            for _ in range(max(IDLE_STEPS, RANDOM_STEPS // count))
        ]
        self.background = np.median(np.concatenate(frames)[:: max(1, count // 8)], 0).astype(np.uint8)
        self._still = ~binary_dilation(moving, np.ones((3, 3), bool))
        if self._still.mean() < 0.5:
            raise InputError(
                f"{1 - self._still.mean():.0%} of this screen changes by itself, so pixels cannot tell "
                "where the agent is. Set curriculum.cell to ram or to your own module:function."
            )

    def _frames(self, rows: np.ndarray) -> np.ndarray:
        """The newest frame of each stack, in grey."""
        pictures = self._codec.split(rows)[self._part]
        colour = pictures.shape[1] % 3 == 0
        return pictures[:, -3:].mean(1).astype(np.int16) if colour else pictures[:, -1].astype(np.int16)

    def _foreground(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The frames, the share of each that is foreground, and the foreground's median (x, y)."""
        frames = self._frames(rows)
        foreground = (abs(frames - self.background) > CONTRAST) & self._still
        sums = [foreground.sum(axis).cumsum(1) for axis in (1, 2)]
        medians = np.stack([(2 * along >= along[:, -1:]).argmax(1) for along in sums], 1)
        return frames, sums[0][:, -1] / self._still.size, medians

    def keys(self, rows: np.ndarray, info: Info) -> np.ndarray:
        frames, shares, medians = self._foreground(rows)
        keys = np.where(shares > 0, keys_of(medians // CELL_PIXELS), NOWHERE)
        if (elsewhere := shares > LARGEST_FOREGROUND).any():
            small = frames[elsewhere].astype(float)
            for axis, size in enumerate(THUMBNAIL, 1):
                edges = np.linspace(0, small.shape[axis], min(size, small.shape[axis]) + 1).astype(int)
                small = np.add.reduceat(small, edges[:-1], axis) / np.diff(edges).reshape(
                    -1, *[1] * (2 - axis)
                )
            keys[elsewhere] = keys_of((small // GREY_STEP).reshape(len(small), -1))
        return keys

    def places(self, rows: np.ndarray, info: Info) -> np.ndarray:
        _, shares, medians = self._foreground(rows)
        return np.where((shares <= LARGEST_FOREGROUND)[:, None], medians, -1)
