"""Cells for vectors, categories and grids: a bin for each entry, as wide as a few of its steps."""

from typing import Any

import numpy as np

from offtrail.cells.base import Sample
from offtrail.cells.nuisances import find_nuisances
from offtrail.core.state import Stateful, state_keys
from offtrail.kernels.compiling import inlined, kernel
from offtrail.kernels.hashing import distinct, hash_rows
from offtrail.kernels.splitmix import GOLDEN

LEVELS, COARSEST = 4, -5
IGNORED, UNSCALED = 0.0, -1.0  # widths: of an entry that is left out, and of one that no sample changed
STEPS_PER_BIN = 2.0  # for continuous entries
BINS_PER_REGION = 4
BINS_PER_OCTAVE = 3  # for the distance that an unscaled entry has moved
CLOCK_BIN = 8  # how much wider a clock's bins are, at the levels that have it
ALWAYS_KEPT = 2
BUSY = 0.25  # a two-valued entry that changes in a smaller share of the steps is a flag
MOST_COMPARED = 256
_MAP_CENTRE = 2**20


class EntryBins(Stateful):
    """Bins that depend on no unit or bound. They never move once they are fitted.

    Labels and two-valued entries are kept exactly. Of the others, the two that move slowest for their
    spread, which tend to be the position, get fine bins. The rest get bins as fine as keep the samples'
    cells few, or are left out. Level 0 has no clocks or noise. Level 1 adds clocks, and the higher levels
    have finer bins. Each level below 0 doubles the bins of the continuous entries.
    """

    saved = state_keys("origins", "widths", "region_widths", "axes", "steps_per_cell", "continuous")

    def __init__(self) -> None:
        self.origins, self.region_widths, self.widths = np.zeros(0), np.zeros(0), np.zeros((LEVELS, 0))
        self.axes = np.zeros(0, np.int64)  # the two entries that a map shows
        self.steps_per_cell = 1.0
        self.continuous = np.zeros(0, np.int64)  # the entries of level 0 that lie on no lattice

    def fit(self, values: list[np.ndarray], samples: list[Sample], labels: np.ndarray) -> None:
        """Fit to an array [steps + 1, entries] for each sample. `labels` marks entries that have no order."""
        self.origins = values[0][0].copy()
        self.widths = np.tile(np.where(labels, 1.0, UNSCALED), (LEVELS, 1))
        self.region_widths = self.widths[0].copy()
        varied = np.flatnonzero(np.any([(own != self.origins).any(0) for own in values], 0))
        values, labels = [own[:, varied] for own in values], labels[varied]
        seen = np.concatenate(values) - self.origins[varied]
        moves = abs(np.concatenate([np.diff(own, axis=0) for own in values]))
        steps, widths, lattice = _scales(seen, moves)
        widths[labels] = 1
        two_valued = ((seen == seen.min(0)) | (seen == seen.max(0))).all(0)
        exact = labels | (two_valued & ((moves > 0).sum(0) < BUSY * len(moves))) | ~moves.any(0)
        noise, clocks = find_nuisances(values, samples, labels)
        widths[clocks & ~exact] *= CLOCK_BIN
        with np.errstate(divide="ignore", invalid="ignore"):
            order = np.argsort(-seen.std(0) / np.sqrt((moves**2).sum(0)), kind="stable")
        order = _copies_last(seen, order[~exact[order]], ~(noise | clocks))
        for level in range(LEVELS):
            kept = ~(clocks & (level < 1)) & ~(noise & (level < 3))
            finest = np.where(lattice | exact, widths, widths / 2 ** max(0, level - 1))
            chosen = np.where(kept & exact, widths, IGNORED)
            ranked = order[kept[order]]
            ranked = np.concatenate([ranked[~clocks[ranked]], ranked[clocks[ranked]]])
            allowed = len(seen) * np.where(lattice, 0.5, 0.25) * 1.5**level
            chosen[ranked] = _coarsened(seen[:, ranked], finest[ranked], allowed[ranked])
            self.widths[level, varied] = chosen
        first = self.widths[0, varied]
        self.continuous = varied[(first > 0) & ~(lattice | exact)]
        slowest = order[first[order] > 0][:ALWAYS_KEPT]
        regions = np.where(exact, first, IGNORED)
        regions[slowest] = BINS_PER_REGION * first[slowest]
        self.region_widths[varied], self.axes = regions, np.sort(varied[slowest])
        self.steps_per_cell = float(np.clip(max(first[slowest] / steps[slowest], default=1), 1, 8).round(1))

    def locate(self, values: np.ndarray, level: int) -> tuple[np.ndarray, np.ndarray]:
        """The keys of the cells and of the regions of float64 [n, entries]."""
        widths, region_widths = self.widths[max(level, 0)], self.region_widths
        if level < 0:
            factors = np.ones(len(self.origins))
            factors[self.continuous] = 2**-level
            widths, region_widths = factors * widths, factors * region_widths
        keys, regions = np.zeros((2, len(values)), np.uint64)
        _locate(values, self.origins, widths, region_widths, keys, regions)
        return keys.view(np.int64), regions.view(np.int64)

    def places(self, values: np.ndarray) -> np.ndarray:
        bins = (values[:, self.axes] - self.origins[self.axes]) / self.widths[0, self.axes]
        return np.rint(bins.clip(-_MAP_CENTRE, _MAP_CENTRE)).astype(np.int64) + _MAP_CENTRE


