"""Nested tilings of vector observations, in units of the agent's own steps."""

import math

import numpy as np

from offtrail.cells.nuisances import EntryStatistics
from offtrail.core.actions import ActionCodec
from offtrail.core.numeric import Array, Portable, cast, is_tensor, namespace, where
from offtrail.core.observations import ObservationCodec
from offtrail.core.state import state_keys
from offtrail.kernels.compiling import compiled
from offtrail.kernels.row_keys import row_keys
from offtrail.rewards.batch import Batch

DRIFT = 3.0  # a width is set anew once it is off by this factor, as that makes every cell new
MOST_CELLS = 1e9  # on either side of the origin, so that they fit an int32


class Tiles(Portable):
    """Keys for the cells of `levels` tilings, which are 1, 2, 4 ... of each entry's usual steps wide.

    Noise and clocks are left out. The cells change only in `refit`, so keys do not depend on how steps are
    chunked. An entry that has no width yet counts as below, at or above its first value.
    """

    saved = state_keys("statistics", "widths", "used", "offsets", "sizes", "categorical")

    def __init__(
        self, codec: ObservationCodec, actions: ActionCodec, levels: int, rng: np.random.Generator
    ) -> None:
        self.codec = codec
        self.categorical = np.concatenate(
            [np.full(part.shape, part.kind == "categories") for part in codec.parts]
        )
        size = len(self.categorical)
        self.statistics = EntryStatistics(self.categorical, actions.sizes or [0] * actions.width)
        self.widths, self.used = self.categorical.astype(np.float32), np.ones(size, bool)
        self.sizes = 2 ** np.arange(levels, dtype=np.float32)[:, None, None]
        self.offsets = rng.uniform(0.25, 0.75, (levels, 1, size)).astype(np.float32)
        self.offsets[0] = 0.5  # states on a lattice then lie in the middle of the finest cells

    def observe(self, batch: Batch) -> None:
        """Take in new experience."""
        values = self._values(batch.observations.table.rows)
        x, y = values[batch.observations.index], values[batch.next_observations.index]
        x, actions, y, starts = map(batch.spread, (x, batch.actions, y, batch.starts))
        self.statistics.update(x, actions, y, starts, batch.packed.valid)

    @property
    def fitted(self) -> Array:
        """Whether any entry has a width."""
        return self.widths.any()

    def keys_of(self, rows: Array) -> Array:
        """The keys [levels, n] of packed observations [n, width]."""
        values = self._values(rows)
        find = _plain_cells if is_tensor(values) else _cells
        cells = find(values, self.statistics.origin, self.used, self.widths, self.sizes, self.offsets)
        return row_keys(cells.view(namespace(cells).uint8), widest=math.inf)

    def refit(self) -> None:
        """Set the widths and the entries in use from all that has been observed."""
        sizes = cast(self.statistics.step_sizes, "float32")
        outdated = (sizes > DRIFT * self.widths) | (DRIFT * sizes < self.widths)
        self.widths = where(outdated & ~self.categorical, sizes, self.widths)
        used = ~(self.statistics.noise | self.statistics.clocks)
        self.used = used | ~(used & (sizes > 0)).any()  # if nothing else moves, they are all there is

    def _values(self, rows: Array) -> Array:
        self.follow(rows)
        parts = [cast(part, "float32") for part in self.codec.split(rows)]
        return parts[0] if len(parts) == 1 else namespace(rows).concatenate(parts, 1)


def _plain_cells(x: Array, origin: Array, used: Array, widths: Array, sizes: Array, offsets: Array) -> Array:
    """The cell of each entry of x [n, entries] in each tiling, [levels, n, entries]."""
    xp, x, known = namespace(x), (x - origin) * used, widths > 0
    steps = where(known, x / where(known, widths, 1), xp.sign(x)).clip(-MOST_CELLS, MOST_CELLS)
    return cast(xp.floor(steps / sizes + offsets), "int32")


@compiled
def _cells(x: Array, origin: Array, used: Array, widths: Array, sizes: Array, offsets: Array) -> Array:
    cells, most = np.empty((len(sizes), len(x), len(used)), np.int32), np.float32(MOST_CELLS)
    for i in range(len(x)):
        for j in range(len(used)):
            step = (x[i, j] - origin[0, j]) * np.float32(used[j])
            step = min(max(step / widths[j] if widths[j] > 0 else np.sign(step), -most), most)
            for level in range(len(sizes)):
                cells[level, i, j] = np.floor(step / sizes[level, 0, 0] + offsets[level, 0, j])
    return cells
