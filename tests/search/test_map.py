from itertools import pairwise

import numpy as np
import pytest
from scipy.sparse.csgraph import dijkstra

from offtrail.cells.base import NOWHERE
from offtrail.cells.map import ENDING, Map


def slow_distances(moves):
    distances = {ENDING: 0}
    for _ in moves:
        for source, target in moves:
            if target in distances:
                distances[source] = min(distances.get(source, np.inf), distances[target] + 1)
    return distances


@pytest.mark.parametrize("seed", range(10))
def test_a_distance_is_the_fewest_moves_to_the_ending_in_whatever_order_they_came(seed):
    rng, own, moves = np.random.default_rng(seed), Map(), set()
    for _ in range(8):
        cells = rng.integers(25, size=rng.integers(1, 9)).tolist() + [ENDING] * (rng.random() < 0.4)
        own.add(cells)
        moves |= set(pairwise(cells))
        assert own.distances == slow_distances(moves)
    (loaded := Map()).load_state_dict(own.state_dict())
    assert loaded.distances == own.distances


@pytest.mark.parametrize("seed", range(5))
def test_moves_with_costs_give_the_distances_of_dijkstra(seed):
    rng, own, costs = np.random.default_rng(seed), Map(), np.full((15, 15), np.inf)
    for source, target, cost in rng.integers((1, 0, 1), (15, 15, 9), (60, 3)).tolist():
        own.add_move(source, target or ENDING, cost)
        costs[target, source] = min(costs[target, source], cost)
    expected = {cell or ENDING: way for cell, way in enumerate(dijkstra(costs, indices=0)) if way < np.inf}
    (loaded := Map()).load_state_dict(own.state_dict())
    assert own.distances == loaded.distances == expected


def test_a_move_passes_over_states_that_are_in_no_cell():
    (own := Map()).add([1, NOWHERE, NOWHERE, 2, 2, ENDING])
    assert own.distances == {1: 2, 2: 1, ENDING: 0}
