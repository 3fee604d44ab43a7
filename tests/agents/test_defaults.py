"""The parts of the default recipe that set themselves."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from runs import tiny_run
from toy_envs import Corridor

import offtrail
from offtrail.envs import Step
from offtrail.experiments.folder import RunFolder
from offtrail.loops.scale import RewardScale

QUIET = {"progress": False, "log": {"tensorboard": False}}


def steps_paying(rewards):
    rewards = np.array(rewards, float)[:, None]
    no = np.zeros(rewards.shape, bool)
    return Step(None, None, rewards, no, no, None, ~no)


@pytest.mark.parametrize(
    ("rewards", "bonus_weight", "expected"),
    [
        ([0] * 199 + [3], 0, 10 / 3),
        ([0] * 198 + [-2, 3], 0, 1 / 2),
        ([2, 2], 0, 1 / np.sqrt((2**2 + 3**2) / 2)),
        ([0, 0], 0.1, 0.5),
        ([0, 0], 0, 1),
    ],
    ids=["sparse", "deadly", "dense", "bonus alone", "nothing"],
)
def test_the_reward_scale(rewards, bonus_weight, expected):
    assert RewardScale(1, 0.5).update(steps_paying(rewards), bonus_weight) == pytest.approx(expected)


def test_the_entropy_floor_keeps_a_policy_from_setting_hard(tmp_path):
    def last_entropy(floor):
        ppo = {"lr": 3e-3, "epochs": 4, "entropy": 0.05, "entropy_floor": floor}
        run = tiny_run(Corridor, tmp_path / str(floor), steps=8000, bonus="none", ppo=ppo)
        return np.mean([row["loss/entropy"] for row in RunFolder(run.path).read_metrics()[-20:]]) / np.log(2)

    assert last_entropy(0.0) < 0.25
    assert last_entropy(0.5) > 0.4


@pytest.mark.parametrize("prize", [0.01, 100])
def test_the_default_bonus_finds_a_far_prize_of_any_size(prize, tmp_path):
    env = partial(Corridor, 20, prize=prize)
    run = offtrail.train(env, out=tmp_path, steps=60_000, until_success=0.95, **QUIET)
    assert run.steps_to_success is not None


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_the_default_bonus_does_not_outbid_survival(agent, tmp_path):
    env = partial(gym.make, "CartPole-v1", sutton_barto_reward=True)  # a fall pays -1
    run = offtrail.train(env, agent=agent, out=tmp_path, steps=60_000, until_return=-0.05, **QUIET)
    assert run.stopped_by == "target"
    assert run.mean_length > 450


def test_the_default_recipe_crosses_lava_and_does_not_learn_to_die(tmp_path):
    run = offtrail.train(
        "MiniGrid-LavaCrossingS9N1-v0", out=tmp_path, steps=250_000, until_success=0.9, **QUIET
    )
    assert run.steps_to_success is not None
