"""Memories and their kernels, compiled and plain, against the obvious slow version."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from reward_data import along, build, changed, each_step, part, walk

from offtrail import Spaces
from offtrail.core.numeric import placed
from offtrail.kernels import differences, neighbours
from offtrail.kernels.row_keys import row_keys
from offtrail.rewards import learned
from offtrail.rewards.memories import Bank, Counts, Ellipsoid
from offtrail.rewards.memories.ring import Ring
from offtrail.rewards.memories.window import Window
from offtrail.rewards.minibatches import minibatches
from offtrail.rewards.reading.stream import Stream

SPACES = Spaces(Box(0, 99, (1,)), Discrete(2))
seeds, sizes = st.integers(0, 999), st.integers(1, 30)
paths = st.sampled_from(["arrays", "tensors", "in turn"])
few = settings(max_examples=30, phases=[Phase.generate])


def stream(seed, size, path="arrays", states=12, steps=30):
    """Steps of 3 envs over the states 0, 1, 2 ..., and the same as batches with filler rows between."""
    rng, reader = np.random.default_rng(seed), Stream(SPACES, None)
    samples = along(
        rng.integers(states, size=(steps + 1, 3, 1)).astype(float), terminateds=rng.random((steps, 3)) < 0.08
    )
    times = np.insert(np.arange(steps), rng.integers(steps, size=4), -1)

    def batches():
        for i, t in enumerate(range(0, len(times), size)):
            chunk = times[t : t + size]
            reader.device = (
                torch.device("cpu") if path == "tensors" or (path == "in turn" and i % 2) else None
            )
            batch = reader.accept(changed(part(samples, chunk), valid=np.tile(chunk[:, None] >= 0, 3)))
            reader.mark(batch)
            if batch.most:
                yield batch

    return samples, batches()


def real(batch, values):
    return placed(values if batch.valid is None else values[batch.valid], None)


def numbers(batch):
    rows = batch.observations.table.rows
    return rows.view(torch.float32 if batch.on_device else np.float32)


@few
@given(seeds, sizes, paths, st.integers(2, 14), st.booleans())
def test_counts_start_afresh_at_their_capacity(seed, size, path, capacity, episodic):
    (samples, batches), counts, tables, expected = (
        stream(seed, size, path),
        Counts(episodic, capacity),
        {0: {}},
        [],
    )
    for _, env, history, _, (state,) in each_step(samples):
        env *= episodic
        if episodic and len(history) == 1:
            tables[env] = {history[0][0]: 1}
        if state not in tables[env] and len(tables[env]) == capacity:
            tables[env] = {}
        tables[env][state] = tables[env].get(state, 0) + 1
        expected.append(tables[env][state])
    assert np.concatenate([real(batch, counts.visit(batch)) for batch in batches]).tolist() == expected
    assert counts.keys.shape[1] <= capacity + 2
    keys = row_keys(np.arange(12, dtype=np.float32)[:, None].view(np.uint8))
    for wanted in () if episodic else (keys, torch.from_numpy(keys)):
        assert counts.look_up(wanted).tolist() == [tables[0].get(state, 0) for state in range(12)]


@few
@given(seeds, sizes, paths, st.integers(2, 14), st.integers(1, 5))
def test_the_bank_finds_the_nearest_of_the_states_that_it_has_room_for(seed, size, path, capacity, k):
    (samples, batches), bank, kept, expected = stream(seed, size, path), Bank(1, capacity), {}, []
    for _, env, history, _, (state,) in each_step(samples):
        if len(history) == 1:
            kept[env] = {history[0][0]: 1}
        squares = sorted((state - other) ** 2 for other, visits in kept[env].items() for _ in range(visits))
        expected.append((squares + [np.inf] * k)[:k])
        kept[env][state] = kept[env].get(state, 0) + 1
        kept[env] = dict(list(kept[env].items())[-capacity:])
    found = [real(batch, bank.nearest(batch, numbers(batch), k)) for batch in batches]
    assert np.concatenate(found).tolist() == expected
    assert bank.vectors.shape[1] <= capacity


@few
@given(seeds, st.integers(1, 60), paths)
def test_an_ellipsoid_holds_the_inverse_of_its_episode(seed, size, path):
    (samples, batches), ellipsoid, expected = stream(seed, size, path, steps=50), Ellipsoid(3, 0.1), []
    frequencies = np.float32([1, 2, 3])
    for *_, history, _, state in each_step(samples):
        earlier, e = np.cos(np.array(history) * frequencies), np.cos(state * frequencies)
        expected.append(e @ np.linalg.solve(0.1 * np.eye(3) + earlier.T @ earlier, e))
    found = [
        real(batch, ellipsoid.visit(batch, batch.array(np.cos(placed(numbers(batch), None) * frequencies))))
        for batch in batches
    ]
    np.testing.assert_allclose(np.concatenate(found), expected, rtol=1e-5)


@pytest.mark.parametrize("states", [40, 5000])
@pytest.mark.parametrize("plain", [False, True])
def test_neighbours_over_several_blocks_of_queries(states, plain, monkeypatch):
    monkeypatch.setattr(neighbours, "PAIRS_AT_ONCE", 500_000)
    rng = np.random.default_rng(0)
    keys, table = rng.integers(states, size=1400), (100 + rng.normal(size=(states, 6))).astype(np.float32)
    vectors, order, stops = table[keys], rng.permutation(1400), np.arange(1400) // 7 * 7
    spans = np.stack([np.maximum(stops - 300, 0), stops], 1)
    given = vectors[order.argsort()], order, keys, vectors, keys, spans
    found = (
        neighbours.plain_nearest(*map(torch.from_numpy, given), 9) if plain else neighbours.nearest(*given, 9)
    )
    exact = [
        np.linalg.norm(vectors[low:high].astype(float) - query, axis=1)
        for query, (low, high) in zip(vectors, spans, strict=True)
    ]
    np.testing.assert_allclose(found, [np.sort([*row, *[np.inf] * 9])[:9] for row in exact], rtol=1e-4)


def test_largest_differences():
    x, y = torch.randn(2, 37, 9, generator=torch.Generator().manual_seed(0))
    assert torch.equal(
        differences.largest_difference(x, y[:20]), differences.plain_largest_difference(x, y[:20])
    )


@pytest.mark.parametrize("width", [1, 147, 256, 257, 1764, 28_224])
def test_keys_are_the_same_for_tensors_and_tell_every_byte(width):
    rows = np.zeros((min(width, 300) + 1, width), np.uint8)
    rows[np.arange(1, len(rows)), np.linspace(0, width - 1, len(rows) - 1).round().astype(int)] = 1
    keys = row_keys(rows)
    assert len(set(keys)) == len(rows)
    assert row_keys(torch.from_numpy(rows)).tolist() == keys.tolist()


@few
@given(seeds, sizes, paths, st.integers(1, 60))
def test_a_ring_keeps_the_latest_of_the_rows_that_are_marked(seed, size, path, capacity):
    (samples, batches), ring = stream(seed, size, path), Ring(lambda _: capacity)
    for batch in batches:
        values = numbers(batch)[batch.next_observations.index, 0]
        ring.add(batch, (values > 3) & (True if batch.valid is None else batch.valid), x=values)
    expected = samples.next_observations[samples.next_observations > 3][-capacity:]
    assert ring["x"][ring.oldest_first()][len(ring) - int(ring.size) :].tolist() == expected.tolist()
    ring.load_state_dict(ring.state_dict())
    assert ring["x"][ring.oldest_first()].tolist() == expected.tolist()


@few
@given(seeds, sizes, paths, st.integers(2, 100), st.integers(0, 20))
def test_a_window_looks_ahead_within_one_episode(seed, size, path, capacity, steps):
    (samples, batches), window, done = stream(seed, size, path), Window(capacity, 4), 0
    for batch in batches:
        order = np.arange(len(batch)) if batch.valid is None else batch.valid.cumsum(0) - 1
        window.record(batch, place=done + order)
        done += batch.most
    reached = window["place"][window.ahead(batch.array(np.arange(len(window))), steps)]
    for place, found in zip(window["place"].tolist(), reached.tolist(), strict=True):
        for _ in range(steps):
            place += 3 * (place + 3 < 90 and not samples.terminateds.ravel()[place])
        assert found == place


@given(seeds, sizes, paths, st.sampled_from([None, "states", "transitions"]), st.sampled_from([2, 12]))
def test_minibatches_weigh_every_real_sample_alike(seed, size, path, merge, states):
    _, (batch,) = stream(seed, 99, path, states)
    before, after = (
        numbers(batch)[states.index, 0] for states in (batch.observations, batch.next_observations)
    )
    values = after + (merge != "states") * before**0.5
    found = [
        float(values[places] @ weights)
        for places, weights in minibatches(batch, size, merge, np.random.default_rng(0))
    ]
    assert len(found) == -(-len(batch) // size)
    assert np.mean(found) == pytest.approx(real(batch, values).mean(), rel=1e-5)


@pytest.mark.parametrize("name", ["rnd", "icm", "ngu"])
def test_merging_samples_and_splitting_a_minibatch_leave_the_gradient(name, monkeypatch):
    samples = walk(steps=60)
    samples, gradients = changed(samples, actions=samples.actions % 2), []
    for fast in (False, True):
        reward = build(name)
        reward.merge = reward.merge if fast else None
        monkeypatch.setattr(learned, "rows_at_once", lambda *_, fast=fast: 3 if fast else 999)
        reward.update(samples)
        gradients.append(reward.optimiser.state_dict()["means"])
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-7)
