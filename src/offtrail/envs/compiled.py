"""What the compiled vector envs share: Gymnasium's attributes."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from offtrail.envs.task import check_num_envs

Info = dict[str, Any]


class CompiledVectorEnv(VectorEnv):
    """Worlds with discrete actions, each reset in the step that ends its episode."""

    autoreset_mode, render_mode = AutoresetMode.SAME_STEP, "rgb_array"

    def __init__(self, num_envs: int, observations: spaces.Space[Any], num_actions: int) -> None:
        self.num_envs = check_num_envs(num_envs)
        self.metadata = {
            "autoreset_mode": self.autoreset_mode,
            "render_modes": ["rgb_array"],
            "render_fps": 10,
        }
        self.single_observation_space = observations
        self.single_action_space = spaces.Discrete(num_actions)
        self.observation_space = batch_space(observations, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._everyone = np.broadcast_to(True, self.num_envs)  # read-only, so every info can share it
