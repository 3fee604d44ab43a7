"""Nearest neighbours within a sliding span of one sequence of points.

Both versions give the k smallest Euclidean distances [n, k] from each query, ascending and padded with inf.
They choose the neighbours by a matrix product, which rounds, and then measure those exactly.

    vectors, order: The sequence is `vectors[order]`.
    keys: One for each point of the sequence. Equal keys are at distance 0.
    queries, query_keys: [n, width] and [n].
    spans: [n, 2], the start and stop of the part of the sequence that each query sees. Neither ever falls.
"""

import numpy as np
import torch

from offtrail.kernels.compiling import compiled
from offtrail.kernels.hashing import distinct

QUERIES_AT_ONCE = 512
PAIRS_AT_ONCE = 2**28  # on a device


def plain_nearest(
    vectors: torch.Tensor, order: torch.Tensor, keys: torch.Tensor, queries: torch.Tensor,
    query_keys: torch.Tensor, spans: torch.Tensor, k: int,
) -> torch.Tensor:  # fmt: skip
    centre, places = queries[0], torch.arange(len(order), device=order.device)
    points, found = vectors[order] - centre, []
    blocks = (x.split(max(1, PAIRS_AT_ONCE // len(order))) for x in (queries - centre, query_keys, spans))
    for query, key, span in zip(*blocks, strict=True):
        ranks = torch.addmm((points * points).sum(1), query, points.T, alpha=-2)
        ranks.masked_fill_(key[:, None] == keys, -torch.inf)
        ranks.masked_fill_((places < span[:, :1]) | (places >= span[:, 1:]), torch.inf)
        ranks, chosen = ranks.topk(min(k, len(order)), largest=False)
        exact = torch.stack([torch.linalg.vector_norm(points[j] - query, dim=1) for j in chosen.T], 1)
        found.append(exact.where(ranks.isfinite(), ranks.clamp(min=0)).cummax(1).values)
    return torch.nn.functional.pad(torch.cat(found), (0, max(0, k - len(order))), value=torch.inf)


def nearest(
    vectors: np.ndarray, order: np.ndarray, keys: np.ndarray, queries: np.ndarray, query_keys: np.ndarray,
    spans: np.ndarray, k: int,
) -> np.ndarray:  # fmt: skip
    """Equal points, and equal queries within a block, are multiplied out once."""
    first, ids = distinct(np.concatenate([keys, query_keys]))
    points, centre = vectors[order[first[: first.searchsorted(len(keys))]]], queries[0]
    points -= centre  # keeps the expansion of |x - y|^2 from cancelling
    columns = torch.from_numpy(points)
    squares = torch.from_numpy(np.einsum("ij,ij->i", points, points))
    found = np.empty((len(queries), k), np.float32)
    for start in range(0, len(queries), QUERIES_AT_ONCE):
        block = slice(start, start + QUERIES_AT_ONCE)
        asked, seen = ids[len(keys) :][block], ids[spans[block][0, 0] : spans[block][-1, 1]]
        rows, row_of = distinct(asked)
        low, high = (seen.min(), seen.max() + 1) if len(seen) else (0, 0)
        own = (queries[block] if len(rows) == len(asked) else queries[block][rows]) - centre
        ranks = torch.addmm(squares[low:high], torch.from_numpy(own), columns[low:high].T, alpha=-2).numpy()
        _select(ranks, row_of, own, asked - low, ids, low, spans[block], points, found[block])
    return found


@compiled(fastmath={"reassoc", "contract"})
def _select(
    ranks: np.ndarray, row_of: np.ndarray, queries: np.ndarray, asked: np.ndarray, ids: np.ndarray,
    offset: int, spans: np.ndarray, points: np.ndarray, found: np.ndarray,
) -> None:  # fmt: skip
    """Column j of `ranks` is point `offset + j`, and `asked` has the column of each query's own state."""
    k = found.shape[1]
    copies = np.zeros(ranks.shape[1], np.int32)
    low = high = spans[0, 0]
    best, chosen = np.empty(k, np.float32), np.empty(k, np.int64)
    for i in range(len(asked)):
        for place in range(high, spans[i, 1]):
            copies[ids[place] - offset] += 1
        for place in range(low, spans[i, 0]):
            copies[ids[place] - offset] -= 1
        low, high, row, own = spans[i, 0], spans[i, 1], row_of[i], asked[i]
        repeats = min(copies[own], k) if 0 <= own < len(copies) else 0
        for j in range(k):
            best[j], chosen[j] = -np.inf if j < repeats else np.inf, -1
        bound = best[k - 1]
        for point in range(len(copies) if repeats < k else 0):
            rank = ranks[row, point]
            if rank < bound and point != own:
                for _ in range(min(copies[point], k)):
                    j = k - 1
                    if rank < best[j]:
                        while j and best[j - 1] > rank:
                            best[j], chosen[j] = best[j - 1], chosen[j - 1]
                            j -= 1
                        best[j], chosen[j] = rank, point + offset
                bound = best[k - 1]
        distance = np.float32(0)
        for j in range(k):
            total = np.float32(0 if j < repeats or chosen[j] >= 0 else np.inf)
            for column in range(points.shape[1] if chosen[j] >= 0 else 0):
                difference = points[chosen[j], column] - queries[row, column]
                total += difference * difference
            distance = max(distance, np.sqrt(total))  # rounding in `ranks` may have swapped near ties
            found[i, j] = distance
