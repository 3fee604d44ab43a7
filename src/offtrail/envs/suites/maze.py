"""The built-in mazes, and any maze in a text file."""

import os
from collections.abc import Mapping
from typing import Any, ClassVar

from gymnasium.vector import VectorEnv

from offtrail.core.errors import unknown
from offtrail.envs.maze import MAZE_IDS, MazeVectorEnv, load_maze, parse_maze
from offtrail.envs.task import Episode, Task


class MazeTask(Task):
    """The agent sees the index of its tile. The option `time_limit` sets the most steps of an episode.

    A run keeps the text of a maze file in the option `saved`, under its path, and needs the file no more.
    """

    ids = (*MAZE_IDS, "the path of a maze file")
    compiled = on_tiles = True
    defaults: ClassVar[dict[str, Any]] = {"by_agent": {"q": {"steps": 500_000, "log": {"every": 500}}}}

    def __init__(self, id: str, options: Mapping[str, Any]) -> None:
        super().__init__(id, options)
        for key in options.keys() - {"time_limit", "saved"}:
            raise unknown("maze option", key, ["time_limit"])
        saved = options.get("saved", {})
        text = saved.get(id) if isinstance(saved, Mapping) else None
        self.maze = parse_maze(text, id) if isinstance(text, str) else load_maze(id)
        if id not in MAZE_IDS:
            self.stored_options = {"saved": {id: self.maze.text}}

    @classmethod
    def claims(cls, id: str) -> bool:
        return id in MAZE_IDS or id.lower().endswith((".txt", ".maze")) or os.path.isfile(id)

    @classmethod
    def options_for(cls, env: str, id: str, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """A file that is named again is read again, if it still exists."""
        stale = env != id or os.path.isfile(id)
        return {key: value for key, value in options.items() if not (stale and key == "saved")}

    def make(self, num_envs: int, seed: int, *, threads: int = 1, render: bool = False) -> VectorEnv:
        return MazeVectorEnv(self.maze, num_envs, self.options.get("time_limit"))

    def success(self, episode: Episode) -> bool:
        return episode.last_reward > 0
