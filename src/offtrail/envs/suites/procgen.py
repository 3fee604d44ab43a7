"""Procgen's sixteen games, through EnvPool."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from offtrail.core.errors import InputError, require, unknown
from offtrail.core.seeds import derive_seed
from offtrail.core.settings import build, setting
from offtrail.envs.simulators import checked_actions, refuse_options
from offtrail.envs.task import Task

PREFIX = "Procgen/"
ZOOM = 4


@dataclass(frozen=True)
class ProcgenOptions:
    num_levels: Literal["all"] | int = setting(200, "How many levels; 0 also means all", most=10**9)
    start_level: int = setting(0, "The number of the first level", most=10**9)


class ProcgenVectorEnv(VectorEnv):
    """EnvPool's envs with batched spaces, a `reset` that heeds its seed, and same-step autoreset.

    `info` has the number of the `level`, and whether it is `complete`.
    """

    autoreset_mode = AutoresetMode.SAME_STEP
    metadata = {"autoreset_mode": autoreset_mode, "render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, game: str, options: ProcgenOptions, num_envs: int, seed: int, threads: int) -> None:
        self.num_envs, self._game = num_envs, game
        self._keywords = {
            "num_envs": num_envs,
            "num_threads": min(threads, num_envs),
            "num_levels": 0 if options.num_levels == "all" else options.num_levels,
            "start_level": options.start_level,
        }
        self._pool = self._new_pool(seed)
        self.time_limit = self._pool.config["max_episode_steps"]
        self.single_observation_space = gym.spaces.Box(0, 255, (3, 64, 64), np.uint8)
        self.single_action_space = gym.spaces.Discrete(self._pool.action_space.n)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        refuse_options(options)
        if seed is not None:
            self._pool.close()
            self._pool = self._new_pool(seed)
        self._screens, info = self._pool.reset()
        return self._screens, {"level": info["level_seed"], "complete": np.zeros(self.num_envs, bool)}

    def step(self, actions: Any) -> tuple[Any, ...]:  # type: ignore[override]
        self._screens, rewards, terminateds, truncateds, raw = self._pool.step(checked_actions(self, actions))
        ends = terminateds | truncateds
        info = {"level": raw["level_seed"], "complete": np.zeros(self.num_envs, bool)}
        if ends.any():
            complete = ends & (raw["prev_level_complete"] > 0)
            terminateds = terminateds | complete  # also on the last step that the clock allows
            info |= {
                "final_obs": self._screens,
                "final_info": {"level": info["level"].copy(), "complete": complete},
                "_final_obs": ends,
                "_final_info": ends,
            }
            screens, fresh = self._pool.reset(ends.nonzero()[0])
            self._screens = self._screens.copy()
            self._screens[fresh["env_id"]], info["level"][fresh["env_id"]] = screens, fresh["level_seed"]
        return self._screens, rewards.astype(np.float64), terminateds, truncateds, info

    def render(self) -> tuple[np.ndarray, ...]:
        """What the agent sees, enlarged."""
        return tuple(self._screens.transpose(0, 2, 3, 1).repeat(ZOOM, 1).repeat(ZOOM, 2))

    def close_extras(self, **_: Any) -> None:
        self._pool.close()

    def _new_pool(self, seed: int) -> Any:
        return require("envpool", "procgen").make_gymnasium(
            self._game, seed=derive_seed(seed, "procgen"), **self._keywords
        )


class ProcgenTask(Task):
    """Success is completing the level. Evaluation plays the same set of levels as training."""

    ids = ("Procgen/MazeEasy-v0", "Procgen/MazeHard-v0", "any other Procgen/<Game><Easy or Hard>-v0")
    prefixes, success_flag = (PREFIX.lower(),), "complete"
    defaults: ClassVar[dict[str, Any]] = {"steps": 25_000_000, "log": {"eval_episodes": 100}}

    def __init__(self, id: str, options: Mapping[str, Any]) -> None:
        super().__init__(id, options)
        self._options = build(ProcgenOptions, options, "task.options")
        specs = require("envpool", "procgen").registration.registry.specs
        known = [PREFIX + name for name, (module, *_) in specs.items() if module == "envpool.procgen"]
        if id not in known:
            raise unknown("Procgen game", id, known)
        try:
            require("envpool.procgen", "procgen").ProcgenEnvSpec  # noqa: B018 (raises without Qt)
        except ImportError as error:
            raise InputError(
                f"Procgen needs the system library Qt 5 ({error.__cause__ or error}). "
                "On Debian or Ubuntu, run: sudo apt-get install libqt5gui5"
            ) from error

    def make(self, num_envs: int, seed: int, *, threads: int = 1, render: bool = False) -> VectorEnv:
        envs = ProcgenVectorEnv(self.id.removeprefix(PREFIX), self._options, num_envs, seed, threads)
        self.time_limit = envs.time_limit
        return envs
