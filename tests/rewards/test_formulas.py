"""Each method's raw bonus against its formula, written as a plain loop in float64."""

from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
import torch
from reward_data import GRIDS, RAW, VECTORS, along, apply, build, changed, each_step, embed, part, walk

from offtrail import Spaces
from offtrail.rewards.methods.etd import distances
from offtrail.rewards.scaling.normaliser import Normaliser


def msq(vector):
    return np.mean(vector**2)


def visits(history, state):
    return 1 + sum(np.array_equal(state, earlier) for earlier in history)


def rnd_error(r, state):
    return embed(r, r.error.predictor, state) - embed(r, r.error.target, state)


def one_hot(r, action):
    return np.eye(r.action_space.n)[action]


def rnd(r, history, action, state):
    return msq(rnd_error(r, state))


def noveld(r, history, action, state):
    after, before = (np.linalg.norm(rnd_error(r, s)) for s in (state, history[-1]))
    return max(after - 0.5 * before, 0) * (visits(history, state) == 1)


def icm(r, history, action, state):
    guess = apply(r.forward_model.net, embed(r, r.encoder, history[-1]), one_hot(r, action))
    return msq(guess - embed(r, r.encoder, state))


def disagreement(r, history, action, state):
    guesses = [apply(model, embed(r, r.encoder, history[-1]), one_hot(r, action)) for model in r.ensemble]
    return np.var(guesses, 0, ddof=1).mean()


def ride(r, history, action, state):
    impact = np.linalg.norm(embed(r, r.encoder, state) - embed(r, r.encoder, history[-1]))
    return impact / np.sqrt(visits(history, state))


def e3b(r, history, action, state):
    earlier, e = np.array([embed(r, r.encoder, s) for s in history]), embed(r, r.encoder, state)
    return e @ np.linalg.solve(0.1 * np.eye(len(e)) + earlier.T @ earlier, e)


def quasimetric(x, y):
    return max(np.max(x[:32] - y[:32]), 0) + np.linalg.norm(x[32:] - y[32:])


def etd(r, history, action, state):
    *earlier, y = (apply(r.position, embed(r, r.encoder, s)) for s in (*history, state))
    return min(quasimetric(x, y) for x in earlier)


def deir(r, history, action, state):
    *e, reached = (apply(r.norm, embed(r, r.encoder, s)) for s in (*history, state))
    h = [np.zeros(r.latent_dim)]  # h[i] is h_(i-1)
    for e_t in e:
        h.append(r.gru(torch.tensor(e_t).float(), torch.tensor(h[-1]).float()).detach().double().numpy())
    return min(np.sum((e[i] - reached) ** 2) / (np.linalg.norm(h[i] - h[-1]) + 1e-6) for i in range(len(e)))


def drnd(r, history, action, state):
    f, targets = embed(r, r.predictor, state), np.array([embed(r, target, state) for target in r.targets])
    m, b = targets.mean(0), (targets**2).mean(0)
    return 0.95 * np.sum((f - m) ** 2) + 0.05 * np.sqrt(np.clip(abs(f**2 - m**2) / (b - m**2), 1e-6, 1)).sum()


def cfn(r, history, action, state):
    prior = (embed(r, r.prior, state) - r.prior_moments.mean) / r.prior_moments.std
    return np.sqrt(msq(embed(r, r.network, state) + prior))