def _scales(seen: np.ndarray, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each entry's usual step, the width of its bins, and whether its values lie on a lattice."""
    moved = moves.any(0)
    gaps = np.diff(np.sort(seen, 0), axis=0)
    smallest = np.where(moved, _least_positive(moves), _least_positive(gaps))
    multiples = np.where(moved, moves / smallest, gaps[: len(moves)] / smallest)
    lattice: Any = (abs(multiples - np.rint(multiples)) < 0.02).all(0) & (multiples < 1000).all(0)
    steps = np.where(lattice, smallest, moves.sum(0) / np.maximum(1, (moves > 0).sum(0)))
    spread = seen.std(0) * np.where(moved, 1 / 3, 2)
    return steps, np.where(lattice, smallest, np.maximum(STEPS_PER_BIN * steps, spread)), lattice


def _copies_last(seen: np.ndarray, order: np.ndarray, useful: np.ndarray) -> np.ndarray:
    """Put last the entries that all but repeat an earlier `useful` one, as those of a stacked frame do."""
    first = order[:MOST_COMPARED]
    alike = np.atleast_2d(abs(np.corrcoef(seen[:, first].T)) > 0.98) if len(first) else np.zeros((0, 0), bool)
    copies = first[(np.tril(alike, -1) & useful[first]).any(1)]
    return np.concatenate([order[~np.isin(order, copies)], copies])


def _least_positive(array: np.ndarray) -> np.ndarray:
    return np.where(array > 0, array, np.inf).min(0, initial=np.inf)


def _coarsened(seen: np.ndarray, widths: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Add the entries in turn, doubling the width of each until the samples fill few enough cells."""
    widths, keys = widths.copy(), np.zeros(len(seen), np.int64)
    for entry, column in enumerate(seen.T):
        while True:
            bins = np.rint(column / widths[entry]).astype(np.int64)
            joint = hash_rows(np.stack([keys, bins], 1).view(np.uint8))
            if entry < ALWAYS_KEPT or len(distinct(joint)[0]) <= allowed[entry]:
                keys = joint
                break
            widths[entry] *= 2
            if widths[entry] > np.ptp(column):
                widths[entry] = IGNORED
                break
    return widths


@inlined
def _term(entry: int, bin: float) -> np.uint64:
    """What an entry adds to a key. Its first bin adds nothing, so entries at their origin can be skipped."""
    if bin == 0:
        return np.uint64(0)
    z = (np.uint64(np.int64(min(max(bin, -1e18), 1e18))) * GOLDEN + np.uint64(entry)) * GOLDEN
    z = (z ^ (z >> np.uint64(31))) * GOLDEN
    return z ^ (z >> np.uint64(29))


@kernel
def _locate(
    values: np.ndarray, origins: np.ndarray, widths: np.ndarray, region_widths: np.ndarray, keys: np.ndarray,
    regions: np.ndarray,
) -> None:  # fmt: skip
    """Add each entry's terms to `keys` and `regions`."""
    for i in range(len(values)):
        for entry in range(len(origins)):
            offset = values[i, entry] - origins[entry]
            if offset == 0:
                continue
            if widths[entry] == UNSCALED:
                octaves = np.floor(BINS_PER_OCTAVE * np.log2(abs(offset))) + 2.0**40
                keys[i] += _term(entry, offset if offset % 1 == 0 else np.copysign(octaves, offset))
                regions[i] += _term(entry, 1.0)
                continue
            if widths[entry] != IGNORED:
                keys[i] += _term(entry, np.rint(offset / widths[entry]))
            if region_widths[entry] != IGNORED:
                regions[i] += _term(entry, np.rint(offset / region_widths[entry]))
