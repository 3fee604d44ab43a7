"""Visit counts in hash tables: one table for a lifetime, or one for each env's episode."""

import numpy as np
from numba import njit

from offtrail.core.memory import check_fits
from offtrail.core.state import Stateful, state_keys
from offtrail.kernels.compiling import compiled
from offtrail.rewards.batch import Batch


class Counts(Stateful):
    """Counts keys, the first state of each episode included. A table that holds `capacity` starts afresh."""

    saved = state_keys("keys", "counts", "sizes")

    def __init__(self, episodic: bool, capacity: int) -> None:
        self.episodic, self.capacity = episodic, capacity
        self.keys = np.zeros((1, 2), np.int64)
        self.counts = np.zeros((1, 2), np.int64)  # 0 marks a free slot
        self.sizes = np.zeros(1, np.int64)

    def visit(self, batch: Batch, keys: np.ndarray | None = None) -> np.ndarray:
        """The visits [n] to each state reached, this one included. `keys` has one per row of the table."""
        keys = batch.observations.table.keys if keys is None else keys
        before, after = keys[batch.observations.index], keys[batch.next_observations.index]
        tables = batch.num_envs if self.episodic else 1
        if tables != len(self.sizes):
            self.keys, self.counts = np.zeros((2, tables, 2), np.int64)
            self.sizes = np.zeros(tables, np.int64)
        owner = batch.env if self.episodic else np.zeros_like(batch.env)
        # A lifetime's count is of arrivals, so that the first one earns 1 wherever episodes start.
        starts = batch.starts if self.episodic else np.zeros_like(batch.starts)
        visits, done = np.empty(len(batch), np.int64), 0
        state = owner, starts, before, after, self.sizes, self.capacity, visits
        while (done := _visit(done, self.keys, self.counts, *state)) < len(batch):
            check_fits(96 * self.keys.size, "The table of counts", "Lower capacity or the number of envs.")
            self.keys, self.counts = _doubled(self.keys, self.counts)
        return visits

    def look_up(self, keys: np.ndarray) -> np.ndarray:
        """The lifetime's visits to each key."""
        return _look_up(self.keys, self.counts, keys)


@njit(inline="always")
def _slot(keys: np.ndarray, counts: np.ndarray, table: int, key: int) -> int:
    last = keys.shape[1] - 1
    slot = key & last
    while counts[table, slot] and keys[table, slot] != key:
        slot = (slot + 1) & last
    return slot


@compiled
def _visit(
    done: int, keys: np.ndarray, counts: np.ndarray, owner: np.ndarray, starts: np.ndarray,
    before: np.ndarray, after: np.ndarray, sizes: np.ndarray, capacity: int, visits: np.ndarray,
) -> int:  # fmt: skip
    """Count from `done` on, until the end or until the tables must grow. Returns where it stopped."""
    for i in range(done, len(owner)):
        table = owner[i]
        if 3 * (sizes[table] + 2) > 2 * keys.shape[1]:
            return i
        if starts[i]:
            counts[table] = 0
            slot = _slot(keys, counts, table, before[i])
            keys[table, slot], counts[table, slot], sizes[table] = before[i], 1, 1
        slot = _slot(keys, counts, table, after[i])
        if not counts[table, slot]:
            if sizes[table] >= capacity:
                counts[table], sizes[table] = 0, 0
                slot = _slot(keys, counts, table, after[i])
            keys[table, slot] = after[i]
            sizes[table] += 1
        counts[table, slot] += 1
        visits[i] = counts[table, slot]
    return len(owner)


@compiled
def _doubled(keys: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shape = len(keys), 2 * keys.shape[1]
    new_keys, new_counts = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
    for table in range(len(keys)):
        for old in range(keys.shape[1]):
            if counts[table, old]:
                slot = _slot(new_keys, new_counts, table, keys[table, old])
                new_keys[table, slot], new_counts[table, slot] = keys[table, old], counts[table, old]
    return new_keys, new_counts


@compiled
def _look_up(keys: np.ndarray, counts: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    visits = np.empty(len(wanted), np.int64)
    for i in range(len(wanted)):
        visits[i] = counts[0, _slot(keys, counts, 0, wanted[i])]
    return visits