@pytest.mark.parametrize("formula", [rnd, noveld, icm, disagreement, ride, e3b, etd, deir, drnd, cfn])
def test_a_trained_method_follows_its_formula(formula):
    reward, samples = build(formula.__name__, GRIDS, **RAW), walk(GRIDS)
    reward.compute(walk(GRIDS, seed=1))
    reward.end_episodes()
    bonus, expected = reward.compute(samples, sync=False).numpy(), np.zeros((12, 3))
    for t, env, *step in each_step(samples):
        expected[t, env] = formula(reward, *step)
    assert expected.max() > 0
    np.testing.assert_allclose(bonus, expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("spaces", [GRIDS, VECTORS])
@pytest.mark.parametrize("scope", ["lifetime", "episode", "first_visit"])
def test_count(scope, spaces):
    samples, seen = walk(spaces, 40), Counter()
    bonus = build("count", spaces, scope=scope, rwd_norm_type="none", beta=0.01).compute(samples)
    for t, env, history, _, state in each_step(samples):
        seen[state.tobytes()] += 1
        n = seen[state.tobytes()] if scope == "lifetime" else visits(history, state)
        assert bonus[t, env] == pytest.approx(0.01 * ((n == 1) if scope == "first_visit" else n**-0.5))


def kernel_sums(r, samples):
    """sum K_i of NGU's Algorithm 1, with the mean distance as it stands after each vector step."""
    nearest, sums = {}, np.zeros(samples.rewards.shape)
    for t, env, history, _, state in each_step(samples):
        squares = [np.sum((embed(r, r.encoder, s) - embed(r, r.encoder, state)) ** 2) for s in history]
        nearest[t, env] = np.sort(squares)[: r.k]
    for (t, env), squares in nearest.items():
        mean = np.concatenate([d for (time, _), d in nearest.items() if time <= t]).mean()
        sums[t, env] = np.sum(1e-4 / (np.maximum(squares / mean - 0.008, 0) + 1e-4))
    return sums


@pytest.mark.parametrize("name", ["pseudocounts", "ngu", "ride"])
def test_kernel_counts(name):
    reward, samples = build(name, k=3, sm=1.6, **RAW), walk(steps=24, envs=2, end_rate=0.05)
    bonus, sums = reward.compute(samples, sync=False).numpy(), kernel_sums(reward, samples)
    root = np.sqrt(sums) + 0.001
    expected = np.where(root > 1.6, 0, 1 / root)
    assert 0 < (root > 1.6).mean() < 1
    errors = np.zeros_like(sums)
    for t, env, history, action, state in each_step(samples):
        if name == "ride":
            expected[t, env] = ride(reward, history[-1:], action, state) / np.sqrt(1 + sums[t, env])
        elif name == "ngu":
            errors[t, env] = rnd(reward, history, action, state)
    if name == "ngu":
        for t in range(len(errors)):
            expected[t] *= np.clip(1 + (errors[t] - errors[: t + 1].mean()) / errors[: t + 1].std(), 1, 5)
    np.testing.assert_allclose(bonus, expected, rtol=1e-3, atol=1e-6)


def test_an_exact_repeat_stays_one_while_the_encoder_trains():
    reward, still = build("pseudocounts", lr=0.1, **RAW), along(np.ones((2, 1, 4), np.float32))
    bonuses = [float(reward.compute(still)) for _ in range(12)]
    assert bonuses == pytest.approx([1 / (np.sqrt(min(n, 10)) + 0.001) for n in range(1, 13)])


@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("repeats", [False, True])
def test_re3_uses_the_latest_states_under_the_present_statistics(average, repeats):
    reward = build("re3", storage_size=20, k=3, average_entropy=average, **RAW)
    samples = walk(steps=18) if repeats else along(np.random.default_rng(0).normal(size=(19, 3, 4)))
    for start in range(0, 18, 2):
        states = [samples.observations[0], *samples.next_observations]
        bonus = reward.compute(part(samples, slice(start, start + 2)), sync=False)
        vectors = np.array([[embed(reward, reward.encoder, s) for s in step] for step in states[: start + 3]])
        for t, env in np.ndindex(2, 3):
            store = vectors[: start + t + 1].reshape(-1, 8)[-20:]
            logs = np.log1p(np.sort(np.linalg.norm(store - vectors[start + t + 1, env], axis=1))[:3])
            assert bonus[t, env] == pytest.approx(logs.mean() if average else logs[-1], rel=1e-3, abs=1e-6)
        reward.update(part(samples, slice(start, start + 2)))


def test_e3b_stays_exact_and_of_one_size_over_27_000_steps():
    reward = build("e3b", latent_dim=32, **RAW)
    states = np.random.default_rng(0).normal(size=(27_001, 1, 4)).astype(np.float32)
    bonus = torch.cat(
        [reward.compute(along(states[t : t + 3001]), sync=False) for t in range(0, 27_000, 3000)]
    )
    with torch.no_grad():
        e = reward.encoder.net([torch.from_numpy(states[:, 0])]).double().numpy()
    exact = e[-1] @ np.linalg.solve(0.1 * np.eye(32) + e[:-1].T @ e[:-1], e[-1])
    assert float(bonus[-1]) == pytest.approx(exact, rel=1e-4)
    assert reward.ellipsoid.inverses.shape == (1, 32, 32)


def test_etd_trains_on_its_own_distance():
    x, y = torch.randn(2, 5, 64, generator=torch.Generator().manual_seed(0))
    expected = [[quasimetric(a, b) for b in y.double().numpy()] for a in x.double().numpy()]
    np.testing.assert_allclose(distances(x, y), expected, rtol=1e-5)


ACTIONS = {
    "box3": (gym.spaces.Box(-1, 1, (3,)), None),
    "box1": (gym.spaces.Box(-1, 1, (1,)), None),
    "box2x2": (gym.spaces.Box(-1, 1, (2, 2)), None),
    "multi": (gym.spaces.MultiDiscrete([2, 4]), [2, 4]),
    "binary": (gym.spaces.MultiBinary(3), [2, 2, 2]),
    "from -1": (gym.spaces.Discrete(3, start=-1), [3]),
}


@pytest.mark.parametrize("name", ["icm", "ride", "e3b", "pseudocounts", "ngu"])
@pytest.mark.parametrize("kind", ACTIONS)
def test_the_inverse_loss_equals_a_hand_calculation(name, kind):
    space, sizes = ACTIONS[kind]
    spaces = Spaces(VECTORS.observation_space, space)
    reward, samples, losses = build(name, spaces, lr=0, batch_size=8), walk(spaces), []
    found = reward.update(samples)["inverse"]
    for t, env in np.ndindex(12, 3):
        pair = (
            embed(reward, reward.encoder, s[t, env])
            for s in (samples.observations, samples.next_observations)
        )
        guess, action = apply(reward.inverse_model.net, *pair), np.ravel(samples.actions[t, env])
        if sizes is None:
            losses.append(msq(guess - action))
        else:
            parts = zip(
                np.split(guess, np.cumsum(sizes)[:-1]), action - getattr(space, "start", 0), strict=True
            )
            losses.append(np.mean([np.log(np.exp(logits).sum()) - logits[a] for logits, a in parts]))
    assert found == pytest.approx(np.mean(losses), rel=1e-4)


@pytest.mark.parametrize("gamma", [None, 0.9])
@pytest.mark.parametrize("kind", ["rms", "zscore", "minmax"])
def test_normalisers(kind, gamma):
    samples = walk(steps=30)
    samples = changed(samples, valid=np.random.default_rng(0).random((30, 3)) < 0.8)
    plain, reward = (
        build("count", **RAW),
        build("count", beta=2.0, kappa=0.01, rwd_norm_type=kind, gamma=gamma),
    )
    raws, sums, running, steps = [], [], np.zeros(3), 0
    shares = np.zeros(0)
    for start in range(0, 30, 10):
        chunk = part(samples, slice(start, start + 10))
        raw, weights = plain.compute(chunk).double().numpy(), np.zeros((10, 3))
        for t in range(10):
            weights[t] = 2 * 0.99**steps * chunk.valid[t]
            for env in np.flatnonzero(chunk.valid[t]):
                running[env] = (gamma or 0) * running[env] + raw[t, env]
                raws.append(raw[t, env]), sums.append(running[env])
                steps += 1
        low, high = raw[chunk.valid].min(), raw.max()
        new = steps - len(shares)  # this early, the z-score forgets over 256 steps
        shares = np.concatenate([shares * np.exp(-new / 256), np.ones(new)])
        centred = raw - np.average(raws, weights=shares)
        expected = {
            "rms": raw / np.std(sums),
            "zscore": centred / np.sqrt(np.cov(sums, aweights=shares, ddof=0)),
        }
        expected["minmax"] = (raw - low) / (high - low)
        np.testing.assert_allclose(reward.compute(chunk), weights * expected[kind], rtol=2e-3, atol=1e-3)


def test_huge_first_errors_do_not_silence_the_z_score_later():
    normaliser, rng = Normaliser("zscore", None), np.random.default_rng(0)
    batch = build("count")._stream.read(walk(steps=100, envs=5))
    normaliser.update(rng.normal(100, 30, 500), batch)
    for _ in range(100):
        normaliser.update(raw := rng.normal(0.1, 0.03, 500), batch)
    assert normaliser(raw).std() == pytest.approx(1, rel=0.15)


def test_observations_are_standardised_from_the_first_step_and_then_at_updates():
    reward, states = build("rnd"), np.random.default_rng(0).normal(50, 9, (9, 5, 4)).astype(np.float32)
    rows = torch.from_numpy(states[-1].view(np.uint8))
    reward.compute(along(states), sync=False)
    for seen in (states[:2], np.concatenate([states[:2], states[1:]])):
        seen = seen.reshape(-1, 4).astype(np.float64)
        expected = np.clip((states[-1] - seen.mean(0)) / np.sqrt(seen.var(0) + 1e-8), -5, 5)
        np.testing.assert_allclose(reward.inputs(rows)[0], expected, atol=1e-5)
        reward.update(along(states))
