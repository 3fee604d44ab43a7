"""Samples of a run's steps: its first episodes, to fit cells to, and a random one for maps of its visits."""

import math

import numpy as np

from offtrail.cells.base import Info, Sample
from offtrail.core.observations import ObservationCodec
from offtrail.core.state import Stateful, state_keys
from offtrail.core.transitions import Step

FIT_LENGTH, FIT_STEPS = 32, 512  # cells are fitted to about so many steps, of at least this length in time
MOST_ENTRIES = 4096
MOST_ROWS = 4096
MOST_NUMBERS = 2**18


def first_episodes(steps: Step, starts: np.ndarray, info: Info) -> list[Sample]:
    """The beginnings of the first episodes in steps [time, env], whose `info` is of the states reached."""
    samples, total, ends = [], 0, steps.ends | ~steps.valid
    longest = FIT_STEPS // min(8, int(np.count_nonzero(starts)))
    for start, env in np.argwhere(starts):
        times = np.arange(start, min(start + longest, len(ends)))
        times = times[: np.append(ends[times, env], True).argmax() + 1]
        rows = np.concatenate([steps.observations[start, env][None], steps.next_observations[times, env]])
        own = {key: values[[start, *times], env] for key, values in info.items()}
        samples.append(Sample(rows, steps.actions[times, env], None, own))
        if (total := total + len(times)) >= FIT_STEPS:
            break
    return samples


class Entries:
    """The numbers in the vectors and categories of an observation. A very large observation has none.

    Attributes:
        names: Such as "obs[2]", or "position[0]" in a Dict.
        labels: Which of them are categories.
    """

    def __init__(self, codec: ObservationCodec) -> None:
        self._codec = codec
        self._parts = [i for i, part in enumerate(codec.parts) if part.kind in ("vector", "categories")]
        if sum(codec.parts[i].shape[0] for i in self._parts) > MOST_ENTRIES:
            self._parts = []
        self.names: list[str] = []
        self.labels: list[bool] = []
        for part in (codec.parts[i] for i in self._parts):
            name, size = ".".join(map(str, part.path)) or "obs", math.prod(part.shape)
            self.names += [f"{name}[{i}]" for i in range(size)] if part.given_shape else [name]
            self.labels += [part.kind == "categories"] * size

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Packed observations [n, width] as float64 [n, entries], in the env's own units."""
        leaves = [
            self._codec.leaf(rows, i).reshape(len(rows), self._codec.parts[i].shape[0]) for i in self._parts
        ]
        return np.concatenate([np.zeros((len(rows), 0)), *leaves], axis=1)


class Reservoir(Stateful):
    """Each observation offered so far is equally likely to be kept (Vitter's algorithm R).

    Attributes:
        kept: The entries of each, followed by the step at which it was seen.
    """

    saved = state_keys("kept", "offered", rng="_rng")

    def __init__(self, entries: Entries) -> None:
        self._entries, self._rng = entries, np.random.default_rng(0)
        self._capacity = min(MOST_ROWS, MOST_NUMBERS // len(entries.names)) if entries.names else 0
        self.kept, self.offered = np.zeros((0, len(entries.names) + 1)), 0

    def offer(self, rows: np.ndarray, steps: np.ndarray) -> None:
        if not self._capacity or not len(rows):
            return
        numbers = self.offered + np.arange(len(rows))
        self.offered += len(rows)
        places = np.where(
            numbers < self._capacity, numbers, self._rng.random(len(rows)) * (numbers + 1)
        ).astype(int)
        if missing := min(self.offered, self._capacity) - len(self.kept):
            self.kept = np.concatenate([self.kept, np.zeros((missing, self.kept.shape[1]))])
        if len(taken := np.flatnonzero(places < self._capacity)):
            self.kept[places[taken]] = np.column_stack([self._entries.read(rows[taken]), steps[taken]])
