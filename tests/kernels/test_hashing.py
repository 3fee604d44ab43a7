"""The compiled hashes and the hash table, against their plain versions."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import njit

from offtrail.kernels import hashing, hashing_torch, splitmix
from offtrail.kernels.hash_table import KeyTable

KEYS = st.lists(st.sampled_from([0, 1, -1, 2, 5 << 48, 6 << 48, -(2**63), 2**63 - 1]) | st.integers(-40, 40))


def test_keys_are_the_numbers_that_stored_states_hold():
    rows = np.arange(38, dtype=np.uint8).reshape(2, 19)
    assert hashing.hash_rows(rows).tolist() == [4156035901101884836, -4546296067605263784]


@pytest.mark.parametrize("width", [1, 4, 8, 13, 16, 147])
def test_both_versions_give_the_same_keys(width):
    rows = np.random.default_rng(width).integers(256, size=(3, 7, width), dtype=np.uint8)
    keys = hashing_torch.hash_rows(torch.from_numpy(rows).transpose(0, 1))
    np.testing.assert_array_equal(keys, hashing.hash_rows(rows).T)


@settings(deadline=None, max_examples=40, derandomize=True)
@given(KEYS)
def test_the_distinct_keys_come_in_order(keys):
    order = list(dict.fromkeys(keys))
    expected = [keys.index(key) for key in order], [order.index(key) for key in keys]
    assert tuple(part.tolist() for part in hashing.distinct(np.array(keys, np.int64))) == expected


def test_the_plain_version_reads_no_value():
    keys = hashing_torch.hash_rows(torch.empty((5, 3, 11), dtype=torch.uint8, device="meta"))
    assert keys.shape == (5, 3)


@settings(deadline=None, max_examples=40, derandomize=True)
@given(st.lists(KEYS, max_size=4), st.integers(1, 30))
def test_the_table_is_a_dict_with_a_limit(batches, capacity):
    table, entries = KeyTable(capacity), {}
    for keys in batches:
        assert table.find(keys).tolist() == [entries.get(key, -1) for key in keys]
        for key in keys:
            if len(entries) < capacity:
                entries.setdefault(key, len(entries))
        assert table.add(keys).tolist() == [entries.get(key, -1) for key in keys]
        state, table = table.state_dict(), KeyTable(capacity)
        table.load_state_dict(state)
        assert table.keys.tolist() == list(entries)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_splitmix_gives_its_published_stream(dtype):
    state = np.zeros(1, dtype)
    next_bits = njit(lambda state: splitmix.next_bits(state))
    assert [next_bits(state) for _ in range(2)] == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]
