"""MiniGrid's 7x7 views as 56x56 pictures, equal to those of `minigrid`'s `RGBImgPartialObsWrapper`."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from offtrail.envs.grid.codes import VIEW
from offtrail.envs.infos import objects
from offtrail.kernels.compiling import compiled

TILE = 8
_CELLS = (2, 11, 6, 3)  # whether the agent stands there, then MiniGrid's object, colour and state
_tiles = np.zeros((*_CELLS, TILE, 3 * TILE), np.uint8)
_drawn = np.zeros(_CELLS, bool)


def draw_views(views: np.ndarray) -> np.ndarray:
    """uint8 [n, 7, 7, 3] -> [n, 56, 56, 3]. `minigrid` renders each kind of tile when it first appears."""
    pictures = np.empty((len(views), VIEW * TILE, VIEW * TILE * 3), np.uint8)
    while (cell := _paste(views, _tiles, _drawn, pictures))[0] >= 0:
        _tiles[cell], _drawn[cell] = _render(*cell).reshape(TILE, -1), True
    return pictures.reshape(len(views), VIEW * TILE, VIEW * TILE, 3)


def _render(agent: int, kind: int, colour: int, state: int) -> np.ndarray:
    from minigrid.core.grid import Grid
    from minigrid.core.world_object import WorldObj

    thing, facing_up = WorldObj.decode(kind, colour, state), 3
    return Grid.render_tile(thing, facing_up if agent else None, highlight=kind != 0, tile_size=TILE)


@compiled
def _paste(views: np.ndarray, tiles: np.ndarray, drawn: np.ndarray, pictures: np.ndarray) -> tuple[Any, ...]:
    """Fill `pictures`, or stop at the first cell whose tile is not yet drawn and return it."""
    for i in range(len(views)):
        for y in range(VIEW):
            for x in range(VIEW):
                agent = int(x == VIEW // 2 and y == VIEW - 1)
                cell = (
                    agent,
                    np.int64(views[i, x, y, 0]),
                    np.int64(views[i, x, y, 1]),
                    np.int64(views[i, x, y, 2]),
                )
                if not drawn[cell]:
                    return cell
                tile = tiles[cell]
                for row in range(TILE):
                    for k in range(3 * TILE):
                        pictures[i, np.uint64(y * TILE + row), np.uint64(x * 3 * TILE + k)] = tile[row, k]
    return -1, 0, 0, 0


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
