"""A maze as a compiled Gymnasium vector env."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numba import njit

from offtrail.core.errors import InputError
from offtrail.envs.compiled import CompiledVectorEnv, Info
from offtrail.envs.maze.layout import DEATH, DIRECTIONS, GOAL, Maze
from offtrail.envs.simulators import checked_actions, reset_mask
from offtrail.kernels.compiling import compiled

TILE_PIXELS = 16
AGENT_COLOUR = (40, 90, 220)


class World(NamedTuple):
    """The rules of a maze, and where each env stands, for compiled code."""

    tiles: np.ndarray
    moves: np.ndarray
    start: int
    time_limit: int
    states: np.ndarray
    ages: np.ndarray


@njit(inline="always")
def move(world: World, state: int, age: int, action: int) -> tuple[int, float, bool, bool]:
    """The next state, reward, terminated and truncated, for an episode that has had `age` steps."""
    reached = world.moves[state, action]
    won = world.tiles[reached] == GOAL
    terminated = won or world.tiles[reached] == DEATH
    return reached, 1.0 if won else 0.0, terminated, age + 1 >= world.time_limit and not terminated


@njit(inline="always")
def step_one(world: World, env: int, action: int) -> tuple[int, float, bool, bool]:
    """`move` one env, and put it back at the start if its episode ends."""
    reached, reward, terminated, truncated = move(world, world.states[env], world.ages[env], action)
    ended = terminated or truncated
    world.states[env] = world.start if ended else reached
    world.ages[env] = 0 if ended else world.ages[env] + 1
    return reached, reward, terminated, truncated


@compiled
def _step(world: World, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    count = len(actions)
    reached, rewards = np.empty(count, np.int64), np.empty(count)
    terminateds, truncateds = np.empty(count, np.bool_), np.empty(count, np.bool_)
    for i in range(count):
        reached[i], rewards[i], terminateds[i], truncateds[i] = step_one(world, i, actions[i])
    return reached, rewards, terminateds, truncateds


class MazeVectorEnv(CompiledVectorEnv):
    """`num_envs` agents in one maze, each reset in the step that ends its episode.

    The observation is the state, y * width + x, and the actions are up, down, left and right. A goal
    pays 1 and ends the episode; a deadly tile ends it with 0. `info["position"]` is (x, y).
    """

    fixed_layout = True

    def __init__(self, maze: Maze, num_envs: int = 1, time_limit: int | None = None) -> None:
        limit = maze.time_limit if time_limit is None else time_limit
        if not isinstance(limit, int | np.integer) or not maze.shortest <= limit < 2**62:
            raise InputError(
                f"time_limit must be a whole number of at least {maze.shortest}, the length of the "
                f"shortest way to the goal, but is {limit!r}."
            )
        super().__init__(num_envs, spaces.Discrete(maze.tiles.size), len(DIRECTIONS))
        self.maze, self.grid_shape, self.backdrop = maze, maze.tiles.shape, maze.picture()
        states, ages = np.full(num_envs, maze.start, np.int64), np.zeros(num_envs, np.int64)
        self.world = World(maze.tiles.ravel(), maze.moves, maze.start, int(limit), states, ages)
        self._positions = np.stack(np.divmod(np.arange(maze.tiles.size), self.grid_shape[1])[::-1], 1)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        """Start new episodes: everywhere, or where the Boolean array `options["reset_mask"]` is true."""
        super().reset(seed=seed)
        mask = reset_mask(options, self.num_envs)
        self.world.states[mask], self.world.ages[mask] = self.world.start, 0
        return self.observe()

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        reached, rewards, terminateds, truncateds = _step(
            self.world, checked_actions(self, actions).astype(np.int64)
        )
        info = self._info(self.world.states, self._everyone)
        if (ends := terminateds | truncateds).any():
            info["final_obs"], info["_final_obs"] = reached, ends
            info["final_info"], info["_final_info"] = self._info(reached, ends), ends
        return self.world.states.copy(), rewards, terminateds, truncateds, info

    def observe(self) -> tuple[np.ndarray, Info]:
        """The current observations and info of all envs."""
        return self.world.states.copy(), self._info(self.world.states, self._everyone)

    def step_without_reset(self, which: np.ndarray, actions: np.ndarray) -> tuple[Any, ...]:
        """`step` for the envs listed in `which`, with unchecked int64 actions."""
        states, ages = self.world.states[which], self.world.ages[which]
        reached, *results = _step(self.world._replace(states=states, ages=ages.copy()), actions)
        self.world.states[which], self.world.ages[which] = reached, ages + 1
        return reached, *results, {"position": self._positions[reached]}

    def first_state(self, seed: int) -> np.ndarray:
        """The state in which every episode starts."""
        return np.array([self.world.start, 0], np.int64)

    def copy_states(self, which: np.ndarray) -> np.ndarray:
        """The tile and the episode's age in the listed envs, as int64 [n, 2]."""
        return np.stack([self.world.states[which], self.world.ages[which]], 1)

    def set_states(
        self, which: np.ndarray, copies: np.ndarray, *, exact: bool = True, steps_left: int | None = None
    ) -> None:
        """Put envs into copied states, with `steps_left` if given. Nothing is random, so all are exact."""
        self.world.states[which] = copies[:, 0]
        age = copies[:, 1] if steps_left is None else max(0, self.world.time_limit - steps_left)
        self.world.ages[which] = age

    def render(self) -> tuple[Any, ...]:
        pictures = np.repeat(self.backdrop[None], self.num_envs, 0)
        x, y = self._positions[self.world.states].T
        pictures[np.arange(self.num_envs), y, x] = AGENT_COLOUR
        scale = max(1, min(TILE_PIXELS, 1024 // max(self.grid_shape)))
        return tuple(pictures.repeat(scale, 1).repeat(scale, 2))

    def state_dict(self) -> dict[str, Any]:
        """A snapshot from which `load_state_dict` continues exactly."""
        return {
            "tiles": self.maze.tiles.copy(),
            "states": self.world.states.copy(),
            "ages": self.world.ages.copy(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not np.array_equal(state["tiles"], self.maze.tiles):
            raise InputError("The maze has changed since this state was saved. Put the old maze back.")
        if len(state["states"]) != self.num_envs:
            raise InputError(f"This state is of {len(state['states'])} envs, not of {self.num_envs}.")
        self.world.states[:], self.world.ages[:] = np.asarray(state["states"]), np.asarray(state["ages"])

    def _info(self, states: np.ndarray, mask: np.ndarray) -> Info:
        return {"position": self._positions[states], "_position": mask}
