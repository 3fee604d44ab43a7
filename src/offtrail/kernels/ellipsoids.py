"""e' C^-1 e, where C = ridge Id + the sum of e e' over an episode's earlier vectors, in float64."""

import numpy as np
import torch
from numba import njit

from offtrail.kernels.compiling import compiled

AT_ONCE = 64  # vectors of each env in one Cholesky factor


def plain_visit(
    inverses: torch.Tensor, vectors: torch.Tensor, clears: torch.Tensor, ridge: float
) -> torch.Tensor:
    """The lengths [env, n] of `vectors` [env, n, width], each of which then joins `inverses`, the C^-1.

    C starts afresh before those marked in `clears`, and a zero vector changes nothing. With the vectors as
    the rows of E, the lengths are the squared diagonal of the Cholesky factor of Id + E C^-1 E', less 1.
    """
    lengths = []
    for e, clear in zip(vectors.split(AT_ONCE, 1), clears.split(AT_ONCE, 1), strict=True):
        e, era = e.double(), clear.cumsum(1)[:, :, None]
        u = (e @ inverses).where(era == 0, e / ridge)
        gram = (u @ e.mT).mul_(era == era.mT)
        gram.diagonal(0, 1, 2).add_(1)
        factor = torch.linalg.cholesky_ex(gram).L
        lengths.append((factor.diagonal(0, 1, 2) ** 2 - 1).clamp(min=0))
        w = torch.linalg.solve_triangular(factor, u, upper=False).mul_(era == era[:, -1:])
        fresh = era[:, -1:] > 0
        inverses.mul_(~fresh).diagonal(0, 1, 2).add_(fresh[:, 0].double() / ridge)
        inverses.baddbmm_(w.mT, w, alpha=-1)
    return torch.cat(lengths, 1)


@njit(inline="always", fastmath=True)
def _absorb(inverse: np.ndarray, e: np.ndarray, owed: np.ndarray, u: np.ndarray) -> float:
    """Sherman-Morrison, one step behind, so that one pass over the matrix does both of its halves.

    Takes owed owed' off the matrix, returns e' C^-1 e, and leaves in `owed` what adding e will take off.
    """
    length = 0.0
    for row in range(len(e)):
        total, share = 0.0, owed[row]
        for column in range(len(e)):
            entry = inverse[row, column] - share * owed[column]
            inverse[row, column] = entry
            total += entry * e[column]
        u[row] = total
        length += total * e[row]
    length = max(length, 0.0)
    scale = 1 / np.sqrt(1 + length)
    for row in range(len(e)):
        owed[row] = u[row] * scale
    return length


@compiled(fastmath=True)
def visit(
    order: np.ndarray, envs: np.ndarray, starts: np.ndarray, before: np.ndarray, after: np.ndarray,
    vectors: np.ndarray, inverses: np.ndarray, ridge: float,
) -> np.ndarray:  # fmt: skip
    """`plain_visit` by rank-one updates, for steps [n] that `order` groups by env."""
    width = vectors.shape[1]
    lengths, owed, u = np.empty(len(order)), np.zeros(width), np.empty(width)
    for place, i in enumerate(order):
        inverse = inverses[envs[i]]
        if starts[i]:
            inverse[:], owed[:] = 0, 0
            for j in range(width):
                inverse[j, j] = 1 / ridge
            _absorb(inverse, vectors[before[i]].astype(np.float64), owed, u)
        lengths[i] = _absorb(inverse, vectors[after[i]].astype(np.float64), owed, u)
        if place + 1 == len(order) or envs[order[place + 1]] != envs[i]:
            _absorb(inverse, np.zeros(width), owed, u)  # settles what is owed
    return lengths
