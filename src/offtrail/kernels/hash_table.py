"""An open-addressed hash table that numbers int64 keys in their order of arrival.

A table is two arrays and its size. `keys[:size]` are the entries, and `slots` holds each entry's number plus
one, or 0 where it is free. Values go in the caller's own arrays, indexed by entry. Zeroing `slots` empties
the table. `find` and `add` are for compiled code, and `KeyTable` is for Python.
"""

from typing import Any

import numpy as np

from offtrail.core.state import Stateful
from offtrail.kernels.compiling import compiled, inlined
from offtrail.kernels.splitmix import GOLDEN

_HALF = np.uint64(32)


@inlined
def slot_count(capacity: int) -> int:
    """The slots for a table of up to `capacity` entries: a power of two, at most half of them in use."""
    count = 2
    while count < 2 * capacity:
        count *= 2
    return count


@inlined
def _probe(slots: np.ndarray, keys: np.ndarray, key: int) -> np.uint64:
    """The slot that holds `key`, or the free one where it belongs. Keys need not be well mixed."""
    count = np.uint64(len(slots))
    slot = (((np.uint64(key) * GOLDEN) >> _HALF) * count) >> _HALF
    while slots[slot] and keys[np.uint64(slots[slot] - 1)] != key:
        slot = (slot + np.uint64(1)) & (count - np.uint64(1))
    return slot


@inlined
def find(slots: np.ndarray, keys: np.ndarray, key: int) -> int:
    """The entry of `key`, or -1."""
    return slots[_probe(slots, keys, key)] - 1


@inlined
def add(slots: np.ndarray, keys: np.ndarray, key: int, size: int) -> int:
    """The entry of `key`. A new key becomes entry `size`, which the caller counts; -1 if `keys` is full."""
    slot = _probe(slots, keys, key)
    if not slots[slot] and size < len(keys):
        keys[size], slots[slot] = key, size + 1
    return slots[slot] - 1


@compiled
def make_slots(keys: np.ndarray, size: int) -> np.ndarray:
    """The slots of a table with the entries `keys[:size]` and room for all of `keys`."""
    slots = np.zeros(slot_count(len(keys)), np.int32)
    for entry in range(size):
        slots[_probe(slots, keys, keys[entry])] = entry + 1
    return slots


class KeyTable(Stateful):
    """A table that grows as needed, up to `capacity` entries."""

    _keys: np.ndarray
    _slots: np.ndarray
    _size: int

    def __init__(self, capacity: int = 2**30) -> None:
        self.capacity = capacity
        self.replace(np.zeros(0, np.int64))

    def __len__(self) -> int:
        return self._size

    @property
    def keys(self) -> np.ndarray:
        """The key of each entry. Do not write to it."""
        return self._keys[: self._size]

    def add(self, keys: np.ndarray) -> np.ndarray:
        """The entry of each of `keys` [n]. New keys are added in order; those that do not fit get -1."""
        if len(self._keys) < min(self._size + len(keys), self.capacity):
            self.replace(self.keys, self._size + len(keys))
        entries, self._size = _add_all(self._slots, self._keys, self._size, np.array(keys, np.int64))
        return entries

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The entry of each of `keys` [n], or -1."""
        return find_all(self._slots, self._keys, np.array(keys, np.int64))

    def replace(self, keys: np.ndarray, spare: int = 0) -> None:
        """Hold only these distinct keys, numbered in their order. This is how entries are removed."""
        self._size = len(keys)
        self._keys = np.zeros(max(self._size, min(self._size + spare, self.capacity)), np.int64)
        self._keys[: self._size] = keys
        self._slots = make_slots(self._keys, self._size)

    def state_dict(self) -> dict[str, Any]:
        return {"keys": self.keys.copy()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.replace(np.asarray(state["keys"]))


@compiled
def _add_all(slots: np.ndarray, keys: np.ndarray, size: int, wanted: np.ndarray) -> tuple[np.ndarray, int]:
    entries = np.empty(len(wanted), np.int64)
    for i in range(len(wanted)):
        entries[i] = add(slots, keys, wanted[i], size)
        size += entries[i] == size
    return entries, size


@compiled
def find_all(slots: np.ndarray, keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The entry of each of `wanted`, or -1."""
    entries = np.empty(len(wanted), np.int64)
    for i in range(len(wanted)):
        entries[i] = find(slots, keys, wanted[i])
    return entries
