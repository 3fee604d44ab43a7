"""The last observation of an episode, where the env resets in the step that ends it."""

import copy
import functools
from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium as gym

from offtrail.core.arrays import map_leaves

KEYS = ("final_obs", "final_observation", "terminal_observation")  # Gymnasium 1; 0.29 and ManiSkill; SB3


def last_observations(info: Any) -> Any:
    """What an info dict holds under one of the usual keys, or None."""
    if isinstance(info, Mapping):
        return next((info[key] for key in KEYS if key in info), None)
    return None


def last_observation(info: Any, env: int) -> Any:
    """That of one env, from a vector env's dict or list of dicts. None if the env gave none."""
    if isinstance(info, list | tuple):
        return last_observations(info[env]) if env < len(info) else None
    return map_leaves(lambda batch: batch[env], last_observations(info))


def protect_last_observations(envs: Iterable[gym.Env[Any, Any]]) -> None:
    """Make each env return a copy of an episode's last observation.

    Gymnasium and SB3 keep that observation while they reset the env, and an env that reuses its buffer
    overwrites it. The envs are not wrapped, since users reach into `venv.envs` and expect their own.
    """
    for env in envs:
        vars(env).setdefault("step", functools.partial(_step_and_copy, env))


def _step_and_copy(env: gym.Env[Any, Any], action: Any) -> tuple[Any, ...]:
    result = type(env).step(env, action)
    return (copy.deepcopy(result[0]), *result[1:]) if result[2] or result[3] else result
