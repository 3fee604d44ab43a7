"""The ant and point mazes of Gymnasium-Robotics."""

import contextlib
import io
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Literal

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from offtrail.core.errors import InputError, require, unknown
from offtrail.core.settings import build, setting
from offtrail.envs.drawing import check_mujoco_can_draw
from offtrail.envs.goals import GoalPlaces, Place
from offtrail.envs.simulators import SimulatorVectorEnv
from offtrail.envs.task import Task

VERSIONS = {"AntMaze_": "-v5", "PointMaze_": "-v3"}
PICTURE_SIDE = 256


def _checked_map(rows: Any, name: str) -> Any:
    """Gymnasium-Robotics draws starts for ever on a map that has none away from the goal."""
    cells = np.array(rows, object)
    if cells.ndim != 2 or any(cell not in (0, 1, "r", "g", "c") for cell in cells.flat):
        raise InputError(
            f"{name} must be rows of one length, made of 1 (a wall), 0 (floor), and 'r', 'g' or 'c' "
            "(a start, a goal, or either)."
        )
    floor, starts, goals, either = ({*np.flatnonzero(cells == mark)} for mark in (0, "r", "g", "c"))
    starts, goals = (starts | either) or floor, (goals | either) or floor
    if not goals or not all(starts - {goal} for goal in goals):
        raise InputError(f"{name} needs a place for the goal, and another for the start.")
    return cells.tolist()


@dataclass(frozen=True)
class MazeOptions:
    observe: Literal["all", "body"] = setting("all", "'body' hides the goal, and the ant's position")
    continuing_task: bool = setting(True, "Go on after the goal is reached, earning 1 for each step at it")
    max_episode_steps: int | None = setting(None, "Steps until truncation, if not the maze's own", least=1)
    maze_map: list[Any] | None = setting(None, "Rows of cells, if not the maze's own", check=_checked_map)
    reward_type: Literal["sparse", "dense"] | None = setting(None, "The reward, if not the maze's own")
    reset_target: bool | None = setting(None, "Whether a continuing task moves a goal that is reached")


def _register() -> None:
    with contextlib.redirect_stderr(io.StringIO()):  # it prints a notice about other envs
        require("gymnasium_robotics", "robotics")


class MazeEnv(gym.Env[np.ndarray, np.ndarray]):
    """The observation is one float32 vector: x and y, the rest of the body's state, and the goal's x and y.

    `info` has the position `xy`, and `success`: whether this episode has reached its goal at any step.
    """

    def __init__(self, id: str, options: MazeOptions, render: bool) -> None:
        _register()
        self._ant, self._options = id.startswith("Ant"), options
        self.render_mode = "rgb_array" if render else None
        changes = {name: getattr(options, name) for name in ("maze_map", "reward_type", "reset_target")}
        env: Any = gym.make(
            id,
            max_episode_steps=options.max_episode_steps,
            disable_env_checker=True,
            continuing_task=options.continuing_task,
            render_mode=self.render_mode,
            width=PICTURE_SIDE,
            height=PICTURE_SIDE,
            **{name: value for name, value in changes.items() if value is not None},
            **({"include_cfrc_ext_in_observation": False} if self._ant else {}),
        )
        self._env = env
        Path(env.unwrapped.tmp_xml_file_path).unlink(missing_ok=True)  # or each env leaves one behind
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": self._env.metadata["render_fps"]}
        zeros = {key: np.zeros(space.shape) for key, space in self._env.observation_space.items()}
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self._flatten(zeros).shape, np.float32)
        self.action_space = self._env.action_space
        self._reached = False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        parts, _ = self._env.reset(seed=seed)
        self._reached = False
        return self._flatten(parts), {"xy": parts["achieved_goal"], "success": False}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        parts, reward, terminated, truncated, raw = self._env.step(action)
        self._reached |= raw["success"]
        info = {"xy": parts["achieved_goal"], "success": self._reached}
        return self._flatten(parts), float(reward), terminated, truncated, info

    def render(self) -> Any:
        """The whole maze from above."""
        world = self._env.unwrapped
        renderer = (world.ant_env if self._ant else world.point_env).mujoco_renderer
        if renderer.viewer is None:
            span = max(world.maze.map_length, world.maze.map_width) * world.maze.maze_size_scaling
            view = {"distance": 1.4 * span, "elevation": -90, "azimuth": 90, "lookat": np.zeros(3)}
            renderer.camera_id, renderer.default_cam_config = -1, view
            world.model.vis.quality.shadowsize = world.model.vis.quality.offsamples = 0  # slow in software
        else:
            renderer.viewer.make_context_current()  # another env may have drawn since
        return world.render()

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> Any:
        return self._env.unwrapped.compute_reward(achieved, desired, info)

    def close(self) -> None:
        self._env.close()

    def _flatten(self, parts: dict[str, np.ndarray]) -> np.ndarray:
        keys = ["observation"]  # the point's starts with its position; the ant's has none
        if self._options.observe == "all":
            keys = ["achieved_goal"] * self._ant + [*keys, "desired_goal"]
        return np.concatenate([parts[key] for key in keys], dtype=np.float32)


class RoboticsTask(Task):
    """Success is coming within 0.45 of the goal at any step. Nothing counts as a death."""

    ids = ("AntMaze_UMaze-v5", "PointMaze_UMaze-v3", "any other AntMaze_<Map>-v5 or PointMaze_<Map>-v3")
    prefixes, success_flag = tuple(map(str.lower, VERSIONS)), "success"
    defaults: ClassVar[dict[str, Any]] = {"agent": "sac", "steps": 1_000_000}

    def __init__(self, id: str, options: Mapping[str, Any]) -> None:
        super().__init__(id, options)
        self._options = build(MazeOptions, options, "task.options")
        _register()
        known = [
            name
            for name in gym.registry
            for prefix, version in VERSIONS.items()
            if name.startswith(prefix) and name.endswith(version)
        ]
        if id not in known:
            raise unknown("maze", id, known)
        self.time_limit = self._options.max_episode_steps or gym.spec(id).max_episode_steps
        self.step_seconds = 0.05 if id.startswith("Ant") else 0.01

    def make(self, num_envs: int, seed: int, *, threads: int = 1, render: bool = False) -> VectorEnv:
        if render:
            check_mujoco_can_draw()
        return SimulatorVectorEnv(
            partial(MazeEnv, self.id, self._options, render), num_envs, threads, isolated=render
        )

    @cached_property
    def goal_places(self) -> GoalPlaces | None:
        if self._options.observe == "body":
            return None
        size = self.spaces.observation_space.shape[0]  # type: ignore[index]
        return GoalPlaces(Place((), slice(0, 2)), Place((), slice(size - 2, size)))
