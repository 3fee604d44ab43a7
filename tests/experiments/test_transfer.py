"""Weights are used only where the inputs mean what they meant in training."""

from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from runs import tiny_run
from toy_envs import Noise

import offtrail
from offtrail import InputError, Spaces, rewards

PAIR, TWO = Box(0, 1, (2,)), Discrete(2)


def keys(*names):
    return Dict([(name, PAIR) for name in names])


def grid(low, high, shape=(6, 6)):
    return Box(low, high, shape, np.int64)


MISREAD = {
    "order": (keys("a", "b"), keys("b", "a"), "same order"),
    "nested order": (Dict(x=keys("a", "b")), Dict(x=keys("b", "a")), "same order"),
    "names": (keys("a", "b"), keys("a", "c"), "'b'"),
    "first symbol": (grid(0, 3), grid(-1, 3), "same bounds"),
    "many symbols": (grid(0, 3), grid(0, 300), "same bounds"),
    "grid to picture": (grid(0, 3, (32, 32, 3)), grid(0, 255, (32, 32, 3)), "same bounds"),
    "brightness": (Box(0, 1, (8, 8)), Box(0, 255, (8, 8)), "same bounds"),
    "shape": (grid(0, 3), grid(0, 3, (4, 9)), r"\(4, 9\)"),
    "categories": (MultiDiscrete([3, 4]), MultiDiscrete([4, 3]), "4,? 3|3, 2"),
}


@pytest.mark.parametrize(("before", "after", "words"), MISREAD.values(), ids=MISREAD)
def test_observations_that_would_be_misread_are_refused(tmp_path, before, after, words):
    run = tiny_run(partial(Noise, before, TWO), tmp_path / "pre", bonus="none", steps=64)
    other, state = partial(Noise, after, TWO), rewards.RND(Spaces(before, TWO)).state_dict()
    for use in (
        lambda: tiny_run(other, tmp_path / "new", init=run),
        lambda: offtrail.evaluate(run, 1, env=other),
        lambda: offtrail.resume(run, 128, env=other),
        lambda: rewards.RND(Spaces(after, TWO)).load_state_dict(state),
    ):
        with pytest.raises(InputError, match=words):
            use()
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(("before", "after"), [(grid(0, 3), grid(0, 9)), (PAIR, Box(-5, 5, (2,)))])
def test_wider_bounds_that_keep_each_values_meaning_keep_the_policy(tmp_path, before, after):
    still = {"bonus": "none", "steps": 64, "ppo": {"lr": 1e-12, "obs_norm": "none"}}
    first = tiny_run(partial(Noise, before, PAIR), tmp_path / "pre", **still)
    second = tiny_run(partial(Noise, after, PAIR), tmp_path / "new", init=first, seed=1, **still)
    before.seed(0)
    observations = np.array([before.sample() for _ in range(8)])
    np.testing.assert_allclose(*(offtrail.load(run).act(observations) for run in (first, second)), atol=1e-6)


@pytest.mark.parametrize(
    ("before", "after"),
    [(PAIR, Box(-1, 1, (2,))), (MultiDiscrete([3, 4]), MultiDiscrete([4, 3])), (TWO, Discrete(2, start=1))],
)
def test_actions_of_another_meaning_are_refused(tmp_path, before, after):
    run = tiny_run(partial(Noise, PAIR, before), tmp_path / "pre", bonus="none", steps=64)
    with pytest.raises(InputError, match="action"):
        tiny_run(partial(Noise, PAIR, after), tmp_path / "new", init=run)


@pytest.mark.parametrize("after", [MultiDiscrete([4, 3]), Discrete(7), Box(0, 1, (7,))])
def test_a_bonus_refuses_the_state_of_other_choices(after):
    state = rewards.ICM(Spaces(PAIR, MultiDiscrete([3, 4]))).state_dict()
    with pytest.raises(InputError, match="choices"):
        rewards.ICM(Spaces(PAIR, after)).load_state_dict(state)


@pytest.mark.parametrize("stored", ["format-1", "format-2"])
def test_a_stored_run_refuses_other_bounds_though_its_readings_hold_none(tmp_path, stored):
    folder = Path(__file__).parents[1] / "stored" / stored / "ppo-grid"
    with pytest.raises(InputError, match="same bounds"):
        offtrail.train(
            partial(Noise, grid(1, 9, (7, 7, 3)), Discrete(7)), out=tmp_path, init=folder, steps=64
        )


def test_poter_reads_an_env_that_has_a_key_named_observation(tmp_path):
    make = partial(Noise, keys("observation", "goal"), TWO)
    run = tiny_run(make, tmp_path, poter=True, curriculum={"coordinates": [0, 1]}, bonus="count", steps=64)
    assert offtrail.resume(run, 128, env=make, progress=False).steps == 128


class Board(gym.Env):
    """One value of each choice is legal. `action_masks()` says which, and the observation does not."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space, action_space = Discrete(5), MultiDiscrete([9, 4])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.legal = 0, self.np_random.integers([9, 4])
        return 0, {}

    def action_masks(self):
        return np.concatenate([np.arange(9) == self.legal[0], np.arange(4) == self.legal[1]])

    def step(self, action):
        assert (action == self.legal).all(), "illegal action"
        self.t, self.legal = self.t + 1, self.np_random.integers([9, 4])
        return self.t, 0.0, self.t == 4, False, {}

    def render(self):
        return np.full((8, 8, 3), self.t, np.uint8)


@pytest.mark.parametrize("settings", [{}, {"agent": "dqn"}, {"agent": "q"}, {"poter": True}], ids=str)
def test_a_policy_trained_with_masks_acts_only_with_one(tmp_path, settings):
    policy = offtrail.load(tiny_run(Board, tmp_path, bonus="none", steps=64, **settings))
    env, envs = Board(), gym.vector.SyncVectorEnv([Board] * 3)
    observation, info = env.reset(seed=0)
    for arguments in ((observation,), (observation, info), (np.zeros(3, int), {})):
        with pytest.raises(InputError, match="action_masks="):
            policy.act(*arguments)
    env.step(policy.act(observation, action_masks=env.action_masks()))
    env.step(policy.act(1, {"action_mask": np.ones(13)}, action_masks=torch.tensor(env.action_masks())))
    policy.reset()
    envs.step(policy.act(*envs.reset(seed=0), action_masks=envs.call("action_masks")))


def test_videos_exports_and_other_envs_need_the_masks_too(tmp_path):
    run = tiny_run(Board, tmp_path, bonus="none", steps=64)
    assert offtrail.evaluate(run, 2, env=Board, video=tmp_path / "board.gif")["mean_length"] == 4
    assert "action_mask" in offtrail.export(run).inputs
    with pytest.raises(InputError, match="trained with action masks"):
        offtrail.evaluate(run, 1, env=partial(Noise, Board.observation_space, Board.action_space))


def test_an_env_that_gives_masks_at_some_steps_only_needs_its_info(tmp_path):
    class Sometimes(Noise):
        def step(self, action):
            return *super().step(action)[:4], {"action_mask": [1, 0]} if self.np_random.random() < 0.5 else {}

    policy = offtrail.load(tiny_run(partial(Sometimes, TWO, TWO), tmp_path, bonus="none", steps=64))
    assert policy.act(0, {}) in (0, 1)
    with pytest.raises(InputError, match="action_masks="):
        policy.act(0)
