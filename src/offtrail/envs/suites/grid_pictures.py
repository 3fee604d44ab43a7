"""MiniGrid seen as pictures: quick tasks on which to try networks and settings for pictures."""

from collections.abc import Mapping
from typing import Any

from gymnasium.vector import VectorEnv

from offtrail.envs.grid.pictures import GridPictures
from offtrail.envs.suites.minigrid import MiniGridTask
from offtrail.envs.task import Episode, Task

PREFIX = "Pictures/"


class GridPicturesTask(Task):
    """A MiniGrid task whose agent sees its view drawn at 56x56 pixels."""

    ids = ("Pictures/MiniGrid-DoorKey-8x8-v0", "Pictures/ before any other MiniGrid id")

    def __init__(self, id: str, options: Mapping[str, Any]) -> None:
        super().__init__(id, options)
        self._grids = MiniGridTask(id.removeprefix(PREFIX), options)
        self.compiled = self._grids.compiled

    @classmethod
    def claims(cls, id: str) -> bool:
        return id.startswith(PREFIX) and MiniGridTask.claims(id.removeprefix(PREFIX))

    def make(self, num_envs: int, seed: int, *, threads: int = 1, render: bool = False) -> VectorEnv:
        return GridPictures(self._grids.make(num_envs, seed, threads=threads, render=render))

    def make_for_evaluation(self, num_envs: int, seed: int, *, render: bool = False) -> VectorEnv:
        return GridPictures(self._grids.make_for_evaluation(num_envs, seed, render=render))

    def success(self, episode: Episode) -> bool:
        return self._grids.success(episode)
