"""Each statistic against a slow version of its definition."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import trim_mean

from offtrail.reports import statistics

scores = st.lists(st.integers(-4, 12).map(lambda n: n / 8), min_size=1, max_size=6).map(np.array)
tasks = st.lists(scores, min_size=1, max_size=3)


@given(st.integers(1, 4), st.integers(1, 9), st.integers(0, 99))
def test_iqm_is_the_trimmed_mean_when_tasks_have_equal_seeds(count, seeds, seed):
    table = np.random.default_rng(seed).normal(size=(count, seeds))
    assert statistics.iqm(*table) == pytest.approx(trim_mean(table.ravel(), 0.25))


def test_a_task_with_more_seeds_weighs_no_more():
    few, many = np.zeros(2), np.ones(10)
    for statistic in (statistics.iqm, statistics.mean, statistics.median, statistics.optimality_gap):
        assert statistic(few, many) == pytest.approx(0.5)


@given(tasks)
def test_mean_median_gap_and_profile(tasks):
    means = [sum(task) / len(task) for task in tasks]
    gaps = [sum(1 - min(score, 1) for score in task) / len(task) for task in tasks]
    assert statistics.mean(*tasks) == pytest.approx(np.mean(means))
    assert statistics.median(*tasks) == pytest.approx(np.median(means))
    assert statistics.optimality_gap(*tasks) == pytest.approx(np.mean(gaps))
    levels = np.array([0, 0.5, 1])
    shares = [np.mean([np.mean([score > level for score in task]) for task in tasks]) for level in levels]
    assert statistics.profile(levels, *tasks) == pytest.approx(shares)


@given(st.lists(st.tuples(scores, scores), min_size=1, max_size=3))
def test_improvement_counts_pairs_and_half_of_each_tie(pairs):
    wins = [np.mean([(x > y) + (x == y) / 2 for x in ours for y in theirs]) for ours, theirs in pairs]
    ours, theirs = zip(*pairs, strict=True)
    assert statistics.improvement(*ours, *theirs) == pytest.approx(np.mean(wins))


@pytest.mark.parametrize("statistic", [statistics.iqm, statistics.mean, statistics.improvement])
def test_the_interval_matches_every_possible_redraw(statistic):
    tasks = [np.array([0.1, 0.35, 0.9, 0.6]), np.array([0.2, 0.55, 0.7])]
    redraws = [map(np.array, itertools.product(task, repeat=len(task))) for task in tasks]
    every = np.array([statistic(*drawn) for drawn in itertools.product(*redraws)])
    _, low, high = statistics.estimate(statistic, tasks, 20_000)
    assert np.quantile(every, 0.02) - 1e-9 <= low <= np.quantile(every, 0.03) + 1e-9
    assert np.quantile(every, 0.97) - 1e-9 <= high <= np.quantile(every, 0.98) + 1e-9


def test_runs_are_redrawn_within_their_task_only():
    assert statistics.estimate(statistics.mean, [np.zeros(5), np.ones(5)]) == (0.5, 0.5, 0.5)


def test_one_seed_has_no_interval():
    value, low, high = statistics.estimate(statistics.mean, [np.ones(1), np.zeros(5)])
    assert value == 0.5
    assert np.isnan([low, high]).all()
