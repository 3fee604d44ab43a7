"""What a run gets while it is rarely paid: dares once the task kills, and self-imitation."""

from collections import Counter
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st
from runs import tiny_run, weights
from toy_envs import Counting

import offtrail
from offtrail.agents.ppo import PPO
from offtrail.agents.settings import PPOSettings
from offtrail.core.actions import ActionCodec
from offtrail.core.observations import ObservationCodec
from offtrail.envs import Collector
from offtrail.experiments.config.resolve import presets, resolve
from offtrail.loops.on_policy import OnPolicyLoop
from offtrail.loops.strategies.dares import Dares
from offtrail.loops.strategies.imitation_settings import ImitationSettings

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


def loop_on(behind, outside=0, imitation=None, **settings):
    envs = Collector(SyncVectorEnv([partial(Doors, behind, outside)], autoreset_mode="SameStep"), 0)
    agent = PPO(envs.spaces, PPOSettings(rollout=16, **settings), 0, torch.device("cpu"))
    rollouts = []
    agent.update = lambda rollout, num_envs: rollouts.append(rollout) or {}
    return OnPolicyLoop(envs, agent, None, budget=100, imitation=imitation), rollouts


@given(st.integers(0, 2**32), st.integers(1, 3))
def test_dares_equal_a_plain_count_and_come_to_an_end(seed, times):
    rng, tried = np.random.default_rng(seed), Counter()
    dares = Dares(ObservationCodec(spaces.MultiBinary(3)), ActionCodec(spaces.Discrete(4)), times)
    total = 0
    for _ in range(30):
        rows, wanted = rng.integers(0, 2, (5, 3), np.uint8), rng.integers(0, 2, (5, 1))
        actions = wanted.copy()
        forced = dares.force(rows, actions)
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
    assert [rollout.counted.sum() for rollout in rollouts] == [16, 10, 16]
    assert rollouts[1].actions[rollouts[1].counted == 0, 0].tolist() == [0, 1] * 3
    assert loop.imitation is not None


@pytest.mark.parametrize(("behind", "outside", "dares"), [(0, 0, 3), (-1, 1, 3), (-1, 0, 0)])
def test_dares_need_a_death_rare_pay_and_the_setting(behind, outside, dares):
    loop, rollouts = loop_on(behind, outside, dares=dares)
    for _ in range(2):
        loop.advance()
    assert (rollouts[1].counted.sum(), loop.dares, loop.imitation) == (16, None, None)


@pytest.mark.parametrize("asked", [False, True])
def test_once_pay_is_common_only_imitation_that_was_asked_for_goes_on(asked):
    loop, rollouts = loop_on(-1, imitation=ImitationSettings() if asked else None, dares=255)
    loop.advance()
    loop.collector.envs.envs[0].rewards = -1, 1
    loop.advance()
    assert "imitation/steps" in loop.take_metrics()
    loop.advance()
    assert ("imitation/steps" in loop.take_metrics()) == asked
    assert [rollout.counted.sum() for rollout in rollouts] == [16, 0, 16]


@pytest.mark.parametrize("behind", [0, 1])
def test_imitation_sets_in_at_its_step_if_pay_is_rare(behind):
    loop, _ = loop_on(behind, imitate_after=32)
    begun = [loop.advance() or loop.imitation is not None for _ in range(4)]
    assert begun == [False, False, not behind, not behind]


def test_an_episode_is_paid_by_any_positive_reward_whatever_its_sum():
    envs = Collector(gym.wrappers.TransformReward(Counting(3), {1: -5, 2: 1, 3: -5}.get), 0)
    for _ in range(3):
        envs.step(np.zeros((1, 1), np.int64))
    assert (envs.recent[0]["score"], envs.paid, envs.solved) == (-9, 1, 0)


@pytest.mark.parametrize("agent", ["ppo", "a2c"])
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("MiniGrid-Dynamic-Obstacles-5x5-v0", {"dares": 200}),
        ("MiniGrid-Empty-8x8-v0", {"imitate_after": 64}),
        ("MiniGrid-DoorKey-8x8-v0", {"imitate_after": 1600}),
    ],
)
def test_a_resumed_run_ends_like_one_left_alone(tmp_path, agent, env, settings):
    run = partial(tiny_run, env, agent=agent, bonus="none", **{agent: settings})
    whole, half = run(tmp_path / "whole", steps=2560), run(tmp_path / "halves", steps=1280)
    offtrail.resume(half, 2560, progress=False)
    for part in ("agent", "imitation"):
        np.testing.assert_array_equal(weights(half.path, part), weights(whole.path, part))


def test_the_papers_settings_and_poter_get_no_help_unasked():
    def help_in(**table):
        ppo = resolve({"env": OBSTACLES, **table}).learner
        return ppo.dares, ppo.imitate_after

    assert {help_in(preset=name) for name in presets() if "minigrid" in name} == {(0, None)}
    assert help_in(poter=True) == (0, None)
    assert help_in() == (8, 3_000_000)


def test_the_default_recipe_finds_a_goal_that_looks_like_one_more_obstacle(tmp_path):
    run = offtrail.train(OBSTACLES, out=tmp_path, seed=100, steps=450_000, until_success=0.9, progress=False)
    assert run.steps_to_success is not None
