"""MiniGrid: compiled where offtrail has the task, and evaluated on the `minigrid` package."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from offtrail.core.errors import unknown
from offtrail.envs.grid import GRID_IDS, GridVectorEnv, make_reference
from offtrail.envs.suites.gymnasium import unknown_env
from offtrail.envs.task import Episode, Task, vectorise


class MiniGridTask(Task):
    """The agent sees its 7x7x3 view. The option `layout_seed` fixes one layout for all episodes."""

    ids = tuple(GRID_IDS)

    def __init__(self, id: str, options: Mapping[str, Any]) -> None:
        super().__init__(id, options)
        for key in options.keys() - {"layout_seed"}:
            raise unknown("MiniGrid option", key, ["layout_seed"])
        if id not in GRID_IDS:
            import minigrid  # noqa: F401 (registers its ids)

            if id not in gym.registry:
                raise unknown_env(id)

    @classmethod
    def claims(cls, id: str) -> bool:
        return id.startswith(("MiniGrid-", "BabyAI-"))

    def make(self, num_envs: int, seed: int, *, threads: int = 1, render: bool = False) -> VectorEnv:
        if render or self.id not in GRID_IDS:
            return self.make_for_evaluation(num_envs, seed, render=render)
        return GridVectorEnv(self.id, num_envs, seed, **self.options)

    def make_for_evaluation(self, num_envs: int, seed: int, *, render: bool = False) -> VectorEnv:
        mode = "rgb_array" if render else None
        return vectorise(lambda: make_reference(self.id, mode, **self.options), num_envs)

    def success(self, episode: Episode) -> bool:
        return episode.terminated and episode.last_reward > 0


TASK = MiniGridTask
