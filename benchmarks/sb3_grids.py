"""offtrail's compiled MiniGrid tasks as an SB3 `VecEnv`, so that learning runs spend their time learning."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

import offtrail


class CompiledGrids(VecEnv):
    def __init__(self, env_id: str, num_envs: int) -> None:
        self.envs = offtrail.envs.make(env_id, num_envs)
        super().__init__(num_envs, self.envs.single_observation_space, self.envs.single_action_space)

    def reset(self) -> np.ndarray:
        observations, _ = self.envs.reset(seed=self._seeds[0])
        self._reset_seeds()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observations, rewards, terminateds, truncateds, info = self.envs.step(self.actions)
        dones = terminateds | truncateds
        infos: list[dict[str, Any]] = [{} for _ in dones]
        for i in np.flatnonzero(dones):
            infos[i] = {
                "terminal_observation": info["final_obs"][i],
                "TimeLimit.truncated": not terminateds[i],
                "is_success": rewards[i] > 0,
            }
        return observations, rewards.astype(np.float32), dones, infos

    def close(self) -> None:
        self.envs.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.envs, attr_name) for _ in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def set_attr(self, *_: Any, **__: Any) -> None:
        raise TypeError("The compiled grids hold no single envs.")

    env_method = set_attr
