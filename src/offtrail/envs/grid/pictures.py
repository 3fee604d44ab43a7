"""MiniGrid's 7x7 views as 56x56 pictures, equal to those of `minigrid`'s `RGBImgPartialObsWrapper`."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from offtrail.envs.grid.codes import VIEW
from offtrail.envs.infos import objects

TILE = 8
_CELLS = (2, 11, 6, 3)  # whether the agent stands there, then MiniGrid's object, colour and state
_AGENT = np.arange(VIEW * VIEW).reshape(VIEW, VIEW) == VIEW * (VIEW - 1) + VIEW // 2
_tiles = np.zeros((np.prod(_CELLS), TILE, 3 * TILE), np.uint8)
_drawn = np.zeros(len(_tiles), bool)


def draw_views(views: np.ndarray) -> np.ndarray:
    """uint8 [n, 7, 7, 3] -> [n, 56, 56, 3]. `minigrid` renders each kind of tile when it first appears."""
    cells = np.ravel_multi_index((_AGENT, *views.transpose(3, 0, 2, 1)), _CELLS)
    for cell in set(cells[~_drawn[cells]].tolist()):
        _tiles[cell], _drawn[cell] = (
            _render(*map(int, np.unravel_index(cell, _CELLS))).reshape(TILE, -1),
            True,
        )
    return _tiles[cells].swapaxes(2, 3).reshape(len(views), VIEW * TILE, VIEW * TILE, 3)


def _render(agent: int, kind: int, colour: int, state: int) -> np.ndarray:
    from minigrid.core.grid import Grid
    from minigrid.core.world_object import WorldObj

    thing, facing_up = WorldObj.decode(kind, colour, state), 3
    return Grid.render_tile(thing, facing_up if agent else None, highlight=kind != 0, tile_size=TILE)


class GridPictures(VectorWrapper):
    """A vector env of MiniGrid views that reset in the same step, seen as pictures."""

    def __init__(self, envs: VectorEnv) -> None:
        super().__init__(envs)
        self.single_observation_space = gym.spaces.Box(0, 255, (VIEW * TILE, VIEW * TILE, 3), np.uint8)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        views, info = self.env.reset(seed=seed, options=options)
        return draw_views(views), info

    def step(self, actions: Any) -> tuple[Any, ...]:  # type: ignore[override]
        views, rewards, terminateds, truncateds, info = self.env.step(actions)
        if "final_obs" in info:
            ended = np.flatnonzero(terminateds | truncateds)
            pictures = draw_views(np.array([info["final_obs"][i] for i in ended]))
            info["final_obs"] = objects(dict(zip(ended.tolist(), pictures, strict=True)), self.num_envs)
        return draw_views(views), rewards, terminateds, truncateds, info

    def state_dict(self) -> dict[str, Any] | None:
        return self.env.state_dict()  # type: ignore[attr-defined]

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.env.load_state_dict(state)  # type: ignore[attr-defined]
