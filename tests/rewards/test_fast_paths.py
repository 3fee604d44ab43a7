"""Each speed trick against the obvious slow version."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from offtrail.nets.pixels import byte_moments, standardised
from reward_data import along, build, changed, each_step, part, walk
from torch import nn

from offtrail import Spaces
from offtrail.nets.convolutions import CONVOLUTIONS
from offtrail.nets.init import seeded
from offtrail.rewards import learned
from offtrail.rewards.batch import Batch
from offtrail.rewards.memories.bank import Bank
from offtrail.rewards.memories.counts import Counts
from offtrail.rewards.memories.neighbours import nearest
from offtrail.rewards.memories.ring import Ring
from offtrail.rewards.memories.window import Window
from offtrail.rewards.minibatches import minibatches
from offtrail.rewards.reading.episodes import Episodes
from offtrail.rewards.reading.samples import Reader

READER = Reader(Spaces(Box(0, 99, (1,)), Discrete(2)))
seeds, sizes = st.integers(0, 999), st.integers(1, 30)


def stream(seed, size, states=12):
    """30 steps of 3 envs over the states 0, 1, 2 ..., and the same as marked batches of `size` steps."""
    rng, episodes = np.random.default_rng(seed), Episodes()
    samples = along(
        rng.integers(states, size=(31, 3, 1)).astype(float), terminateds=rng.random((30, 3)) < 0.08
    )
    batches = [Batch.of(READER.pack(part(samples, slice(t, t + size)))) for t in range(0, 30, size)]
    for batch in batches:
        episodes.mark(batch)
    return samples, batches


@given(seeds, sizes, st.integers(2, 14))
def test_counts_start_afresh_at_their_capacity(seed, size, capacity):
    (samples, batches), counts, tables, expected = stream(seed, size), Counts(True, capacity), {}, []
    for _, env, history, _, (state,) in each_step(samples):
        if len(history) == 1:
            tables[env] = {history[0][0]: 1}
        if state not in tables[env] and len(tables[env]) == capacity:
            tables[env] = {}
        tables[env][state] = tables[env].get(state, 0) + 1
        expected.append(tables[env][state])
    assert np.concatenate([counts.visit(batch) for batch in batches]).tolist() == expected
    assert counts.keys.shape[1] <= 4 * (capacity + 2)


@given(seeds, sizes, st.integers(2, 14), st.integers(1, 5))
def test_the_bank_finds_the_nearest_of_the_states_that_it_has_room_for(seed, size, capacity, k):
    (samples, batches), bank, kept, expected = stream(seed, size), Bank(1, capacity), {}, []
    for _, env, history, _, (state,) in each_step(samples):
        if len(history) == 1:
            kept[env] = {history[0][0]: 1}
        squares = sorted((state - other) ** 2 for other, visits in kept[env].items() for _ in range(visits))
        expected.append((squares + [np.inf] * k)[:k])
        kept[env][state] = kept[env].get(state, 0) + 1
        kept[env] = dict(list(kept[env].items())[-capacity:])
    found = [bank.nearest(batch, batch.observations.table.rows.view(np.float32), k) for batch in batches]
    assert np.concatenate(found).tolist() == expected
    assert bank.vectors.shape[1] <= capacity


@pytest.mark.parametrize("states", [40, 5000])
def test_neighbours_over_several_blocks_of_queries(states):
    rng = np.random.default_rng(0)
    keys, table = rng.integers(states, size=1400), (100 + rng.normal(size=(states, 6))).astype(np.float32)
    vectors, queries = table[keys], np.arange(200, 1400)
    spans = np.stack([np.maximum(queries // 7 * 7 - 300, 0), queries // 7 * 7], 1)
    found = nearest(
        keys, (vectors[:200], vectors[200:]), np.arange(1400), queries, spans, 9, torch.device("cpu")
    )
    for row, query, (start, stop) in zip(found, queries, spans, strict=True):
        exact = np.linalg.norm(vectors[start:stop].astype(float) - vectors[query], axis=1)
        np.testing.assert_allclose(row, np.sort(exact)[:9], rtol=1e-4)


@given(st.lists(st.integers(0, 12), min_size=1), st.integers(1, 9))
def test_a_ring_keeps_the_latest(counts, capacity):
    ring, values = Ring(capacity), np.arange(sum(counts))
    for block in np.split(values, np.cumsum(counts)[:-1]):
        ring.add(x=block)
    assert ring["x"][ring.oldest_first()].tolist() == values[-capacity:].tolist()


@given(seeds, sizes, st.integers(2, 100), st.integers(0, 20))
def test_a_window_looks_ahead_within_one_episode(seed, size, capacity, steps):
    (samples, batches), window, done = stream(seed, size), Window(capacity, 4), 0
    for batch in batches:
        window.record(batch, place=done + np.arange(len(batch)))
        done += len(batch)
    slots = np.arange(len(window))
    for place, found in zip(window["place"], window["place"][window.ahead(slots, steps)], strict=True):
        for _ in range(steps):
            place += 3 * (place + 3 < 90 and not samples.terminateds.ravel()[place])
        assert found == place


@given(seeds, sizes, st.sampled_from([None, "states", "transitions"]), st.sampled_from([2, 12]))
def test_minibatches_weigh_every_sample_alike(seed, size, merge, states):
    _, (batch,) = stream(seed, 30, states)
    values = batch.next_observations.index + (merge != "states") * np.sqrt(batch.observations.index)
    found = [
        values[places] @ weights
        for places, weights in minibatches(batch, size, merge, np.random.default_rng(0))
    ]
    assert len(found) == -(-90 // size)
    assert np.mean(found) == pytest.approx(values.mean(), rel=1e-5)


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


@pytest.mark.parametrize("model", ["espeholt", "minigrid"])
@pytest.mark.parametrize("plane", [(7, 7), (4, 4), (5, 12), (8, 9)])
def test_convolutions_of_small_planes(model, plane):
    with seeded(0):
        net, x = CONVOLUTIONS[model][1](3), torch.randn(5, 3, *plane, requires_grad=True)
    fast, slow = net(x), nn.Sequential.forward(net, x)
    torch.testing.assert_close(fast, slow)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), [x, *net.parameters()]) for y in (fast, slow))
    )


@pytest.mark.parametrize("channels", [1, 3, 4, 6])
def test_compiled_passes_over_pictures(channels):
    pictures = np.random.default_rng(0).integers(256, size=(6, channels, 9, 11), dtype=np.uint8)
    mean, variance = byte_moments(pictures)
    np.testing.assert_allclose([mean, variance], [pictures.mean(0), pictures.var(0)])
    moments = (torch.tensor(array[None], dtype=torch.float32) for array in (mean, 4 / np.sqrt(variance)))
    expected = np.clip(4 * (pictures - mean) / np.sqrt(variance), -5, 5)
    np.testing.assert_allclose(standardised(torch.from_numpy(pictures), *moments), expected, atol=1e-4)
