"""Inputs that break libraries of this kind, tried on every method."""

import copy
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from reward_data import EVERY, LEARNERS, RAW, VECTORS, along, build, changed, mapped, part, walk

from offtrail import InputError
from offtrail.rewards import METHODS, RND
from offtrail.rewards.checking.checks import same_state

every = pytest.mark.parametrize("name", EVERY)


@every
def test_the_form_of_the_arrays_changes_nothing(name):
    samples = walk()
    expected = build(name).compute(samples)

    def read_only(array):
        array = np.asfortranarray(np.repeat(array, 2, 0))[::2]
        array.flags.writeable = False
        return array

    assert torch.equal(build(name).compute(mapped(samples, read_only)), expected)
    as_floats = vars(
        mapped(samples, lambda field: torch.tensor(field, dtype=torch.float64, requires_grad=True))
    )
    with torch.inference_mode():
        assert torch.equal(build(name).compute(as_floats), expected)
    reward, reused = build(name), mapped(part(samples, 0), np.copy)
    for t in range(12):
        for field, array in vars(reused).items():
            array[:] = getattr(samples, field)[t]
        reward.watch(**vars(reused))
    assert torch.equal(reward.compute(), expected)
    with pytest.raises(InputError, match="needs samples"):
        reward.compute()


@every
def test_training_with_the_bonus_equals_an_update_after_it(name):
    together, apart = build(name), build(name)
    for seed in range(3):
        with torch.no_grad():
            bonus = together.compute(walk(seed=seed))
        torch.testing.assert_close(apart.compute(walk(seed=seed), sync=False), bonus, rtol=1e-3, atol=1e-5)
        apart.update(walk(seed=seed))


@every
@pytest.mark.parametrize("kind", ["none", "rms", "minmax", "zscore"])
def test_a_constant_batch_gives_no_huge_value(name, kind):
    reward = build(name, beta=1.0, rwd_norm_type=kind)
    for shape in ((2, 1, 4), (9, 1, 4), (9, 1, 4)):
        assert reward.compute(along(np.ones(shape))).abs().max() < 100


@every
def test_a_bad_batch_is_refused_before_anything_changes(name):
    reward, samples = build(name), walk(end_rate=0)
    reward.compute(samples)
    reward.watch(**vars(part(samples, 0)))
    state, broken = reward.state_dict(), samples.next_observations.copy()
    broken[5, 2, 1] = np.nan
    faults = {
        r"next_observations holds a NaN.* step 5, env 2": changed(samples, next_observations=broken),
        r"rewards holds a NaN or infinite.* step 0, env 0": changed(
            samples, rewards=samples.rewards + np.inf
        ),
        r"actions holds .*outside its space": changed(samples, actions=samples.actions + 3),
        r"shape \(12, 3, 4\), but has \(12, 3, 2\)": changed(samples, observations=broken[..., :2]),
        r"shape \(time, env\)": part(samples, 0),
        r"shape \(12, 3\).* have \(12, 2\)": walk(envs=2),
        "lacks actions": vars(changed(samples, actions=None)),
    }
    for message, bad in faults.items():
        with pytest.raises(ValueError, match=message):
            reward.compute(bad)
    assert same_state(state, reward.state_dict())
    reward.compute()
    reward.end_episodes()
    assert reward.compute(walk(envs=5)).shape == (12, 5)


@every
def test_filler_rows_may_hold_anything_and_touch_nothing(name):
    samples, clean, dirty = walk(), build(name), build(name)
    valid = np.random.default_rng(0).random((12, 3)) < 0.7
    junk = mapped(samples, lambda field: field.astype(float))
    for field in vars(junk).values():
        field[~valid] = np.nan
    assert not dirty.compute(changed(part(junk, slice(0, 4)), valid=np.zeros((4, 3), bool))).any()
    bonus = dirty.compute(changed(junk, valid=valid))
    assert torch.equal(bonus, clean.compute(changed(samples, valid=valid)))
    assert not bonus[~valid].any()
    assert same_state(clean.state_dict(), dirty.state_dict())


@every
def test_halving_beta_halves_the_bonus_and_task_rewards_change_nothing(name):
    whole, half, samples = build(name, beta=0.5), build(name, beta=0.25), walk()
    for _ in range(2):
        bonus = whole.compute(samples)
        assert bonus.any()
        assert torch.equal(bonus / 2, half.compute(changed(samples, rewards=samples.rewards + 7)))
    assert not build(name, beta=0).compute(samples).any()


@every
def test_the_weight_follows_env_steps_and_not_calls(name):
    long, short, samples = *(build(name, beta=1.0, kappa=0.01) for _ in range(2)), walk()
    start = long.weight
    long.compute(samples, sync=False)
    for t in range(0, 12, 3):
        short.compute(part(samples, slice(t, t + 3)), sync=False)
    assert long.weight == short.weight == pytest.approx(start * 0.99**36)
    assert long.global_step == 36


