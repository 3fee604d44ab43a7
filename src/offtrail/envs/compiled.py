"""What the compiled vector envs share: Gymnasium's attributes, and the checks of what callers give."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from offtrail.core.errors import InputError
from offtrail.envs.simulators import reset_mask
from offtrail.envs.task import check_num_envs
from offtrail.kernels.compiling import compiled

Info = dict[str, Any]


class CompiledVectorEnv(VectorEnv):
    """Worlds with discrete actions, each reset in the step that ends its episode. Errors call it `name`."""

    def __init__(self, name: str, num_envs: int, observations: spaces.Space[Any], num_actions: int) -> None:
        self.num_envs = check_num_envs(num_envs)
        self.autoreset_mode = AutoresetMode.SAME_STEP
        self.render_mode = "rgb_array"
        self.metadata = {
            "autoreset_mode": self.autoreset_mode,
            "render_modes": ["rgb_array"],
            "render_fps": 10,
        }
        self.single_observation_space = observations
        self.single_action_space = spaces.Discrete(num_actions)
        self.observation_space = batch_space(observations, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._name, self._num_actions = name, num_actions
        self._everyone = np.broadcast_to(True, self.num_envs)  # read-only, so every info can share it

    def _reset_mask(self, options: Info | None) -> np.ndarray:
        return reset_mask(options, self.num_envs)

    def _checked(self, actions: Any) -> np.ndarray:
        """The actions as int64."""
        given = np.asarray(actions)
        if given.shape != (self.num_envs,) or given.dtype.kind not in "iu":
            raise InputError(
                f"Actions must be integers of shape ({self.num_envs},); "
                f"got {given.dtype} of shape {given.shape}."
            )
        actions = given.astype(np.int64)
        if (i := _first_outside(actions, self._num_actions)) >= 0:
            raise InputError(
                f"Env {i} got action {given[i]}, but {self._name} takes 0 to {self._num_actions - 1}."
            )
        return actions


@compiled
def _first_outside(actions: np.ndarray, count: int) -> int:
    for i, action in enumerate(actions):
        if not 0 <= action < count:
            return i
    return -1
