"""Help while rewards are rare: forced actions after a penalty, and self-imitation."""

from collections import Counter
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from runs import tiny_run, weights
from toy_envs import Counting

import offtrail
from offtrail import InputError
from offtrail.core.actions import ActionCodec
from offtrail.core.observations import ObservationCodec
from offtrail.envs import Collector, find_task
from offtrail.experiments.building import build_loop
from offtrail.experiments.config.resolve import presets, resolve
from offtrail.loops.strategies.dares import Dares, force_least_tried

OBSTACLES = "MiniGrid-Dynamic-Obstacles-16x16-v0"


class Doors(gym.Env):
    """One step long. Action 0 opens the door, for `behind`; the other leaves, for `outside`."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(2)

    def __init__(self, behind, outside):
        self.rewards = behind, outside

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.rewards[action], True, False, {}


def loop_on(behind, outside=0, sil=False, **settings):
    env = partial(Doors, behind, outside)
    table = {
        "env": "doors",
        "bonus": "none",
        "sil": sil,
        "task": {"num_envs": 1},
        "ppo": {"rollout": 16} | settings,
    }
    task = find_task(env)
    loop = build_loop(resolve(table | {"env": task.id}, task), task, task.make(1, 0), 0)
    rollouts = []
    loop.agent.update = lambda rollout, num_envs: rollouts.append(rollout) or {}
    return loop, rollouts


def imitates(loop):
    loop.advance()
    return "imitation/steps" in loop.take_metrics()


@given(st.integers(0, 2**32), st.integers(1, 3))
def test_dares_equal_a_plain_count_and_come_to_an_end(seed, times):
    rng, tried = np.random.default_rng(seed), Counter()
    counts, legal = np.zeros((3, 256, 4), np.uint8), np.ones((5, 4), bool)
    total = 0
    for _ in range(30):
        rows, wanted = rng.integers(0, 2, (5, 3), np.uint8), rng.integers(0, 2, (5, 1))
        actions = wanted.copy()
        forced = force_least_tried(counts, times, rows, legal, actions)
        for row, wish, action, dared in zip(rows.tolist(), wanted[:, 0], actions[:, 0], forced, strict=True):
            fewest = [min(tried[pair, a] for pair in enumerate(row)) for a in range(4)]
            assert dared == (min(fewest) < times)
            assert action == (np.argmin(fewest) if dared else wish)
            tried.update((pair, action) for pair in enumerate(row))
        total += forced.sum()
    assert min(tried[(place, s), a] for place in range(3) for s in range(2) for a in range(4)) >= times
    assert total <= 3 * 2 * 4 * times


@pytest.mark.parametrize(
    ("observations", "actions", "suited"),
    [
        (spaces.Discrete(9), spaces.Discrete(32), True),
        (spaces.Discrete(9), spaces.Discrete(33), False),
        (spaces.Discrete(9), spaces.MultiDiscrete([2, 2]), False),
        (spaces.Discrete(9), spaces.Box(-1, 1), False),
        (spaces.Box(-1, 1), spaces.Discrete(2), False),
    ],
)
def test_dares_need_symbols_and_one_small_choice(observations, actions, suited):
    assert Dares.suit(ObservationCodec(observations), ActionCodec(actions)) == suited


def test_dares_begin_after_a_death_and_the_policy_is_not_judged_on_them():
    loop, rollouts = loop_on(-1.0, dares=3)
    for _ in range(3):
        loop.advance()
    assert [rollout.loss_mask.sum() for rollout in rollouts] == [16, 10, 16]
    assert rollouts[1].actions[rollouts[1].loss_mask == 0, 0].tolist() == [0, 1] * 3
    assert imitates(loop)


@pytest.mark.parametrize(("behind", "outside", "dares"), [(0, 0, 3), (-1, 1, 3), (-1, 0, 0)])
def test_dares_need_a_death_rare_rewards_and_the_setting(behind, outside, dares):
    loop, rollouts = loop_on(behind, outside, dares=dares)
    for _ in range(2):
        loop.advance()
    assert (rollouts[1].loss_mask.sum(), imitates(loop)) == (16, False)


@pytest.mark.parametrize("asked", [False, True])
def test_after_a_penalty_all_help_ends_once_rewards_are_common(asked):
    loop, rollouts = loop_on(-1, sil=asked, dares=255)
    assert imitates(loop)
    loop.collector.envs.envs[0].unwrapped.rewards = -1, 1
    assert [imitates(loop), imitates(loop)] == [False, False]
    assert [rollout.loss_mask.sum() for rollout in rollouts] == [16, 0, 16]


def test_imitation_that_was_asked_for_goes_on_where_nothing_is_penalised():
    loop, _ = loop_on(1, sil=True)
    assert all(imitates(loop) for _ in range(3))


@pytest.mark.parametrize("agent", ["ppo", "a2c"])
def test_a_deleted_setting_names_its_replacement(agent):
    with pytest.raises(InputError, match=rf"{agent}\.imitate_after no longer exists.*search\.after"):
        resolve({"env": OBSTACLES, "agent": agent, agent: {"imitate_after": 1}})


def test_an_episode_is_rewarded_by_any_positive_reward_whatever_its_sum():
    envs = Collector(gym.wrappers.TransformReward(Counting(3), {1: -5, 2: 1, 3: -5}.get), 0)
    for _ in range(3):
        envs.step(np.zeros((1, 1), np.int64))
    assert (envs.recent[0]["score"], envs.rewarded, envs.solved) == (-9, 1, 0)


@pytest.mark.parametrize("agent", ["ppo", "a2c"])
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("MiniGrid-Dynamic-Obstacles-5x5-v0", {"dares": 200}),
        ("MiniGrid-Empty-8x8-v0", {"dares": 200}),
    ],
)
def test_a_resumed_run_ends_like_one_left_alone(tmp_path, agent, env, settings):
    run = partial(tiny_run, env, agent=agent, bonus="none", **{agent: settings})
    whole, half = run(tmp_path / "whole", steps=2560), run(tmp_path / "halves", steps=1280)
    offtrail.resume(half, 2560, progress=False)
    for part in ("agent", "strategies"):
        np.testing.assert_array_equal(weights(half.path, part), weights(whole.path, part))


def test_a_named_bonus_a_preset_and_poter_get_no_help_unasked():
    def help_in(**table):
        return resolve({"env": OBSTACLES, **table}).learner.dares

    assert {help_in(preset=name) for name in presets() if "minigrid" in name} == {0}
    assert help_in(poter=True) == help_in(bonus="none") == help_in(bonus="noveld") == 0
    assert help_in() == 8


def test_the_default_recipe_finds_a_goal_that_looks_like_one_more_obstacle(tmp_path):
    run = offtrail.train(OBSTACLES, out=tmp_path, seed=100, steps=450_000, until_success=0.9, progress=False)
    assert run.steps_to_success is not None
