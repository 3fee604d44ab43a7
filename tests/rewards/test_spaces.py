"""Every method on every ordinary space, and under every encoder."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from reward_data import GRIDS, RAW, along, build, walk
from torch import nn

from offtrail import Spaces
from offtrail.rewards import METHODS, check_reward

GRID = Box(0, 255, (7, 7, 3), np.uint8)
SPACES = {
    "float64": Spaces(Box(-np.inf, np.inf, (3,), np.float64), Box(-1, 1, (3,))),
    "scalar": Spaces(Box(0, 1, ()), Box(-1, 1, ())),
    "matrix": Spaces(Box(-1, 1, (3, 5)), Box(-1, 1, (2, 2))),
    "discrete": Spaces(Discrete(9, start=2), Discrete(3, start=-1)),
    "multi": Spaces(MultiDiscrete([3, 4]), MultiDiscrete([2, 3])),
    "binary": Spaces(MultiBinary(5), MultiBinary(2)),
    "grey": Spaces(Box(0, 255, (30, 30), np.uint8), Discrete(2)),
    "stack": Spaces(Box(0, 255, (2, 28, 28, 3), np.uint8), Discrete(2)),
    "minigrid": Spaces(Dict(image=GRID, direction=Discrete(4), mission=Text(9)), Discrete(7)),
    "tuple": Spaces(Tuple([Discrete(3), Dict(x=Box(-1, 1, (2,)), y=Box(0, 1, (1, 9, 9)))]), Discrete(2)),
}


@pytest.mark.parametrize("kind", SPACES)
def test_every_method_works_on(kind):
    samples = walk(SPACES[kind], 6, 2)
    for name in METHODS:
        reward = build(name, SPACES[kind], obs_norm_type="rms", **RAW)
        bonus = torch.cat([reward.compute(samples) for _ in range(2)])
        assert bonus.isfinite().all(), name
        assert bonus.std() > 0, name


@pytest.mark.parametrize("name", METHODS)
def test_one_picture_in_any_form_gives_one_bonus(name):
    pictures = np.random.default_rng(0).integers(256, size=(5, 2, 3, 28, 28), dtype=np.uint8)
    forms = [pictures, np.moveaxis(pictures, 2, -1), pictures.astype(np.float32) / 255]
    spaces = [Box(0, 255 if x.dtype == np.uint8 else 1, x.shape[2:], x.dtype) for x in forms]
    first, *others = (
        build(name, Spaces(space, Discrete(2))).compute(along(x))
        for space, x in zip(spaces, forms, strict=True)
    )
    assert torch.equal(first, others[0])
    torch.testing.assert_close(others[1], first, rtol=1e-2, atol=1e-3)  # floats are divided in another order


@pytest.mark.parametrize("model", ["mnih", "espeholt", "resnet", "minigrid", "mlp"])
def test_named_encoders_learn(model):
    spaces = GRIDS if model == "minigrid" else Spaces(Box(0, 255, (1, 36, 36), np.uint8), Discrete(2))
    reward, samples = build("rnd", spaces, encoder_model=model, lr=1e-4), walk(spaces, 6, 2)
    losses = [reward.update(samples)["prediction"] for _ in range(8)]
    assert losses[-1] < losses[0]


def test_a_users_encoder_with_dropout_and_batch_norm_keeps_every_promise():
    def encoder(space):
        return nn.Sequential(nn.Linear(space.shape[0], 16), nn.BatchNorm1d(16), nn.Dropout(0.1), nn.ReLU())

    check_reward("icm", encoder_model=encoder, latent_dim=8)


def test_counts_of_floats_join_near_states_and_part_far_ones():
    spaces = Spaces.of(gym.make("MountainCar-v0"))
    grid = np.stack(np.meshgrid(np.linspace(-1.1, 0.5, 5), np.linspace(-0.06, 0.06, 5)), -1).reshape(-1, 1, 2)
    reward = build("count", spaces, **RAW)
    assert (reward.compute(along(grid)) == 1).all()
    assert (reward.compute(along(grid + 1e-5)) < 1).float().mean() > 0.9
    exact = build("count", spaces, hash_bits=0, **RAW)
    assert all((exact.compute(along(states)) == 1).all() for states in (grid, grid + 1e-5))


def test_counts_of_pictures_see_a_sprite_move_but_not_faint_noise():
    rng, frames = np.random.default_rng(0), np.full((9, 1, 1, 84, 84), 20, np.uint8)
    for t in range(9):
        frames[t, ..., 30:42, 9 * t : 9 * t + 8] = 250
    reward = build("count", Spaces(Box(0, 255, (1, 84, 84), np.uint8), Discrete(2)), **RAW)
    assert (reward.compute(along(frames)) == 1).float().mean() > 0.8
    assert (reward.compute(along(frames + (rng.random(frames.shape) < 0.1))) < 1).float().mean() > 0.7


@pytest.mark.parametrize("shape", [(3, 64, 64), (1, 85, 47)])
@pytest.mark.parametrize("name", ["count", "noveld"])
def test_a_small_sprite_on_a_busy_background_makes_a_new_state_wherever_it_stands(name, shape):
    frames = np.tile(np.random.default_rng(0).integers(0, 100, shape, np.uint8), (12, 1, 1, 1, 1))
    for t in range(12):
        y, x = (round(t * (side - 3) / 11) for side in shape[1:])
        frames[t, ..., y : y + 3, x : x + 3] = 255
    reward = build(name, Spaces(Box(0, 255, shape, np.uint8), Discrete(2)), **RAW)
    bonus = reward.compute(along(frames))
    assert (bonus == 1).all() if name == "count" else (bonus > 0).all()
