"""64-bit keys for rows of bytes, and finding the distinct ones.

Stored states hold these keys, so the function must never change. `hashing_torch` has the plain version.
"""

import numpy as np

from offtrail.kernels.compiling import compiled, inlined
from offtrail.kernels.hash_table import add, slot_count
from offtrail.kernels.splitmix import GOLDEN

MIX = np.uint64(0xD6E8FEB86659FD93)


def hash_rows(rows: np.ndarray) -> np.ndarray:
    """An int64 key for each row of uint8 [..., width]. Different rows collide with probability 2^-64."""
    flat = np.ascontiguousarray(rows).reshape(-1, rows.shape[-1])
    flat.flags.writeable = False  # of this view only: one compiled signature then serves every input
    return _hash_rows(flat).view(np.int64).reshape(rows.shape[:-1])


def distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`first` and `inverse` for hashed keys: keys[first] are distinct, and keys[first][inverse] is keys.

    Unlike `np.unique`, it takes linear time and keeps the order of first appearance.
    """
    first, inverse = _distinct(np.array(keys, np.int64).reshape(-1))
    return first, inverse.reshape(keys.shape)


@inlined
def absorb(state: np.uint64, word: np.uint64) -> np.uint64:
    state = (state ^ word) * GOLDEN
    state = (state ^ (state >> np.uint64(32))) * MIX
    return state ^ (state >> np.uint64(29))


@inlined
def load_word(rows: np.ndarray, i: int, start: int) -> np.uint64:
    word = np.uint64(0)
    for byte in range(8):  # compiles to one 8-byte load
        word |= np.uint64(rows[np.uint64(i), np.uint64(start + byte)]) << np.uint64(8 * byte)
    return word


@compiled
def _hash_rows(rows: np.ndarray) -> np.ndarray:
    """Four rows at a time, as each word of one row has to wait for the word before."""
    count, width = rows.shape
    keys = np.empty(count + 3, np.uint64)
    for i in range(0, count, 4):
        j, k, m = min(i + 1, count - 1), min(i + 2, count - 1), min(i + 3, count - 1)
        a = b = c = d = GOLDEN
        for start in range(0, width - 7, 8):
            a, b = absorb(a, load_word(rows, i, start)), absorb(b, load_word(rows, j, start))
            c, d = absorb(c, load_word(rows, k, start)), absorb(d, load_word(rows, m, start))
        keys[i], keys[i + 1], keys[i + 2], keys[i + 3] = a, b, c, d
    for i in range(count):
        word = np.uint64(0)
        for index in range(width - width % 8, width):
            word = (word << np.uint64(8)) | np.uint64(rows[i, index])
        keys[i] = absorb(keys[i], word)
    return keys[:count]


@compiled
def _distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    slots, entries = np.zeros(slot_count(len(keys)), np.int32), np.empty(len(keys), np.int64)
    first, inverse = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
    size = 0
    for i in range(len(keys)):
        inverse[i] = add(slots, entries, keys[i], size)
        if inverse[i] == size:
            first[size] = i
            size += 1
    return first[:size], inverse
