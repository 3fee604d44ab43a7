"""Each learner learns what its paper says that it does."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from reward_data import RAW, along, apply, build, embed

from offtrail import Spaces
from offtrail.rewards.checking.checks import same_state
from offtrail.rewards.methods.etd import distances

RING = Spaces(gym.spaces.Discrete(12), gym.spaces.Discrete(2))


def round_the_ring(rng, steps=16, envs=8):
    """Action 1 steps on around a ring of 12 states, and action 0 stays. Episodes last one rollout."""
    actions = rng.integers(2, size=(steps, envs))
    states = np.cumsum(np.concatenate([rng.integers(12, size=(1, envs)), actions]), 0) % 12
    return along(states, actions=actions, truncateds=np.arange(steps)[:, None] + 0 * actions == steps - 1)


def train(name, rollouts, **options):
    reward, rng, losses = build(name, RING, lr=3e-3, **RAW | options), np.random.default_rng(0), []
    for _ in range(rollouts):
        reward.compute(round_the_ring(rng))
        losses.append({key: value for key, value in reward.metrics.items() if key.startswith("loss/")})
    return reward, losses


@pytest.mark.parametrize(
    "name", ["rnd", "noveld", "icm", "disagreement", "pseudocounts", "ngu", "ride", "e3b"]
)
def test_every_loss_falls_to_a_third(name):
    if name in ("icm", "ride"):  # their forward targets move at first
        _, losses = train(name, 120, inverse_weight=1, forward_weight=1)
    else:
        _, losses = train(name, 40)
    for key in losses[0]:
        assert losses[-1][key] < max(each[key] for each in losses) / 3


@pytest.mark.parametrize("silent", ["inverse", "forward"])
def test_a_loss_of_weight_0_leaves_its_model_alone(silent):
    reward = build("icm", RING, **{f"{silent}_weight": 0})
    before = reward.state_dict()["state"]
    assert reward.update(round_the_ring(np.random.default_rng(0)))[silent] > 0
    for model in ("inverse", "forward"):
        kept = same_state(before[f"{model}_model"], reward.state_dict()["state"][f"{model}_model"])
        assert kept == (model == silent)


def test_deir_learns_to_tell_the_true_next_state():
    _, losses = train("deir", 80, latent_dim=16)
    assert losses[-1]["loss/deir_discriminator"] < np.log(2) / 2


def test_etd_learns_that_the_way_ahead_is_short_and_the_way_back_long():
    reward, _ = train("etd", 50, discount=0.8, latent_dim=16)
    points = torch.tensor(
        np.array([apply(reward.position, embed(reward, reward.encoder, s)) for s in range(12)])
    )
    d, states = distances(points.float(), points.float()), np.arange(12)
    ahead = [d[states, (states + steps) % 12].mean() for steps in (1, 3, 6, 11)]
    assert ahead[0] < ahead[1] < ahead[2]
    assert ahead[0] < ahead[3] / 2


def test_drnd_tends_to_the_mean_of_its_targets():
    reward, _ = train("drnd", 60)
    for state in range(12):
        targets = np.array([embed(reward, target, state) for target in reward.targets])
        assert (
            np.mean((embed(reward, reward.predictor, state) - targets.mean(0)) ** 2)
            < targets.var(0).mean() / 4
        )


def test_cfn_tends_to_the_inverse_root_of_the_count():
    counts = np.repeat([1, 4, 16, 64], 3)
    visits = along(np.concatenate([[0], np.repeat(np.arange(12), counts)])[:, None])
    reward = build("cfn", RING, latent_dim=64, **RAW)
    reward.compute(visits)
    for _ in range(150):
        reward.update(visits)
    bonus = reward.score(along(np.arange(-1, 12)[:, None] % 12)).view(4, 3).mean(1)
    np.testing.assert_allclose(bonus, [1, 1 / 2, 1 / 4, 1 / 8], rtol=0.25)
