"""Finding records by their 64-bit key in compiled code, and saving records as plain arrays.

`records` is an array with a field `key`. `slots` is an open-addressed table of their indices plus one.
"""

from typing import Any

import numpy as np
from numba import njit

from offtrail.kernels.compiling import compiled

# For functions that allocate nothing: counting references to their arrays would cost more than their work.
_UNCOUNTED: dict[str, Any] = {"_nrt": False}
helper = njit(**_UNCOUNTED)
kernel = compiled(**_UNCOUNTED)

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@helper
def scramble(number: int) -> np.uint64:
    """The output function of SplitMix64: one to one, and every bit of the input reaches every bit."""
    z = np.uint64(number)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@helper
def slot_of(slots: np.ndarray, records: np.ndarray, key: int) -> int:
    """The slot that holds `key`, or the free one in which it belongs."""
    mask = len(slots) - 1
    slot = np.int64(scramble(key)) & mask
    while slots[slot] and records[slots[slot] - 1]["key"] != key:
        slot = (slot + 1) & mask
    return int(slot)


def make_slots(records: np.ndarray, count: int) -> np.ndarray:
    """Slots with room for all `records`, which hold the first `count` of them."""
    slots = np.zeros(1 << (2 * len(records) - 1).bit_length(), np.int32)
    _fill(slots, records, count)
    return slots


@kernel
def _fill(slots: np.ndarray, records: np.ndarray, count: int) -> None:
    for i in range(count):
        slots[slot_of(slots, records, records[i]["key"])] = i + 1


def snapshot(array: np.ndarray) -> Any:
    """A copy of plain numbers: records become a dict of their fields."""
    return {name: array[name].copy() for name in array.dtype.names} if array.dtype.names else array.copy()


def restore(array: np.ndarray, saved: Any) -> None:
    """Write a `snapshot` over the start of `array`."""
    for name in array.dtype.names or ():
        restore(array[name], saved[name])
    if not array.dtype.names:
        array[: len(saved)] = np.asarray(saved)
