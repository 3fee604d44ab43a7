"""From an env's name to its task."""

import importlib
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gymnasium.vector import VectorEnv

from offtrail.core.errors import InputError
from offtrail.core.imports import object_label
from offtrail.core.seeds import derive_seed
from offtrail.envs.task import Task, check_num_envs

# Each suite's module and task, asked in order; the last claims every id. They import their simulators late.
SUITES = {
    "maze": "MazeTask",
    "grid_pictures": "GridPicturesTask",
    "minigrid": "MiniGridTask",
    "atari": "AtariTask",
    "procgen": "ProcgenTask",
    "mario": "MarioTask",
    "robotics": "RoboticsTask",
    "vizdoom": "ViZDoomTask",
    "traps": "TrapTask",
    "gymnasium": "GymnasiumTask",
}


def suites() -> Iterator[tuple[str, type[Task]]]:
    for name, task in SUITES.items():
        yield name, getattr(importlib.import_module(f"offtrail.envs.suites.{name}"), task)


def suite_of(id: str) -> type[Task]:
    return next(task for _, task in suites() if task.claims(id))


def env_name(env: Any) -> str:
    """How a config records an env."""
    if isinstance(env, str | os.PathLike):
        return os.fspath(env)
    if not callable(env):
        raise InputError(f"Give an env's id or a function that makes an env, not a {type(env).__name__}.")
    return object_label(env)


def find_task(env: str | Callable[..., Any] | Task, options: Mapping[str, Any] | None = None) -> Task:
    """The task for a Gymnasium id, `module:Id`, a maze file, or a function that makes an env."""
    if isinstance(env, Task):
        return env
    if callable(env):
        from offtrail.envs.suites.gymnasium import FunctionTask

        return FunctionTask(env, options or {})
    name = env_name(env)
    return suite_of(name)(name, options or {})


def make(env: str, num_envs: int = 1, seed: int = 0, *, threads: int = 1, **options: Any) -> VectorEnv:
    """A seeded Gymnasium vector env: compiled where offtrail has the task, else through its simulator.

    Args:
        env: A Gymnasium id, `module:Id` for your own, or the path of a maze file.
        num_envs: How many copies step together.
        seed: Decides the episodes, unless `reset` is given another.
        threads: How many cores a slow simulator may use.
        options: Keywords for the env.
    """
    num_envs = check_num_envs(num_envs)
    seed = derive_seed(seed, "envs")
    envs = find_task(env, options).make(num_envs, seed, threads=threads)
    try:
        envs.reset(seed=seed)
    except BaseException:
        envs.close()
        raise
    return envs
