from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from offtrail import InputError, RunError, Spaces
from offtrail.agents.ppo import PPO
from offtrail.agents.settings import PPOSettings
from offtrail.core.actions import ActionCodec
from offtrail.envs import Collector
from offtrail.envs.simulators import SimulatorVectorEnv
from offtrail.experiments.policy import Policy


class Turns(gym.Env):
    """At time t only action t % 3 is legal. Even episodes terminate, with none legal; odd ones are cut."""

    action_space = spaces.Discrete(3)

    def __init__(self, source, length):
        self.source, self.length, self.episode = source, length, -1
        self.observation_space = spaces.Dict(t=spaces.Discrete(9))
        self.mask = np.zeros(3, np.int8)
        if source == "observation":
            self.observation_space["action_mask"] = spaces.MultiBinary(3)
        if source == "method":
            self.action_masks = lambda: self.mask.astype(bool).tolist()

    def show(self, over=False):
        self.mask[:] = (np.arange(3) == self.t % 3) & (not over)
        given = {"action_mask": self.mask.copy()}
        return (
            {"t": self.t} | (given if self.source == "observation" else {}),
            given if self.source == "info" else {},
        )

    def reset(self, *, seed=None, options=None):
        self.t, self.episode = 0, self.episode + 1
        return self.show()

    def step(self, action):
        assert action == self.t % 3
        self.t += 1
        terminated, truncated = (self.t == self.length and self.episode % 2 == odd for odd in (0, 1))
        observation, info = self.show(terminated)
        return observation, 0.0, terminated, truncated, info


@pytest.mark.parametrize("source", ["info", "observation", "method"])
@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_masks_follow_the_env_through_resets(source, mode):
    makers = [partial(Turns, source, length) for length in (2, 4)]
    if mode is None:
        envs = SimulatorVectorEnv(lambda: makers.pop()(), 2)
    else:
        envs = SyncVectorEnv(makers, autoreset_mode=mode)
    collector, rng = Collector(envs, 0), np.random.default_rng(0)
    for _ in range(20):
        step = collector.step(collector.maker.action_codec.sample(2, rng, collector.masks))
        times = collector.maker.observation_codec.unpack(step.next_observations)["t"]
        expected = (np.arange(3) == times[:, None] % 3) | step.terminateds[:, None]
        if source == "method" and mode is AutoresetMode.SAME_STEP:  # Gymnasium has reset the env already
            expected |= step.truncateds[:, None]
        np.testing.assert_array_equal(collector.next_masks, expected)
    assert collector.episodes >= 10


class Gives(gym.Env):
    observation_space, action_space = spaces.Discrete(1), spaces.MultiDiscrete([2, 3])

    def __init__(self, *masks):
        self.masks = list(masks)

    def info(self):
        mask = self.masks.pop(0)
        return {} if mask is None else {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        return 0, self.info()

    def step(self, action):
        return 0, 0.0, False, False, self.info()


def test_a_mask_may_come_late_go_missing_and_take_any_form():
    flat = [1, 0, 0, 1, 1]
    forms = [flat, (np.int8([1, 0]), np.int8([0, 1, 1])), np.float32(flat), np.array(flat, bool)]
    collector = Collector(Gives(None, *forms, None))
    assert collector.masks is None
    for expected in [flat] * 4 + [[1] * 5]:
        collector.step(np.zeros((1, 2), int))
        assert collector.masks.tolist() == [expected]


@pytest.mark.parametrize(
    ("mask", "words"),
    [([1, 1, 0, 0, 0], "no legal action"), ([1, 1, 1], "5 entries"), ([0, 0, -np.inf, 0, 0], "other than 0")],
)
def test_a_useless_mask_is_named(mask, words):
    with pytest.raises(RunError, match=words):
        Collector(Gives(None, mask)).step(np.zeros((1, 2), int))
    with pytest.raises(RunError, match=words):
        Collector(Gives(mask))
    agent = PPO(Spaces.of(Gives()), PPOSettings(), 0, torch.device("cpu"))
    for given in ({"info": {"action_mask": mask}}, {"action_masks": mask}):
        with pytest.raises(InputError, match=words):
            Policy(agent, 0).act(0, **given)


def test_samples_are_uniform_over_the_legal_choices():
    codec, masks = ActionCodec(Gives.action_space), np.tile(np.array([0, 1, 1, 0, 1], bool), (4000, 1))
    actions = codec.sample(4000, np.random.default_rng(0), masks)
    assert (actions[:, 0] == 1).all()
    np.testing.assert_allclose(np.bincount(actions[:, 1]) / 4000, [0.5, 0, 0.5], atol=0.03)
    assert codec.allows(np.array([[1, 2], [1, 1], [0, 0]]), masks[:3]).tolist() == [True, False, False]
