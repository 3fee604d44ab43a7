"""Prioritised sampling (Schaul et al. 2016), and the sum tree that a search draws from too.

In a sum tree, node i is the sum of nodes 2i and 2i + 1, and the second half of the nodes are the items.
"""

import numpy as np

from offtrail.core.state import Stateful, state_keys
from offtrail.kernels.compiling import compiled, helper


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


@helper
def set_weight(sums: np.ndarray, index: int, weight: float) -> None:
    node = len(sums) // 2 + index
    sums[node] = weight
    while node > 1:
        node //= 2
        sums[node] = sums[2 * node] + sums[2 * node + 1]


@helper
def item_at(sums: np.ndarray, mass: float) -> int:
    """The item at which the running sum of the weights passes `mass`."""
    node, leaves = 1, len(sums) // 2
    while node < leaves:
        node *= 2
        if mass >= sums[node] and sums[node + 1] > 0:  # rounding must not lead to an empty leaf
            node, mass = node + 1, mass - sums[node]
    return node - leaves


@compiled
def _set(sums: np.ndarray, minima: np.ndarray, indices: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(indices)):
        set_weight(sums, indices[i], values[i])
        node = len(sums) // 2 + indices[i]
        minima[node] = values[i]
        while node > 1:
            node //= 2
            minima[node] = min(minima[2 * node], minima[2 * node + 1])


@compiled
def _find(sums: np.ndarray, masses: np.ndarray) -> np.ndarray:
    return np.array([item_at(sums, mass) for mass in masses], np.int64)
