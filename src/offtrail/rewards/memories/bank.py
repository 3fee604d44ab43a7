"""The embeddings of each env's episode so far, and the nearest of them to each state reached."""

from typing import Literal

import numpy as np
from numba import njit

from offtrail.core.memory import check_fits
from offtrail.core.state import Stateful, state_keys
from offtrail.kernels.compiling import compiled
from offtrail.rewards.batch import Batch

Distance = Literal["squared", "quasimetric", "ratio"]
_SQUARED, _QUASIMETRIC, _RATIO = range(3)
_FAST = {"reassoc", "contract", "nsz", "arcp"}  # lets sums use vector instructions, and keeps infinity


class Bank(Stateful):
    """A ring of `capacity` vectors for each env, emptied and seeded with s_0 when an episode starts.

    An exact repeat of a state is at distance 0, however the encoder was trained in between. A state
    takes one place however often it is visited, with its newest vector; under "ratio" each visit does.

    | distance from a stored x to y | with each vector in halves (u, v) |
    |---|---|
    | squared | the squared Euclidean distance |
    | quasimetric | max_k relu(u_k(x) - u_k(y)) + norm(v(x) - v(y)) |
    | ratio | norm(u(x) - u(y))^2 / (norm(v(x) - v(y)) + 1e-6) |
    """

    saved = state_keys("vectors", "keys", "visits", "stored")

    def __init__(self, width: int, capacity: int, distance: Distance = "squared") -> None:
        self.width, self.capacity = width, capacity
        self.distance = {"squared": _SQUARED, "quasimetric": _QUASIMETRIC, "ratio": _RATIO}[distance]
        self._empty(0)

    def _empty(self, num_envs: int) -> None:
        self.vectors = np.zeros((num_envs, 2, self.width), np.float32)
        self.keys, self.visits = np.zeros((2, num_envs, 2), np.int64)
        self.stored = np.zeros(num_envs, np.int64)

    def nearest(
        self, batch: Batch, vectors: np.ndarray, k: int, places: tuple[np.ndarray, np.ndarray] | None = None
    ) -> np.ndarray:
        """The k smallest distances [n, k] from the episode's earlier states, ascending, padded with inf.

        `vectors` has a row for each state of the batch's table, unless `places` says in which rows the
        states acted in and the states reached lie.
        """
        if len(self.stored) != batch.num_envs:
            self._empty(batch.num_envs)
        before, after = places or (batch.observations.index, batch.next_observations.index)
        found = np.full((len(batch), k), np.inf, np.float32)
        order = np.argsort(batch.env, kind="stable")  # one env at a time, so that its ring stays in the cache
        steps = (
            order,
            batch.env,
            batch.starts,
            before,
            after,
            batch.observations.keys,
            batch.next_observations.keys,
        )
        done = 0
        while True:
            rings = self.vectors, self.keys, self.visits, self.stored
            done = _search(done, steps, vectors, rings, self.capacity, self.distance, found)
            if done == len(batch):
                return found
            self._grow()

    def _grow(self) -> None:
        size = self.keys.shape[1]
        more = min(size, self.capacity - size)
        check_fits(3 * self.vectors.nbytes, "The episodic memory", "Lower capacity or the number of envs.")
        self.vectors = np.pad(self.vectors, ((0, 0), (0, more), (0, 0)))
        self.keys, self.visits = (np.pad(array, ((0, 0), (0, more))) for array in (self.keys, self.visits))


@njit(inline="always", fastmath=_FAST)
def _squares(ring: np.ndarray, slot: int, y: np.ndarray, start: int, stop: int) -> float:
    total = np.float32(0)
    for j in range(np.uint64(start), np.uint64(stop)):
        total += (ring[slot, j] - y[j]) * (ring[slot, j] - y[j])
    return total  # type: ignore[return-value]


@njit(inline="always", fastmath=_FAST)
def _distance(kind: int, ring: np.ndarray, slot: int, y: np.ndarray, bound: float) -> float:
    """The distance, or anything at least `bound` if it is that far."""
    half = len(y) // 2
    if kind == _SQUARED:
        return _squares(ring, slot, y, 0, len(y))
    if kind == _RATIO:
        return _squares(ring, slot, y, 0, half) / (
            np.sqrt(_squares(ring, slot, y, half, len(y))) + np.float32(1e-6)
        )
    symmetric = np.sqrt(_squares(ring, slot, y, half, len(y)))
    ahead = np.float32(0)
    if symmetric < bound:
        for j in range(half):
            ahead = max(ahead, ring[slot, j] - y[j])
    return symmetric + ahead


@compiled(fastmath=_FAST)
def _search(
    done: int, steps: tuple, vectors: np.ndarray, rings: tuple, capacity: int, kind: int, found: np.ndarray
) -> int:
    """Search and store from `done` on, until the end or until the rings must grow; say where it stopped."""
    order, envs, starts, before, after, before_keys, after_keys = steps
    rings_vectors, keys, visits, stored = rings
    k = found.shape[1]
    for place in range(done, len(order)):
        i = order[place]
        env, y, best = envs[i], vectors[after[i]], found[i]
        ring = rings_vectors[env]
        if starts[i]:
            ring[0], keys[env, 0], visits[env, 0], stored[env] = vectors[before[i]], before_keys[i], 1, 1
        if stored[env] == len(ring) < capacity:
            return place
        size, same = min(stored[env], capacity), -1
        for slot in range(size):
            if keys[env, slot] == after_keys[i]:
                same = slot
                best[: visits[env, slot]] = 0
                break
        for slot in range(size if best[k - 1] > 0 else 0):
            distance = _distance(kind, ring, slot, y, best[k - 1])
            if distance < best[k - 1] and slot != same:
                for _ in range(min(visits[env, slot], k)):
                    _insert(best, distance)
        if same < 0 or kind == _RATIO:
            same = stored[env] % capacity
            keys[env, same], visits[env, same] = after_keys[i], 0
            stored[env] += 1
        visits[env, same] += 1
        for j in range(len(y)):
            ring[same, j] = y[j]
    return len(order)


@njit(inline="always")
def _insert(best: np.ndarray, distance: float) -> None:
    place = len(best) - 1
    if distance < best[place]:
        while place and best[place - 1] > distance:
            best[place] = best[place - 1]
            place -= 1
        best[place] = distance
