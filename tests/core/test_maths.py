import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offtrail.core.returns import advantages, returns_to_go, running_sums
from offtrail.core.seeds import derive_seed
from offtrail.core.statistics import Moments
from offtrail.kernels.hashing import distinct, hash_rows

seeds = st.integers(0, 2**32)


@given(seeds, st.lists(st.integers(0, 9), min_size=1, max_size=6).filter(sum))
def test_moments_equal_those_of_all_samples(seed, sizes):
    batches = [1e4 + np.random.default_rng([seed, i]).normal(size=(n, 2)) for i, n in enumerate(sizes)]
    moments = Moments((2,))
    for batch in batches:
        moments.update(batch)
    np.testing.assert_allclose(moments.mean, np.concatenate(batches).mean(0))
    np.testing.assert_allclose(moments.var, np.concatenate(batches).var(0), atol=1e-9)


def test_moments_with_a_memory_weigh_samples_by_age():
    samples, moments = np.random.default_rng(0).normal(size=50), Moments(memory=7)
    for sample in samples:
        moments.update(sample[None])
    weights = np.exp(-np.arange(50)[::-1] / 7)
    mean = np.average(samples, weights=weights)
    assert moments.mean == pytest.approx(mean)
    assert moments.var == pytest.approx(np.average((samples - mean) ** 2, weights=weights))


@given(seeds, st.floats(0, 1), st.floats(0, 1))
def test_advantages_equal_the_sum_of_discounted_errors(seed, gamma, trace):
    rng = np.random.default_rng(seed)
    rewards, values, next_values = rng.normal(size=(3, 9, 2))
    terminateds, truncateds, filler = rng.random((3, 9, 2)) < 0.2
    cuts = terminateds | truncateds
    expected = np.zeros((9, 2))
    for t, env in zip(*np.nonzero(~filler), strict=True):
        for k, j in enumerate(j for j in range(t, 9) if not filler[j, env]):
            future = 0 if terminateds[j, env] else gamma * next_values[j, env]
            expected[t, env] += (gamma * trace) ** k * (rewards[j, env] + future - values[j, env])
            if cuts[j, env]:
                break
    result = advantages(rewards, values, next_values, terminateds, cuts, ~filler, gamma, trace)
    np.testing.assert_allclose(result, expected, atol=1e-9)


def test_discounted_sums():
    np.testing.assert_allclose(returns_to_go(np.array([1, 0, 4]), 0.5), [2, 2, 4])
    ends, valid = np.array([[0], [0], [1], [0]], bool), np.array([[1], [0], [1], [1]], bool)
    sums, carried = running_sums(np.array([[1], [9], [2], [3]]), np.array([2.0]), 0.5, ends, valid)
    assert (sums[valid].tolist(), carried.tolist()) == ([2, 3, 3], [3])


@given(seeds, st.integers(1, 40))
def test_distinct_rows_are_those_that_a_set_finds(seed, width):
    rng = np.random.default_rng(seed)
    rows = (rng.random((200, width)) < 1 / width).astype(np.uint8) * rng.choice(np.uint8([1, 128]))
    first, inverse = distinct(hash_rows(rows))
    assert [rows[i].tobytes() for i in first] == list(dict.fromkeys(row.tobytes() for row in rows))
    np.testing.assert_array_equal(rows[first][inverse], rows)


@given(seeds, st.integers(1, 9), st.integers(1, 40))
def test_keys_follow_the_formula_that_saved_states_rely_on(seed, count, width):
    def key(row):
        whole, spread = width - width % 8, 0x9E3779B97F4A7C15
        words = [int.from_bytes(row[i : i + 8], "little") for i in range(0, whole, 8)]
        state = spread
        for word in [*words, int.from_bytes(row[whole:], "big")]:
            state = (state ^ word) * spread % 2**64
            state = (state ^ state >> 32) * 0xD6E8FEB86659FD93 % 2**64
            state ^= state >> 29
        return state

    rows = np.random.default_rng(seed).integers(256, size=(count, width), dtype=np.uint8)
    assert hash_rows(rows).view(np.uint64).tolist() == [key(row.tobytes()) for row in rows]


def test_neighbouring_seeds_share_no_env_seed():
    used = [derive_seed(seed, purpose) + i for seed in range(9) for purpose in "ab" for i in range(256)]
    assert len(set(used)) == len(used)
