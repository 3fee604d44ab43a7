"""The potential field of PotER (IJCAI 2020), as pure functions of arrays [cell]."""

import math

import numpy as np


def distances(successors: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """d: the fewest transitions from any of the cells `sources` to each cell, or infinity.

    `successors` [cell, slot] holds the cells seen to follow each cell, filled up with -1.
    """
    return shortest_paths(successors, sources)[0]


def shortest_paths(successors: np.ndarray, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `distances`, and each cell's predecessor on a shortest path, or a negative number."""
    from scipy.sparse import csgraph, csr_array  # slow to import, and every run imports this module

    moves = np.nonzero(successors >= 0)
    ends = np.array([moves[0], successors[moves]], np.int32)
    graph = csr_array((np.ones(ends.shape[1]), ends), shape=(len(successors),) * 2)
    return csgraph.dijkstra(graph, indices=sources, unweighted=True, min_only=True, return_predecessors=True)[
        :2
    ]


def frequency(visits: np.ndarray) -> np.ndarray:
    """p = n / sum(n)."""
    return visits / max(1, visits.sum())


def attraction(distance: np.ndarray, k_a: float = 1.0) -> np.ndarray:
    """U_att = k_a d^2 / 2, for the distance from the start or the last goal."""
    return 0.5 * k_a * np.square(distance, dtype=float)


def repulsion(to_death: np.ndarray, d_o: int, k_r: float = -math.inf) -> np.ndarray:
    """U_rep = k_r (1/d - 1/d_o)^2 / 2 within d_o steps of a death, and 0 further away. k_r is not positive.

    It is minus infinity at a death itself and, if k_r is, in the whole of that range.
    """
    near = to_death <= d_o
    field = np.where(near, -np.inf, 0.0)
    if math.isfinite(k_r) and d_o > 0:
        near &= to_death > 0
        field[near] = 0.5 * k_r * (1 / to_death[near] - 1 / d_o) ** 2
    return field


def potential(
    visits: np.ndarray,
    distance: np.ndarray,
    to_death: np.ndarray,
    d_o: int,
    k_a: float = 1.0,
    k_r: float = -math.inf,
) -> np.ndarray:
    """U = p (U_att + U_rep), and minus infinity for cells that are unvisited, out of reach or repelled.

    Infinities only ever act as a mask, so there is no NaN.
    """
    repelled = repulsion(to_death, d_o, k_r)
    finite = (visits > 0) & np.isfinite(distance) & np.isfinite(repelled)
    field = np.full(len(visits), -np.inf)
    field[finite] = frequency(visits)[finite] * (attraction(distance[finite], k_a) + repelled[finite])
    return field


def choose_goal(
    visits: np.ndarray,
    distance: np.ndarray,
    to_death: np.ndarray,
    d_o: int,
    k_a: float = 1.0,
    k_r: float = -math.inf,
    *,
    allowed: np.ndarray | bool = True,
    rng: np.random.Generator | None = None,
) -> int | None:
    """The `allowed` cell of the highest potential, at a distance above 0, or None if there is none.

    If every such cell is repelled, d_o is lowered until one is not. `rng` breaks ties; else the first wins.
    """
    for reach in range(d_o, -1, -1):
        field = np.where(
            allowed & (distance > 0), potential(visits, distance, to_death, reach, k_a, k_r), -np.inf
        )
        if np.isfinite(field).any():
            best = np.flatnonzero(np.isclose(field, field.max(), rtol=1e-12, atol=0))
            return int(best[0] if rng is None else rng.choice(best))
    return None
