"""The inverse covariance of each env's episode, kept by rank-one updates in float64."""

import numpy as np
from numba import njit

from offtrail.core.memory import check_fits
from offtrail.core.state import Stateful, state_keys
from offtrail.kernels.compiling import compiled
from offtrail.rewards.batch import Batch


class Ellipsoid(Stateful):
    """C^-1 for each env, where C = ridge Id + the sum of e e' over the episode's states so far."""

    saved = state_keys(
        "inverses",
    )

    def __init__(self, width: int, ridge: float) -> None:
        self.ridge = ridge
        self.inverses = np.zeros((0, width, width))

    def visit(self, batch: Batch, vectors: np.ndarray) -> np.ndarray:
        """e' C^-1 e [n] for each state reached, before it joins C. `vectors` has one per row of the table."""
        if len(self.inverses) != batch.num_envs:
            shape = batch.num_envs, *self.inverses.shape[1:]
            check_fits(
                8.0 * np.prod(shape), "The episodic ellipsoids", "Lower latent_dim or the number of envs."
            )
            self.inverses = np.zeros(shape)
        order = np.argsort(batch.env, kind="stable")  # one env at a time, so its matrix stays in the cache
        before, after = batch.observations.index, batch.next_observations.index
        return _visit(order, batch.env, batch.starts, before, after, vectors, self.inverses, self.ridge)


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
def _visit(
    order: np.ndarray, envs: np.ndarray, starts: np.ndarray, before: np.ndarray, after: np.ndarray,
    vectors: np.ndarray, inverses: np.ndarray, ridge: float,
) -> np.ndarray:  # fmt: skip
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
