"""The cells that only PotER sets up: a grid over chosen coordinates, and the place of a moving figure."""

import numpy as np

from offtrail.cells.base import NOWHERE, Cells, Info, keys_of
from offtrail.cells.thumbnails import shrink
from offtrail.core.errors import InputError
from offtrail.core.observations import ObservationCodec
from offtrail.core.state import state_keys
from offtrail.envs.collector import Collector
from offtrail.poter.settings import CurriculumSettings

IDLE_STEPS, RANDOM_STEPS = 300, 2000
CONTRAST = 20
CELL_PIXELS = 4
LARGEST_FOREGROUND = 0.1  # a larger share of the screen means another scene


class CoordinateCells(Cells):
    """A regular grid over some entries of the observation, counted through its flattened parts."""

    name = "coordinates"

    def __init__(self, codec: ObservationCodec, settings: CurriculumSettings) -> None:
        self._codec, self.bins = codec, settings.bins
        self._parts = [i for i, part in enumerate(codec.parts) if part.kind == "vector"]
        limits = [
            bounds
            for space in (codec.parts[i].space for i in self._parts)
            for bounds in np.broadcast(
                getattr(space, "low", np.zeros(space.shape or ())), getattr(space, "high", 1)
            )
        ]
        if not (count := len(limits)):
            raise InputError("curriculum.cell=coordinates needs an observation that holds a vector.")
        if settings.coordinates is None and count > 3:
            raise InputError(
                f"An observation of {count} numbers never repeats, so PotER cannot use it as a cell. "
                "Choose the two or three that give the agent's position, "
                "as in --set curriculum.coordinates=[0,1]."
            )
        self.coordinates = chosen = (
            list(range(count)) if settings.coordinates is None else settings.coordinates
        )
        if not chosen or not all(type(i) is int and 0 <= i < count for i in chosen):
            raise InputError(
                f"curriculum.coordinates must list numbers from 0 to {count - 1}, but is {chosen}."
            )
        try:
            bounds = np.array(
                [limits[i] for i in chosen] if settings.bounds is None else settings.bounds, float
            )
        except (TypeError, ValueError):
            bounds = np.zeros(0)
        if bounds.shape != (len(chosen), 2) or not (
            (abs(bounds) < 1e30).all() and (np.diff(bounds) > 0).all()
        ):
            raise InputError(
                f"PotER needs a finite [low, high] for each of the coordinates {chosen}, as in "
                f"--set curriculum.bounds={str([[-5, 5]] * len(chosen)).replace(' ', '')}."
            )
        self.bounds = bounds

    def keys(self, rows: np.ndarray, info: Info) -> np.ndarray:
        return keys_of(self._bins(rows))

    def places(self, rows: np.ndarray, info: Info) -> np.ndarray:
        return np.pad(self._bins(rows), ((0, 0), (0, 1)))[:, :2]

    def _bins(self, rows: np.ndarray) -> np.ndarray:
        parts = self._codec.split(rows)
        values = np.concatenate([parts[i] for i in self._parts], 1)[:, self.coordinates]
        low, high = self.bounds.T
        return ((values - low) / (high - low) * self.bins).clip(0, self.bins - 1).astype(np.int64)


class ForegroundCells(Cells):
    """The median position of the pixels that differ from the background and never change by themselves.

    That holds in the first scene. In any other, the cell is a thumbnail of 11 x 8 pixels and 8 greys.

    Attributes:
        background: The first scene [height, width]; empty until `calibrate` has run.
    """

    name = "foreground"
    influence = 10
    saved = state_keys("background", still="_still")

    def __init__(self, codec: ObservationCodec) -> None:
        pictures = [
            i for i, part in enumerate(codec.parts) if part.kind == "picture" and part.dtype is np.uint8
        ]
        if not pictures:
            raise InputError("curriculum.cell=foreground needs an observation that holds an 8-bit picture.")
        self._codec, self._part = codec, pictures[0]
        self.background, self._still = np.zeros((0, 0), np.uint8), np.zeros((0, 0), bool)

    @property
    def fitted(self) -> bool:  # type: ignore[override]
        return bool(self.background.size)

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
                f"{1 - self._still.mean():.0%} of this screen changes by itself, so the foreground cannot "
                "tell where the agent is. Set curriculum.cell to pixels or to your own module:function."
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
            everything = np.ones(frames.shape[1:], np.float32)
            keys[elsewhere] = keys_of(
                shrink(frames[elsewhere].astype(np.float32), everything, 8, 11, 0.0, 1 / 32)
            )
        return keys

    def places(self, rows: np.ndarray, info: Info) -> np.ndarray:
        _, shares, medians = self._foreground(rows)
        return np.where((shares <= LARGEST_FOREGROUND)[:, None], medians, -1)
