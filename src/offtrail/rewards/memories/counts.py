"""Visit counts: one table for a lifetime, or one for each env's episode."""

from typing import Any

import numpy as np
import torch

from offtrail.core.memory import check_room
from offtrail.core.numeric import Array, Portable, padded, zeros
from offtrail.core.state import state_keys
from offtrail.kernels import counting
from offtrail.kernels.hash_table import find_all, make_slots
from offtrail.rewards.batch import Batch
from offtrail.rewards.memories.sizes import Size, episode_capacity

LIFETIME_STATES = 2_000_000
WORKING_BYTES = 160  # for each entry, while a device sorts the tables
FIX = "Lower capacity or the number of envs."
_FIRST, _SECOND = np.arange(2)[:, None]


class Counts(Portable):
    """Counts keys, the first state of each episode included. A table that holds `capacity` starts afresh."""

    saved = state_keys("keys", "counts", "sizes")
    keys: Array
    counts: Array

    def __init__(self, episodic: bool, capacity: Size = "auto") -> None:
        self.episodic = episodic
        self.capacity = LIFETIME_STATES if capacity == "auto" and not episodic else capacity
        self._empty(1, np.zeros(0))

    def visit(self, batch: Batch, keys: Array | None = None) -> Array:
        """The visits [n] to each state reached, this one included. `keys` has one per row of the table."""
        keys = batch.observations.table.keys if keys is None else keys
        self.follow(keys)
        tables = batch.num_envs if self.episodic else 1
        if tables != len(self.sizes):
            self._empty(tables, keys)
        if self._device is not None:
            return self._visit_on_device(batch, keys)
        before, after = batch.observations.index, batch.next_observations.index
        return self._visit_on_host(batch.env, batch.starts, keys, before, after)

    def visit_one(self, starts: np.ndarray, keys: np.ndarray) -> int:
        """Go on from a `visit` of one env on the host, by one step from the first of `keys` to the second."""
        return self._visit_on_host(_FIRST, starts, keys, _FIRST, _SECOND).item()

    def look_up(self, keys: Array) -> Array:
        """The lifetime's visits to each key."""
        self.follow(keys)
        if isinstance(keys, torch.Tensor):
            return counting.plain_look_up((self.keys, self.counts, self.sizes), keys)
        entries = find_all(self._hashed()[0], self.keys[0], keys)
        return self.counts[0, entries] * (entries >= 0)

    def move(self, device: Any) -> None:
        super().move(device)
        self._slots: np.ndarray | None = None
        if device is None:
            self.keys, self.counts = np.ascontiguousarray(self.keys), np.ascontiguousarray(self.counts)

    def _empty(self, tables: int, data: Array) -> None:
        self.keys, self.counts = zeros((2, tables, 2), data, "int64")
        self.sizes, self._slots = zeros(tables, data, "int64"), None

    @property
    def _most(self) -> int:
        return episode_capacity(self.capacity, len(self.sizes), 16)

    def _hashed(self) -> np.ndarray:
        if self._slots is None:
            self._slots = np.stack(list(map(make_slots, self.keys, self.sizes)))
        return self._slots

    def _visit_on_host(self, envs: Array, starts: Array, keys: Array, before: Array, after: Array) -> Array:
        visits, done, capacity = np.empty(len(after), np.int64), 0, self._most
        steps = self.episodic, envs, starts, keys, before, after, capacity, visits
        while True:
            done = counting.count(done, self._hashed(), self.keys, self.counts, self.sizes, *steps)
            if done == len(visits):
                return visits
            room = min(2 * self.keys.shape[1], max(capacity, int(self.sizes.max())) + 2)
            check_room(48 * room * len(self.keys), keys, "The table of counts", FIX)
            self.keys, self.counts, self._slots = (
                padded(self.keys, room, 1),
                padded(self.counts, room, 1),
                None,
            )

    def _visit_on_device(self, batch: Batch, keys: Array) -> torch.Tensor:
        capacity = self._most
        before, after = keys[batch.observations.index], keys[batch.next_observations.index]
        check_room(WORKING_BYTES * capacity * len(self.sizes), after, "The table of counts", FIX)
        if self.episodic:
            visited, real = batch.interleave(before, after), batch.interleave(batch.starts, batch.valid)
            clears, most = batch.interleave(batch.starts, torch.zeros_like(batch.starts)), batch.longest + 1
        else:  # a lifetime's count is of arrivals, so that the first earns 1 wherever episodes start
            visited, real, clears, most = (
                after[None],
                batch.valid[None],
                torch.zeros_like(batch.valid)[None],
                capacity,
            )
        room = max(2, min(self.keys.shape[1] + visited.shape[1], most, capacity))
        tables = self.keys, self.counts, self.sizes
        visits, (self.keys, self.counts, self.sizes) = counting.plain_count(
            tables, visited, real, clears, capacity, room
        )
        return (visits[:, 1::2].T if self.episodic else visits).flatten().clamp(min=1)
