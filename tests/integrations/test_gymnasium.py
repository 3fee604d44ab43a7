"""`IntrinsicReward`: what the bonus is shown, and what the trainer gets."""

import copy
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import ACTION_SPACES, OBSERVATION_SPACES, Corridor, Counting, Noise, picture
from wrapped import COUNTING, FORK, MODES, Spy, counting_envs, direct, play, truth, unscaled

from offtrail import InputError, Spaces
from offtrail.integrations.gymnasium import IntrinsicReward
from offtrail.rewards import E3B, METHODS, RND, Count


def started(envs, bonus, **options):
    envs = IntrinsicReward(envs, bonus, **options)
    envs.reset(seed=0)
    return envs


@given(st.sampled_from(MODES), st.lists(st.integers(1, 5), min_size=1, max_size=3), st.integers(1, 9))
def test_the_bonus_sees_and_trains_on_each_real_transition_once(mode, lengths, update_every):
    spy = Spy(COUNTING)
    period = -(-update_every // len(lengths))
    play(started(counting_envs(mode, lengths, copy=False), spy, update_every=update_every), 6 * period)
    for env, length in enumerate(lengths):
        fillers = 6 * period // (length + 1) if mode is AutoresetMode.NEXT_STEP else 0
        assert spy.of(env) == truth(length, 6 * period - fillers)
    assert len(spy.trained) == 6
    assert sum(spy.trained) == len(spy.seen)


@pytest.mark.parametrize("mode", MODES)
def test_rewards_are_the_sum_of_the_two_parts_also_from_subprocesses(mode):
    envs = started(counting_envs(mode, kind=gym.vector.AsyncVectorEnv, context=FORK), Spy(COUNTING))
    results = play(envs, 8)
    envs.close()
    plain = counting_envs(mode)
    plain.reset()
    for (observations, rewards, *_, info), (expected, task, *_) in zip(results, play(plain, 8), strict=True):
        assert np.array_equal(observations, expected)
        assert np.array_equal(info["extrinsic_reward"], task)
        assert np.array_equal(info["intrinsic_reward"], np.where(task > 0, 100 + task, 0))  # a filler pays 0
        assert np.array_equal(rewards, task + info["intrinsic_reward"])


@pytest.mark.parametrize("resets_itself", [False, True])
def test_a_single_env(resets_itself):
    env = started(gym.wrappers.Autoreset(Counting(3)) if resets_itself else Counting(3), Spy(COUNTING))
    assert isinstance(env, gym.Wrapper)
    assert isinstance(env, IntrinsicReward)
    for _ in range(2):
        for t in (1, 2, 3):
            _, reward, _, _, info = env.step(1)
            assert (reward, info["extrinsic_reward"], info["intrinsic_reward"]) == (100 + 2 * t, t, 100 + t)
        env.step(0) if resets_itself else env.reset()
    assert env.bonus.of(0) == truth(3, 6)


@pytest.mark.parametrize("name", METHODS)
def test_every_method_gives_the_raw_bonuses_of_direct_calls_even_in_inference_mode(name):
    with torch.inference_mode():
        envs = started(counting_envs(AutoresetMode.SAME_STEP), unscaled(name), update_every=16)
        paid = [info["intrinsic_reward"] for *_, info in play(envs, 24)]
    expected = direct(name, (3, 5), 24, rollout=8)
    assert expected.any()
    np.testing.assert_allclose(paid, expected, rtol=2e-3, atol=1e-4)


def test_a_reset_in_mid_episode_starts_a_new_episode_for_the_bonus():
    envs = started(counting_envs(AutoresetMode.DISABLED, (9, 9)), Spy(COUNTING))
    play(envs, 2)
    envs.reset(options={"reset_mask": np.array([False, True])})
    play(envs, 1)
    envs.reset()
    play(envs, 1)
    assert [row[-1] for row in envs.bonus.of(0)] == [True, False, False, True]
    assert [row[-1] for row in envs.bonus.of(1)] == [True, False, True, True]
    assert [row[0] for row in envs.bonus.of(1)] == [[0, 0], [0, 1], [1, 0], [2, 0]]


SPACES = [(name, "discrete") for name in OBSERVATION_SPACES] + [("float64", name) for name in ACTION_SPACES]


@pytest.mark.parametrize(("observed", "acted"), SPACES)
def test_a_single_env_and_a_vector_of_one_earn_the_same_in_any_space(observed, acted):
    def make():
        return Noise(OBSERVATION_SPACES[observed](), ACTION_SPACES[acted]())

    options = {"seed": 0, "beta": 1.0, "rwd_norm_type": "none"}
    single = started(make(), Count(make(), **options))
    vector = started(gym.vector.SyncVectorEnv([make]), Count(make(), **options))
    for _ in range(5):
        action = single.action_space.sample()
        reward = single.step(action)[1]
        assert reward == vector.step(np.array([action]))[1][0] > 0


def test_a_bonus_that_observes_one_entry_counts_only_that():
    env = started(Counting(2), Count(COUNTING, observe=[1], beta=1.0, rwd_norm_type="none"))
    first = [env.step(1)[4]["intrinsic_reward"] for _ in range(2)]
    env.reset()
    assert [*first, env.step(1)[4]["intrinsic_reward"]] == pytest.approx([1, 1, 2**-0.5])


def test_raw_minigrid_with_its_mission_text():
    env = gym.make("minigrid:MiniGrid-Empty-5x5-v0")
    env = started(env, Count(env, beta=1.0, rwd_norm_type="none"))
    assert [env.step(6)[1] for _ in range(4)] == pytest.approx(np.arange(1, 5) ** -0.5)


def test_a_bonus_built_for_the_other_channel_order_fits():
    env = Noise(picture(28, 32, 3), gym.spaces.Discrete(2))
    options = {"seed": 0, "beta": 1.0, "rwd_norm_type": "none"}
    rewards = [
        started(env, RND(Spaces(space, env.action_space), **options)).step(0)[1]
        for space in (picture(28, 32, 3), picture(3, 28, 32))
    ]
    assert rewards[0] == rewards[1] > 0


def test_statistics_inside_hold_the_task_and_lists_of_infos_outside_hold_the_parts():
    envs = gym.wrappers.vector.RecordEpisodeStatistics(counting_envs(AutoresetMode.NEXT_STEP))
    envs = gym.wrappers.vector.DictInfoToList(IntrinsicReward(envs, Spy(envs)))
    envs.reset()
    info = [envs.step([1, 1])[-1] for _ in range(3)][-1][0]
    assert (info["episode"]["r"], info["intrinsic_reward"]) == (6, 103)


def test_a_deep_copy_goes_on_alike_and_apart():
    envs = started(counting_envs(AutoresetMode.SAME_STEP), E3B(COUNTING, seed=0), update_every=8)
    play(envs, 2)
    twin = copy.deepcopy(envs)
    assert np.array_equal(*([step[1] for step in play(each, 6)] for each in (envs, twin)))


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda: IntrinsicReward(Corridor(), Spy(COUNTING)), "built for the observation space"),
        (lambda: IntrinsicReward(Corridor(continuous=True), Spy(Corridor())), "built for the action space"),
        (lambda: IntrinsicReward(Counting(), E3B), "must be a reward such as"),
        (lambda: IntrinsicReward("CartPole-v1", Spy(COUNTING)), "wraps a Gymnasium env"),
        (lambda: IntrinsicReward(Counting(), Spy(COUNTING), update_every=0), "update_every must be"),
        (lambda: IntrinsicReward(Counting(), Spy(COUNTING), update_every=10**14), "Lower update_every"),
        (lambda: IntrinsicReward(started(Counting(), Spy(COUNTING)), Spy(COUNTING)), "has a bonus already"),
        (lambda: IntrinsicReward(Counting(), Spy(COUNTING)).step(0), r"Call reset\(\)"),
        (lambda: started(Counting(), Spy(COUNTING)).step(2), "actions holds .* outside its space"),
        (lambda: started(Counting(nan_after=0), Spy(COUNTING)).step(0), "observations holds a NaN"),
        (lambda: started(Counting(3, 0, "reward"), Spy(COUNTING)).step(0), "rewards holds a NaN"),
    ],
)
def test_mistakes_are_named(wrap, message):
    with pytest.raises(InputError, match=message):
        wrap()


def test_one_bonus_in_each_env_of_a_vector_is_refused():
    bonus = Spy(COUNTING)
    envs = gym.vector.SyncVectorEnv([lambda: IntrinsicReward(Counting(), bonus)] * 2)
    envs.reset()
    with pytest.raises(InputError, match="wrap the vector env once"):
        play(envs, 2)


def test_the_modules_load_on_first_use_and_a_missing_sb3_names_its_extra():
    script = """
import sys, offtrail
sys.modules["stable_baselines3"] = None
offtrail.integrations
assert "torch" not in sys.modules
offtrail.integrations.gymnasium.IntrinsicReward
offtrail.integrations.sb3
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert 'pip install ".[sb3]"' in result.stderr.splitlines()[-1]
