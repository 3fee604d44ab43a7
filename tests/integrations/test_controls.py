"""Freezing, saving and loading, which all wrappers share."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode
from hypothesis import given
from hypothesis import strategies as st
from wrapped import COUNTING, Spy, counting_envs, play

from offtrail import InputError
from offtrail.integrations.exploration import Exploration
from offtrail.integrations.gymnasium import IntrinsicReward
from offtrail.rewards import Count, make
from offtrail.rewards.checking.checks import same_state


def wrapped(bonus="e3b+rnd", seed=0, lengths=(3, 5), **options):
    bonus = make(bonus, COUNTING, seed=seed) if isinstance(bonus, str) else bonus
    envs = IntrinsicReward(counting_envs(AutoresetMode.SAME_STEP, lengths), bonus, update_every=8, **options)
    envs.reset()
    return envs


def rewards(envs, steps):
    return np.array([result[1] for result in play(envs, steps)])


def test_a_frozen_wrapper_pays_the_task_alone_and_changes_nothing():
    envs = wrapped(lengths=(9, 9))
    play(envs, 2)
    before = envs.bonus.state_dict()
    envs.freeze()
    assert rewards(envs, 5)[:, 0].tolist() == [3, 4, 5, 6, 7]
    envs.reset()
    assert same_state(before, envs.bonus.state_dict())
    envs.unfreeze()
    assert (rewards(envs, 3)[:, 0] != [1, 2, 3]).any()


def test_thawing_in_mid_episode_goes_on_from_the_true_observation_with_fresh_memories():
    envs = wrapped(Spy(COUNTING))
    play(envs, 1)
    envs.freeze()
    play(envs, 3)
    envs.unfreeze()
    play(envs, 1)
    assert envs.bonus.of(0)[1:] == [([1, 1], 1, 2, False, False, [1, 2], True)]


def test_a_frozen_evaluation_env_may_share_the_bonus_and_a_live_one_may_not():
    envs, alone = wrapped(), wrapped()
    play(envs, 2), play(alone, 2)
    play(wrapped(envs.bonus, lengths=(4,), frozen=True), 9)
    assert np.array_equal(rewards(envs, 8), rewards(alone, 8))
    play(wrapped(envs.bonus, lengths=(4,)), 1)
    with pytest.raises(InputError, match="frozen=True"):
        play(envs, 1)


def test_a_state_saved_between_updates_gives_the_same_next_bonuses_and_updates(tmp_path):
    envs, other = wrapped(), wrapped(seed=1)
    play(envs, 7), play(other, 7)
    envs.save_bonus(path := tmp_path / "new" / "bonus.pt")
    assert torch.load(path, weights_only=True)
    assert list(path.parent.iterdir()) == [path]
    other.load_bonus(str(path))
    assert np.array_equal(rewards(envs, 9), rewards(other, 9))
    assert same_state(envs.bonus.state_dict(), other.bonus.state_dict())


@pytest.mark.parametrize("lengths", [(3, 5), (3, 4, 5)])
def test_a_state_loaded_into_fresh_envs_of_any_number_starts_new_episodes(tmp_path, lengths):
    envs, fresh = wrapped(Spy(COUNTING)), wrapped(Spy(COUNTING), lengths=lengths)
    play(envs, 2)
    envs.save_bonus(tmp_path / "bonus.pt")
    fresh.load_bonus(tmp_path / "bonus.pt")
    play(fresh, 4)
    assert [row[-1] for row in fresh.bonus.of(1)[:4]] == [True, False, True, False]
    assert fresh.bonus.global_step == 4 + 4 * len(lengths)


@pytest.mark.parametrize("update_every", [1, 7, 1024])
@pytest.mark.parametrize("tensors", [False, True])
def test_coverage_and_the_first_reward_are_up_to_date_and_saved(tensors, update_every, tmp_path):
    def make():
        envs = gym.vector.SyncVectorEnv([lambda: Chain(9), lambda: Chain(4)])
        if tensors:
            envs = gym.wrappers.vector.NumpyToTorch(envs)
        envs = IntrinsicReward(envs, Count(envs), update_every=update_every)
        envs.reset()
        return envs

    envs, other = make(), make()
    assert (envs.coverage, envs.steps_to_first_reward) == (0, None)
    play(envs, 3)
    assert (envs.coverage, envs.steps_to_first_reward) == (4, None)
    play(envs, 3)
    envs.freeze()
    play(envs, 2)
    assert (envs.coverage, envs.steps_to_first_reward) == (7, 8)
    envs.save_bonus(tmp_path / "bonus.pt")
    other.load_bonus(tmp_path / "bonus.pt")
    play(other, 8)
    assert (other.coverage, other.steps_to_first_reward) == (9, 8)


@given(
    st.lists(st.lists(st.tuples(st.sampled_from([-1, 0, 0, 0, 1]), st.booleans()), min_size=1), max_size=4)
)
def test_the_first_reward_is_found_without_reading_the_device(batches):
    exploration = Exploration(COUNTING)
    for batch in batches:
        exploration.count_on_device(*map(torch.tensor, zip(*batch, strict=True)))
    real = [reward for batch in batches for reward, valid in batch if valid]
    assert exploration.steps_to_first_reward == (real.index(1) + 1 if 1 in real else None)


class Chain(gym.Env):
    """Moves one state on at each step, and gives a reward at its end."""

    observation_space, action_space = gym.spaces.Discrete(10), gym.spaces.Discrete(2)

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.x = 0
        return 0, {}

    def step(self, action):
        self.x += 1
        return self.x, float(self.x == self.length), self.x == self.length, False, {}


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_a_wrong_file_is_refused_and_changes_nothing(tmp_path):
    envs, path = wrapped(), tmp_path / "bonus.pt"
    before = envs.bonus.state_dict()
    with pytest.raises(InputError, match="There is no file"):
        envs.load_bonus(path)
    wrapped("rnd").save_bonus(path)
    with pytest.raises(InputError, match="not the state of"):
        envs.load_bonus(path)
    for content in (path.read_bytes()[:2000], b"", pickle.dumps(Touch(tmp_path / "ran"))):
        path.write_bytes(content)
        with pytest.raises(InputError, match="not written by save_bonus"):
            envs.load_bonus(path)
    assert not (tmp_path / "ran").exists()
    assert same_state(before, envs.bonus.state_dict())
