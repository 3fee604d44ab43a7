import copy
import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import picture

from offtrail import InputError
from offtrail.core.observations import ObservationCodec
from offtrail.replay.buffer import ReplayBuffer
from offtrail.replay.observations import ObservationStore
from offtrail.replay.priorities import Priorities

seeds = st.integers(0, 2**32)


@given(seeds)
def test_the_store_gives_back_what_was_written_also_after_a_load(seed):
    rng = np.random.default_rng(seed)
    codec = ObservationCodec(spaces.Dict(a=picture(2, 26, 26), b=spaces.Discrete(9)))
    store, plain = ObservationStore(codec, 6), np.zeros((6, codec.width), np.uint8)
    for turn in range(12):
        slots = rng.permutation(6)[: 6 if turn == 0 else rng.integers(4)]
        frames = np.broadcast_to(rng.integers(9, size=(len(slots), 2, 1, 1)), (len(slots), 2, 26, 26))
        plain[slots] = codec.pack({"a": frames, "b": rng.integers(9, size=len(slots))}, (len(slots),))
        store.write(slots, plain[slots])
        if turn == 6:
            state, store = copy.deepcopy(store.state_dict()), ObservationStore(codec, 6)
            store.load_state_dict(state)
        np.testing.assert_array_equal(store.read(np.arange(6)), plain)


def test_atari_steps_take_under_10_kb_each_and_memory_stops_growing_when_the_ring_is_full():
    capacity, rng = 2500, np.random.default_rng(0)
    tracemalloc.start()
    buffer = ReplayBuffer(ObservationCodec(picture(4, 84, 84)), {}, capacity, 10)
    rows, sizes = rng.integers(256, size=(10, 4 * 7056), dtype=np.uint8), []
    for step in range(1, 501):
        following = np.concatenate([rows[:, 7056:], rng.integers(256, size=(10, 7056), dtype=np.uint8)], 1)
        buffer.add(rows, following, np.zeros(10, bool), np.ones(10, bool))
        rows = following
        if step % 250 == 0:
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[0] < 10_000 * capacity
    assert sizes[1] < 1.02 * sizes[0]


@given(seeds, st.integers(3, 30))
def test_chains_follow_one_episode_and_hold_no_filler(seed, capacity):
    rng, codec = np.random.default_rng(seed), ObservationCodec(spaces.MultiDiscrete([3, 99, 99]))
    buffer, history = ReplayBuffer(codec, {"t": ((), int)}, capacity, 3), []
    states = np.array([[env, 0, 0] for env in range(3)])  # env, episode, step
    for _ in range(15):
        valid, ends = rng.random(3) < 0.8, rng.random(3) < 0.3
        following = states + np.array([0, 0, 1])
        buffer.add(codec.pack(states, (3,)), codec.pack(following, (3,)), ends, valid, t=states[:, 2])
        history += [tuple(state) for state in states[valid]]
        following[ends] = (following[ends] + [0, 1, 0]) * [1, 1, 0]
        states = np.where(valid[:, None], following, states)
    kept = set(history[-capacity:])
    chain, exists = buffer.follow(np.arange(len(buffer)), 3)
    found = codec.unpack(buffer.observations(chain))
    assert {tuple(state) for state in found[0]} == kept
    np.testing.assert_array_equal(
        codec.unpack(buffer.next_observations(chain))[..., 2], buffer.columns["t"][chain] + 1
    )
    for i, (env, episode, t) in enumerate(found[0]):
        expected = [[env, episode, t + k] for k in range(3) if (env, episode, t + k) in kept]
        assert found[exists[:, i], i].tolist() == expected


def test_a_buffer_too_large_for_memory_is_refused_with_its_size():
    with pytest.raises(InputError, match=r"1,000,000,000 steps needs 7,2\d\d\.\d GB.*buffer_size"):
        ReplayBuffer(ObservationCodec(picture(4, 84, 84)), {}, 10**9, 1)


def test_priorities_decide_the_frequencies_and_the_weights():
    priorities = Priorities(7, alpha=0.5)
    priorities.add(np.arange(4))
    priorities.update(np.array([0, 1, 2]), np.array([0.25, 4, 9]))
    priorities.add(np.array([4]))
    indices, weights = priorities.sample(50_000, 0.4, np.random.default_rng(0))
    masses = np.array([0.5, 2, 3, 1, 3])
    np.testing.assert_allclose(np.bincount(indices) / 50_000, masses / masses.sum(), atol=0.007)
    np.testing.assert_allclose(weights, (masses[indices] / 0.5) ** -0.4, rtol=1e-6)
