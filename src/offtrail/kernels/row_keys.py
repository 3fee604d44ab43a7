"""Keys for packed observations that a GPU can work out in a few passes, however wide the rows are."""

from typing import Any

import numpy as np

from offtrail.core.numeric import Array, padded
from offtrail.kernels import hashing, hashing_torch

BLOCK, WIDEST = 64, 256  # bytes


def row_keys(rows: Array, *, widest: float = WIDEST) -> Array:
    """An int64 key for each row of uint8 [n, width], the same for an array and for a tensor.

    The hash reads a row word by word. So a row of more than `widest` bytes is cut into blocks, which are
    hashed side by side, and its key is that of their keys.
    """
    hash_rows: Any = hashing.hash_rows if isinstance(rows, np.ndarray) else hashing_torch.hash_rows
    while rows.shape[1] > widest:
        blocks = -(-rows.shape[1] // BLOCK)
        rows = padded(rows, blocks * BLOCK, 1) if rows.shape[1] % BLOCK else rows
        rows = hash_rows(rows.reshape(len(rows), blocks, BLOCK)).view(rows.dtype)
    return hash_rows(rows)
