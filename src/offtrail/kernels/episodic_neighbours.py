"""The nearest earlier states of each env's episode.

Each env has a ring of `vectors` [env, room, width], with their states' `keys` and `visits` [env, room].
`stored` [env] counts those that its episode has put in.
"""

import numpy as np
import torch
from numba import njit

from offtrail.kernels.compiling import compiled

SQUARED, QUASIMETRIC, RATIO = range(3)
_FAST = {"reassoc", "contract", "nsz", "arcp"}  # lets sums use vector instructions, and keeps infinity

Tensors = tuple[torch.Tensor, ...]


def plain_distances(kind: int, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """From each stored vector x [env, room, width] to its env's y [env, width]."""
    difference = x - y[:, None]
    if kind == SQUARED:
        return torch.linalg.vector_norm(difference, dim=2) ** 2
    u, v = difference.chunk(2, 2)
    if kind == RATIO:
        return torch.linalg.vector_norm(u, dim=2) ** 2 / (torch.linalg.vector_norm(v, dim=2) + 1e-6)
    return u.amax(2).relu() + torch.linalg.vector_norm(v, dim=2)


def plain_search(rings: Tensors, steps: Tensors, capacity: int, kind: int, k: int) -> torch.Tensor:
    """The k smallest distances [time, env, k] to each state reached, which then joins its ring.

    `steps` are, each [time, env, ...]: valid, starts, the vectors before and after, and their keys.
    """
    vectors, keys, visits, stored = rings
    envs, room = keys.shape
    env, slots = (torch.arange(size, device=keys.device) for size in (envs, room))
    ranks = torch.arange(k, device=keys.device).repeat(envs, 1)
    found = []
    for valid, start, before, after, before_key, key in zip(*steps, strict=True):
        vectors[:, 0] = before.where(start[:, None], vectors[:, 0])
        keys[:, 0] = before_key.where(start, keys[:, 0])
        visits[:, 0].masked_fill_(start, 1)
        stored.masked_fill_(start, 1)

        free = slots >= stored[:, None]
        same = (keys == key[:, None]) & ~free
        distances = plain_distances(kind, vectors, after).masked_fill_(same, 0).masked_fill_(free, torch.inf)
        nearest, which = distances.topk(min(k, room), largest=False)
        # A state is a neighbour once for each visit.
        chosen = torch.searchsorted(visits.gather(1, which).cumsum(1), ranks, right=True)
        found.append(torch.nn.functional.pad(nearest, (0, 1), value=torch.inf).gather(1, chosen))

        repeat, slot = same.max(1)
        new = valid if kind == RATIO else valid & ~repeat
        place = env, (stored % capacity).where(new, slot)
        vectors[place] = after.where(valid[:, None], vectors[place])
        keys[place] = key.where(valid, keys[place])
        visits[place] = visits[place] * ~new + valid
        stored += new
    return torch.stack(found)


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
    if kind == SQUARED:
        return _squares(ring, slot, y, 0, len(y))
    if kind == RATIO:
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
def search(
    done: int, steps: tuple, vectors: np.ndarray, rings: tuple, capacity: int, kind: int, found: np.ndarray
) -> int:
    """`plain_search` of steps `done` onward, until the rings need more room. Returns where it stopped."""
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
        if same < 0 or kind == RATIO:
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
