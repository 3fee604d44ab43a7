import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offtrail.poter import field

VISITS = np.array([4, 5, 4, 3, 2, 1, 1])  # A to F, and the death X
DISTANCE = np.array([0, 1, 2, 3, 4, 5, 5.0])
TO_DEATH = np.array([5, 4, 3, 2, 1, np.inf, 0])


def test_the_potentials_of_the_worked_example():
    found = field.potential(VISITS, DISTANCE, TO_DEATH, d_o=0)
    np.testing.assert_allclose(found, [0, 0.125, 0.4, 0.675, 0.8, 0.625, -np.inf])


@pytest.mark.parametrize(("d_o", "goal"), [(0, "E"), (1, "D"), (2, "F")])
def test_the_goals_of_the_worked_example(d_o, goal):
    assert "ABCDEFX"[field.choose_goal(VISITS, DISTANCE, TO_DEATH, d_o)] == goal


def test_the_range_of_repulsion_shrinks_until_a_cell_is_left():
    without_f = np.arange(7) != 5
    assert field.choose_goal(VISITS, DISTANCE, TO_DEATH, 50, allowed=without_f) == 1
    assert field.choose_goal(VISITS, DISTANCE, TO_DEATH, 50, allowed=np.isin(range(7), [0, 6])) is None


def test_ties_are_broken_at_random():
    rng, ones = np.random.default_rng(0), np.ones(3)
    assert {field.choose_goal(ones, ones, 9 * ones, 1, rng=rng) for _ in range(30)} == {0, 1, 2}


STEPS = st.integers(0, 6) | st.just(math.inf)


@given(
    st.lists(st.tuples(st.integers(0, 9), STEPS, STEPS), min_size=1, max_size=8),
    st.integers(0, 5),
    st.sampled_from([-math.inf, -30.0, 0.0]),
)
def test_the_potential_is_the_formula_and_never_nan(cells, d_o, k_r):
    def slow(n, d, near):
        if n == 0 or d == math.inf or near == 0 or (near <= d_o and k_r == -math.inf):
            return -math.inf
        repelled = k_r / 2 * (1 / near - 1 / d_o) ** 2 if near <= d_o else 0
        return n / sum(cell[0] for cell in cells) * (3 / 2 * d**2 + repelled)

    with np.errstate(all="raise"):
        found = field.potential(*np.array(cells, float).T, d_o, 3.0, k_r)
    np.testing.assert_allclose(found, [slow(*cell) for cell in cells], atol=1e-12)


@given(st.lists(st.lists(st.integers(-1, 6), min_size=2, max_size=2), min_size=7, max_size=7))
def test_distances_are_those_of_repeated_relaxation(successors):
    expected = [0, 0] + [math.inf] * 5
    for _ in range(7):
        for cell, following in enumerate(successors):
            for other in (other for other in following if other >= 0):
                expected[other] = min(expected[other], expected[cell] + 1)
    assert field.distances(np.array(successors), [0, 1]).tolist() == expected
