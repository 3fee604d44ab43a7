"""Nested tilings of vector observations, in units of the agent's own steps."""

import math

import numpy as np

from offtrail.cells.nuisances import EntryStatistics
from offtrail.core.actions import ActionCodec
from offtrail.core.numeric import Array, Portable, cast, is_tensor, namespace, where
from offtrail.core.observations import ObservationCodec
from offtrail.core.state import state_keys
from offtrail.kernels.row_keys import row_keys
from offtrail.kernels.tilings import find_cells, plain_cells
from offtrail.rewards.batch import Batch

DRIFT = 3.0  # a width is set anew once it is off by this factor, as that makes every cell new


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
        find = plain_cells if is_tensor(values) else find_cells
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
