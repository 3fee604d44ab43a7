"""Prioritised sampling (Schaul et al. 2016)."""

import numpy as np

from offtrail.core.state import Stateful, state_keys
from offtrail.kernels.compiling import compiled


class Priorities(Stateful):
    """Draws item i with probability proportional to q_i^alpha, in logarithmic time."""

    saved = state_keys(sums="_sums", minima="_minima", largest="_largest")

    def __init__(self, capacity: int, alpha: float) -> None:
        self._alpha = alpha
        leaves = 1 << max(1, (capacity - 1).bit_length())
        self._sums = np.zeros(2 * leaves)
        self._minima = np.full(2 * leaves, np.inf)
        self._largest = 1.0

    def add(self, indices: np.ndarray) -> None:
        """New items get the largest priority so far."""
        self.update(indices, np.full(len(indices), self._largest))

    def update(self, indices: np.ndarray, priorities: np.ndarray) -> None:
        priorities = np.maximum(priorities, 1e-6, dtype=np.float64)
        self._largest = float(priorities.max(initial=self._largest))
        _set(self._sums, self._minima, np.array(indices, np.int64), priorities**self._alpha)

    def sample(self, count: int, beta: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Indices drawn with replacement, and their weights (P(i) / the smallest P)^-beta."""
        indices = _find(self._sums, rng.random(count) * self._sums[1])
        weights = (self._sums[len(self._sums) // 2 + indices] / self._minima[1]) ** -beta
        return indices, weights.astype(np.float32)


@compiled
def _set(sums: np.ndarray, minima: np.ndarray, indices: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(indices)):
        node = len(sums) // 2 + indices[i]
        sums[node] = minima[node] = values[i]
        while node > 1:
            node //= 2
            sums[node] = sums[2 * node] + sums[2 * node + 1]
            minima[node] = min(minima[2 * node], minima[2 * node + 1])


@compiled
def _find(sums: np.ndarray, masses: np.ndarray) -> np.ndarray:
    leaves = len(sums) // 2
    indices = np.empty(len(masses), np.int64)
    for i in range(len(masses)):
        node, mass = 1, masses[i]
        while node < leaves:
            node *= 2
            if mass >= sums[node] and sums[node + 1] > 0:  # rounding must not lead to an empty leaf
                mass -= sums[node]
                node += 1
        indices[i] = node - leaves
    return indices
