"""Any MiniGrid task on the `minigrid` package, with the observation and info of the compiled envs."""

from typing import Any, SupportsFloat, cast

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from offtrail.core.errors import InputError, unknown
from offtrail.envs.grid import codes as c
from offtrail.envs.grid.tasks import EXTRA_KEY_CORRIDORS, EXTRA_MULTI_ROOMS, GRID_IDS, NOISY_TVS


def check_seed(name: str, seed: Any) -> int | None:
    if seed is None:
        return None
    if not isinstance(seed, int | np.integer) or int(seed) < 0:
        raise InputError(f"{name} must be a whole number of 0 or more, or None; got {seed!r}.")
    return int(seed)


class Reference(gym.Wrapper):
    """Gives the image alone, adds `position` and `cell`, and can fix the layout or show the noisy TV."""

    def __init__(self, env: gym.Env, layout_seed: int | None = None, noisy_tv: bool = False) -> None:
        super().__init__(env)
        self._world = cast(Any, env.unwrapped)
        self._layout_seed, self._noisy_tv = layout_seed, noisy_tv
        self._doors: list[Any] = []
        self.observation_space = self._world.observation_space["image"]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if self._layout_seed is None:
            observation, info = self.env.reset(seed=seed, options=options)
        else:  # obstacles and noise go on following `seed`
            random = self.np_random if seed is None else np.random.default_rng(seed)
            observation, info = self.env.reset(seed=self._layout_seed, options=options)
            self.np_random = random
        self._doors = [thing for thing in self._world.grid.grid if thing and thing.type == "door"]
        return observation["image"], info | self._whereabouts()

    def step(self, action: int) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        view = observation["image"]
        if self._noisy_tv and action == c.WATCH_TV:
            view[:, : c.TV_ROWS] = c.BALL, 0, 0
            view[:, : c.TV_ROWS, 1] = self.np_random.integers(c.COLOURS, size=(c.VIEW, c.TV_ROWS))
        return view, float(reward), terminated, truncated, info | self._whereabouts()

    def _whereabouts(self) -> dict[str, Any]:
        x, y = map(int, self._world.agent_pos)
        kind, colour, _ = self._world.carrying.encode() if self._world.carrying else (c.EMPTY, 0, 0)
        carried, doors = kind | colour << c.COLOUR_SHIFT, 0
        for door in self._doors:
            doors = (3 * doors + door.encode()[2]) % c.DOOR_DIGITS
        cell = x | y << c.CELL_Y | carried << c.CELL_CARRIED | doors << c.CELL_DOORS
        return {"position": np.array([x, y], np.int64), "cell": np.int64(cell)}


def _spec(env_id: str) -> EnvSpec:
    import minigrid  # noqa: F401  (registers its ids, and loads pygame)

    if env_id in EXTRA_MULTI_ROOMS:
        count, largest = EXTRA_MULTI_ROOMS[env_id]
        options = {"minNumRooms": count, "maxNumRooms": count, "maxRoomSize": largest}
        return EnvSpec(env_id, "minigrid.envs:MultiRoomEnv", kwargs=options)
    if env_id in EXTRA_KEY_CORRIDORS:
        size, rows = EXTRA_KEY_CORRIDORS[env_id]
        return EnvSpec(env_id, "minigrid.envs:KeyCorridorEnv", kwargs={"room_size": size, "num_rows": rows})
    registered = [name for name in gym.registry if name.startswith(("MiniGrid-", "BabyAI-"))]
    if env_id not in registered:
        raise unknown("MiniGrid task", env_id, [*registered, *GRID_IDS])
    return gym.spec(env_id)


def make_reference(env_id: str, render_mode: str | None = None, layout_seed: int | None = None) -> gym.Env:
    """One env on the `minigrid` package. With `layout_seed`, every episode has that seed's layout."""
    layout_seed = check_seed("layout_seed", layout_seed)
    env = gym.make(_spec(NOISY_TVS.get(env_id, env_id)), render_mode=render_mode, disable_env_checker=True)
    return Reference(env, layout_seed, noisy_tv=env_id in NOISY_TVS)