def test_discounted_scaling_keeps_a_constant_bonus_level_and_envs_apart():
    bonus = build("rnd", beta=1.0, gamma=0.9, rwd_norm_type="rms").compute(along(np.ones((30, 2, 4))))
    assert bonus.min() == bonus.max() > 0
    samples, order = walk(), [2, 0, 1]
    straight, permuted = (build("e3b", beta=1.0, gamma=0.9, rwd_norm_type="rms") for _ in range(2))
    for _ in range(2):
        expected = straight.compute(samples, sync=False)[:, order]
        torch.testing.assert_close(permuted.compute(part(samples, np.s_[:, order]), sync=False), expected)


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("streamed", [False, True])
def test_an_update_changes_every_trainable_part_and_no_frozen_one(name, streamed):
    reward, samples = build(name), walk(steps=64, envs=4)
    if streamed:
        reward.compute(samples, sync=False)
    modules = torch.nn.ModuleList(reward._modules())
    before = copy.deepcopy(dict(modules.named_parameters()))
    losses = reward.update(mapped(samples, lambda field: field.reshape(1, 256, *field.shape[2:])))
    assert losses
    assert all(reward.metrics[f"loss/{name}_{key}"] == loss for key, loss in losses.items())
    for key, parameter in modules.named_parameters():
        assert torch.equal(parameter, before[key]) != parameter.requires_grad, key


@pytest.mark.parametrize(("proportion", "count"), [(0, 0), (0.25, 9), (1, 36)])
def test_update_proportion_picks_samples_before_the_forward_pass(proportion, count, monkeypatch):
    reward, seen = build("drnd", update_proportion=proportion, batch_size=4), []
    loss = reward.loss
    monkeypatch.setattr(reward, "loss", lambda batch: seen.append(len(batch)) or loss(batch))
    reward.update(walk())
    assert sum(seen) == count
    assert max(seen, default=0) <= 4


@every
def test_earned_and_refreshed_shares_add_up(name):
    reward, samples = build(name, beta=1.0), along(np.random.default_rng(0).normal(size=(9, 2, 4)))
    bonus, state = reward.compute(samples, sync=False), reward.state_dict()
    if name != "re3":  # whose store has grown since
        torch.testing.assert_close(reward.earned + reward.refresh(samples), bonus)
    if reward.episodic:
        with pytest.raises(InputError, match=r"earned.*refresh"):
            reward.score(samples)
    else:
        assert torch.equal(reward.score(samples), reward.refresh(samples))
        assert not reward.earned.any()
    assert same_state(state, reward.state_dict())


def test_an_episode_cut_between_watched_steps_is_cut_there():
    watched, told, samples = build("e3b", **RAW), build("e3b", **RAW), walk(end_rate=0)
    for t in range(12):
        watched.watch(**vars(part(samples, t)))
        if t == 5:
            watched.end_episodes([False, True, False])
    samples.truncateds[5, 1] = True
    assert torch.equal(watched.compute(), told.compute(samples))


@pytest.mark.parametrize("cls", METHODS.values())
def test_building_reads_the_spaces_only_and_draws_nothing_global(cls):
    class Untouchable(gym.Env):
        observation_space, action_space = VECTORS.observation_space, VECTORS.action_space
        reset = step = None

    env, state = Untouchable(), torch.get_rng_state()
    reward = cls(env)
    reward.compute(walk())
    assert torch.equal(state, torch.get_rng_state())
    assert all(value is not env for value in vars(reward).values())
    with pytest.raises(ValueError, match="none, rms, minmax, zscore"):
        cls(env, rwd_norm_type="rsm")
    with pytest.raises(ValueError, match="Did you mean 'kappa'"):
        cls(env, kapa=0.1)


def test_a_state_that_does_not_fit_is_refused_and_changes_nothing():
    reward = build("rnd")
    reward.compute(walk())
    state = reward.state_dict()
    for other in (build("icm").state_dict(), build("rnd", latent_dim=5).state_dict(), {}, None):
        with pytest.raises(InputError):
            reward.load_state_dict(other)
        assert same_state(state, reward.state_dict())


def test_a_new_process_goes_on_from_mid_episode_and_loads_little(tmp_path):
    rewards, samples = {name: build(name) for name in EVERY}, walk(end_rate=0.05)
    for reward in rewards.values():
        reward.compute(part(samples, slice(0, 5)))
        reward.watch(**vars(part(samples, 5)))
    rest = vars(mapped(part(samples, slice(6, 12)), torch.tensor))
    torch.save([{name: reward.state_dict() for name, reward in rewards.items()}, rest], tmp_path / "in.pt")
    script = """
import sys, torch, offtrail.rewards
heavy = {"minigrid", "matplotlib", "typer", "rich", "scipy.stats", "torch._dynamo", "offtrail.envs"}
sys.path.append(sys.argv[1])
from reward_data import build
(states, rest), bonuses = torch.load("in.pt", weights_only=True), {}
for name, state in states.items():
    reward = build(name, seed=5)
    reward.load_state_dict(state)
    bonuses[name] = torch.cat([reward.compute(), reward.compute(rest)])
torch.save(bonuses, "out.pt")
assert not heavy & set(sys.modules), heavy & set(sys.modules)
"""
    helpers = sys.modules["reward_data"].__file__.removesuffix("reward_data.py")
    subprocess.run([sys.executable, "-c", script, helpers], cwd=tmp_path, check=True)
    for name, bonus in torch.load(tmp_path / "out.pt").items():
        assert torch.equal(bonus, torch.cat([rewards[name].compute(), rewards[name].compute(rest)])), name


def test_arguments_by_position_follow_rlexplore():
    reward = RND(VECTORS, "cpu", 0.5, 0.1, 0.9, "rms", "none", 16, 0.01, 32, 0.5, "mnih", "default")
    assert (reward.beta, reward.gamma, reward.latent_dim, reward.weight_init) == (0.5, 0.9, 16, "default")
    assert METHODS["ngu"](VECTORS, "cpu", 1, 0, None, "rms", "rms", 8, 0.1, 9, 3, 0, 1, 1, 8, 2.0).mrs == 2
    with pytest.raises(TypeError, match="repeated"):
        RND(VECTORS, "cpu", device="cpu")
