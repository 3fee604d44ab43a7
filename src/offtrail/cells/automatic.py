"""Cells that need no set-up, for any observation."""

import math
from typing import Any

import numpy as np

from offtrail.cells.base import Cells, Info, Sample
from offtrail.cells.entries import COARSEST, LEVELS, EntryBins
from offtrail.cells.thumbnails import Thumbnails, newest_frames
from offtrail.core.errors import InputError
from offtrail.core.observations import ObservationCodec
from offtrail.core.state import state_keys
from offtrail.kernels.hashing import hash_rows


class AutomaticCells(Cells):
    """Bins for the numbers and labels of an observation, and a thumbnail of each of its pictures.

    `fit` comes first, with a few hundred steps of random play. After it, a state's key never changes
    while `level` does not.
    """

    name = "auto"
    levels = LEVELS
    saved = state_keys("fitted", "level", "bins", "thumbnails")

    def __init__(self, codec: ObservationCodec) -> None:
        self._codec, self.fitted, self.level = codec, False, 0
        self._pictures = [i for i, part in enumerate(codec.parts) if part.kind == "picture"]
        self._others = [i for i, part in enumerate(codec.parts) if part.kind != "picture"]
        self.bins, self.thumbnails = EntryBins(), [Thumbnails() for _ in self._pictures]
        others = [codec.parts[i] for i in self._others]
        self._labels = np.repeat([p.kind != "vector" for p in others], [math.prod(p.shape) for p in others])

    @property
    def steps_per_cell(self) -> float:  # type: ignore[override]
        readers: list[Any] = [self.bins, *self.thumbnails]
        return max(reader.steps_per_cell for reader in readers)

    @property
    def coarsest(self) -> int:  # type: ignore[override]
        """The lowest `level`. It is below 0 if some entries are continuous."""
        return COARSEST if len(self.bins.continuous) else 0

    def fit(self, samples: list[Sample]) -> None:
        if not samples:
            raise InputError("Cells need at least one sample to be fitted to.")
        values, frames = zip(*(self._read(sample.rows, sample.info) for sample in samples), strict=True)
        if values[0] is not None:
            self.bins.fit(list(values), samples, self._labels)
        for thumbnails, own in zip(self.thumbnails, zip(*frames, strict=True), strict=True):
            thumbnails.fit(list(own), samples)
        self.fitted = True

    def keys(self, rows: np.ndarray, info: Info) -> np.ndarray:
        return self.locate(rows, info)[0]

    def locate(self, rows: np.ndarray, info: Info) -> tuple[np.ndarray, np.ndarray]:
        if not self.fitted:
            raise InputError("Automatic cells must be fitted first: call fit() with samples of random play.")
        values, frames = self._read(rows, info)
        found = [] if values is None else [self.bins.locate(values, self.level)]
        level = max(self.level, 0)
        found += [own.locate(frame, level) for own, frame in zip(self.thumbnails, frames, strict=True)]
        if len(found) == 1:
            return found[0]
        keys, regions = hash_rows(np.stack(found, -1).view(np.uint8))
        return keys, regions

    def places(self, rows: np.ndarray, info: Info) -> np.ndarray:
        if "position" in info or len(self.bins.axes) < 2:
            return super().places(rows, info)
        return self.bins.places(self._read(rows, info)[0])

    def _read(self, rows: np.ndarray, info: Info) -> tuple[Any, list[np.ndarray]]:
        """All entries outside pictures as float64 [n, entries] or None, and the pictures' newest frames."""
        parts = self._codec.split(rows)
        flat = [parts[i].reshape(len(rows), -1) for i in self._others]
        values = np.concatenate(flat, 1, dtype=np.float64) if flat else None
        return values, [newest_frames(parts[i]) for i in self._pictures]


class PictureCells(AutomaticCells):
    """Automatic cells where the observation holds a picture, even if the suite has cells of its own."""

    name, influence = "pixels", 10

    def __init__(self, codec: ObservationCodec) -> None:
        if codec.kind != "picture":
            raise InputError("cell=pixels needs an observation that holds a picture. Choose other cells.")
        super().__init__(codec)
