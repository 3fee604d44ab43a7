"""MiniGrid: compiled where offtrail has the task, and evaluated on the `minigrid` package."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from offtrail.cells.choice import Kinds
from offtrail.core.errors import unknown
from offtrail.envs.grid import GRID_IDS, GridVectorEnv, make_reference
from offtrail.envs.grid.tasks import TASKS
from offtrail.envs.simulators import SimulatorVectorEnv
from offtrail.envs.suites.gymnasium import unknown_env
from offtrail.envs.suites.minigrid_cells import PositionCells, ViewCells
from offtrail.envs.task import Episode, Task


class MiniGridTask(Task):
    """The agent sees its 7x7x3 view. The option `layout_seed` fixes one layout for all episodes."""

    ids, on_tiles = tuple(GRID_IDS), True

    def __init__(self, id: str, options: Mapping[str, Any]) -> None:
        super().__init__(id, options)
        for key in options.keys() - {"layout_seed"}:
            raise unknown("MiniGrid option", key, ["layout_seed"])
        self.compiled = id in GRID_IDS
        if not self.compiled:
            import minigrid  # noqa: F401 (registers its ids)

            if id not in gym.registry:
                raise unknown_env(id)

    @classmethod
    def claims(cls, id: str) -> bool:
        return id.startswith(("MiniGrid-", "BabyAI-"))

    @classmethod
    def cells(cls, id: str) -> Kinds:
        return {"auto": PositionCells, "position": PositionCells, "view": ViewCells}

    def make(self, num_envs: int, seed: int, *, threads: int = 1, render: bool = False) -> VectorEnv:
        if render or not self.compiled:
            return self._make_reference(num_envs, threads, render)
        return GridVectorEnv(self.id, num_envs, seed, **self.options)

    def make_for_evaluation(self, num_envs: int, seed: int, *, render: bool = False) -> VectorEnv:
        return self._make_reference(num_envs, 1, render)

    def _make_reference(self, num_envs: int, threads: int, render: bool) -> VectorEnv:
        make_one = partial(make_reference, self.id, "rgb_array" if render else None, **self.options)
        envs: Any = SimulatorVectorEnv(make_one, num_envs, threads)
        seeded = self.options.get("layout_seed") is not None
        envs.fixed_layout = seeded or (self.compiled and TASKS[self.id].fixed_layout)
        return envs

    def success(self, episode: Episode) -> bool:
        return episode.terminated and episode.last_reward > 0
