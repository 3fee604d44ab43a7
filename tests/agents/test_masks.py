"""Agents never take an action that the env's mask forbids."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from runs import tiny_run

from offtrail import Spaces
from offtrail.agents.dqn import DQN
from offtrail.agents.off_policy import Replayed
from offtrail.agents.settings import DQNSettings


class Forbidding(gym.Env):
    """Forbids one value of each choice at random, and does not show which. The last step is penalised."""

    observation_space = spaces.Discrete(5)

    def __init__(self, sizes):
        self.sizes = sizes
        self.action_space = spaces.Discrete(sizes[0]) if len(sizes) == 1 else spaces.MultiDiscrete(sizes)

    def info(self):
        self.forbidden = self.np_random.integers(self.sizes)
        masks = [np.arange(size) != value for size, value in zip(self.sizes, self.forbidden, strict=True)]
        return {"action_mask": np.concatenate(masks).astype(np.int8)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return 0, self.info()

    def step(self, action):
        assert (action != self.forbidden).all(), "illegal action"
        self.t += 1
        reward = -1.0 if self.t == 4 else float(self.np_random.random() < 0.01)
        return self.t, reward, self.t == 4, False, self.info()


@pytest.mark.parametrize("sizes", [[3], [2, 3]])
@pytest.mark.parametrize(
    "settings",
    [
        {"ppo": {"dares": 20, "memory": "lstm"}},
        {"agent": "a2c", "sil": True, "imitation": {"rewarded_only": False}},
        {"agent": "dqn"},
        {"poter": True},
    ],
    ids=["dares", "sil", "dqn", "poter"],
)
def test_masks_are_obeyed_in_training_and_evaluation(tmp_path, settings, sizes):
    run = tiny_run(partial(Forbidding, sizes), tmp_path, log={"eval_episodes": 20}, **settings)
    assert (run.steps, run.mean_length) == (256, 4)


def test_dqn_bootstraps_from_legal_actions_only():
    agent = DQN(Spaces(spaces.Box(0, 1, (1,)), spaces.Discrete(3)), DQNSettings(), 0, torch.device("cpu"))
    rows, ones = torch.zeros(3, 4, dtype=torch.uint8), torch.ones(3)
    values = agent.network(agent.inputs(rows))[0].detach()
    batch = Replayed(rows, torch.zeros(3, 1, dtype=torch.long), 0 * ones, ones, rows, ones, torch.eye(3) > 0)
    torch.testing.assert_close(agent.update(batch)[1], values[0] - values)
