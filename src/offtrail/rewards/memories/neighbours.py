"""Nearest neighbours among the latest embeddings of all envs."""

import numpy as np
import torch

from offtrail.kernels.compiling import compiled
from offtrail.kernels.hashing import distinct
from offtrail.nets.devices import to_array, to_tensor

QUERIES_AT_ONCE = 512


def nearest(
    keys: np.ndarray, vectors: tuple[np.ndarray, np.ndarray], places: np.ndarray, queries: np.ndarray,
    spans: np.ndarray, k: int, device: torch.device,
) -> np.ndarray:  # fmt: skip
    """The k smallest Euclidean distances [n, k] from each query to its span, ascending, padded with inf.

    Args:
        keys: [m], a sequence of states. Equal keys are at distance 0, and are compared with a query once.
        vectors: The embeddings of its earlier and of its later part, each in any order.
        places: [m], the row of each of the sequence, counted through both parts.
        queries: [n], places in the sequence.
        spans: [n, 2], the start and stop of the part of the sequence that each may look at. Neither falls.
        k: How many neighbours.
        device: Where the products of vectors are taken.
    """
    first, ids = distinct(keys)
    (old, new), rows = vectors, places[first]
    points = np.concatenate([old[rows[rows < len(old)]], new[rows[rows >= len(old)] - len(old)]])
    centred = to_tensor(points - points[0], device)  # keeps the expansion of |x - y|^2 below from cancelling
    squares = (centred * centred).sum(1)
    found = np.empty((len(queries), k), np.float32)
    for start in range(0, len(queries), QUERIES_AT_ONCE):
        block = slice(start, start + QUERIES_AT_ONCE)
        low, high = spans[block][0, 0], spans[block][-1, 1]
        asked = ids[queries[block]]
        rows, row_of = distinct(asked)
        seen = ids[low:high]
        offset, stop = (seen.min(), seen.max() + 1) if len(seen) else (0, 0)
        mine = centred.index_select(0, to_tensor(asked[rows], device))
        ranks = torch.addmm(squares[offset:stop], mine, centred[offset:stop].T, alpha=-2)
        _select(to_array(ranks), row_of, asked, ids, offset, spans[block], points, found[block])
    return found


@compiled(fastmath={"reassoc", "contract"})
def _select(
    ranks: np.ndarray, row_of: np.ndarray, asked: np.ndarray, ids: np.ndarray, offset: int, spans: np.ndarray,
    points: np.ndarray, found: np.ndarray,
) -> None:  # fmt: skip
    """Choose neighbours by `ranks`, which orders points as their distances do; then measure those exactly."""
    k = found.shape[1]
    copies = np.zeros(ranks.shape[1], np.int32)
    low = high = spans[0, 0]
    chosen = np.empty(k, np.int64)
    for i in range(len(asked)):
        for place in range(high, spans[i, 1]):
            copies[ids[place] - offset] += 1
        for place in range(low, spans[i, 0]):
            copies[ids[place] - offset] -= 1
        low, high = spans[i]
        best, row, own = found[i], ranks[row_of[i]], asked[i] - offset
        repeats = min(copies[own], k) if 0 <= own < len(copies) else 0
        best[:], chosen[:] = np.inf, -1
        best[:repeats] = -np.inf
        bound = best[k - 1]
        for point in range(len(row) if repeats < k else 0):
            if row[point] < bound and point != own:
                for _ in range(min(copies[point], k)):
                    j = k - 1
                    if row[point] < best[j]:
                        while j and best[j - 1] > row[point]:
                            best[j], chosen[j] = best[j - 1], chosen[j - 1]
                            j -= 1
                        best[j], chosen[j] = row[point], point + offset
                bound = best[k - 1]
        best[:repeats] = 0
        for j in range(repeats, k):
            if chosen[j] >= 0:
                total = np.float32(0)
                for column in range(points.shape[1]):
                    total += (points[chosen[j], column] - points[asked[i], column]) ** 2
                best[j] = np.sqrt(total)
    for i in range(len(found)):
        for j in range(1, k):  # rounding in `ranks` may have swapped near ties
            found[i, j] = max(found[i, j], found[i, j - 1])
