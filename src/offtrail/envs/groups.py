"""The single envs that one process steps, and the batching of their observations."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium as gym
import numpy as np

from offtrail.core.arrays import as_array
from offtrail.core.errors import InputError
from offtrail.core.parts import Path, label_of
from offtrail.core.spaces import ARRAY_SPACES, map_space
from offtrail.envs.infos import copied

MakeOne = Callable[[], gym.Env[Any, Any]]
_MUTABLE = (np.ndarray, dict, list, tuple)


class EnvGroup:
    """The envs `first`, `first + 1`, ... of a vector env. Each is reset in the step that ends its episode.

    What it returns is copied at once, as envs may write to it again, or share it.
    """

    def __init__(self, make_one: MakeOne, first: int, count: int) -> None:
        self._first = first
        self.envs: list[gym.Env[Any, Any]] = []
        with ExitStack() as stack:
            for _ in range(count):
                self.envs.append(env := make_one())
                stack.callback(env.close)
                if (env.observation_space, env.action_space) != self.spaces():
                    raise InputError(
                        f"The envs must have equal spaces, but one has {self.spaces()} and another "
                        f"{(env.observation_space, env.action_space)}."
                    )
            self._masked = [has_masks(env) for env in self.envs]
            self._opened = stack.pop_all()

    def close(self) -> None:
        """Close every env once, even if one of them fails to."""
        self._opened.close()

    def spaces(self) -> tuple[gym.Space[Any], gym.Space[Any]]:
        return self.envs[0].observation_space, self.envs[0].action_space

    def reset(self, requests: Sequence[dict[str, Any] | None]) -> list[tuple[Any, ...] | None]:
        """Reset each env that has keywords for it. Gives its observation and info."""
        return [
            None if keywords is None else self._reset(i, **keywords) for i, keywords in enumerate(requests)
        ]

    def step(self, actions: Sequence[Any]) -> list[tuple[Any, ...]]:
        """For each env, the five results of `step`."""
        results = []
        for i, (env, action) in enumerate(zip(self.envs, actions, strict=True)):
            observation, reward, terminated, truncated, info = env.step(action)
            observation = copied(observation)
            if info or self._masked[i]:
                info = with_mask(env, info, self._masked[i] and not terminated)
            if terminated or truncated:
                last = {"final_obs": observation, "final_info": dict(info or {})}
                observation, info = self._reset(i)
                info |= last
            results.append((observation, reward, terminated, truncated, info))
        return results

    def each(self, values: Sequence[Any], function: Callable[[Any, Any], Any]) -> list[Any]:
        return [function(env, value) for env, value in zip(self.envs, values, strict=True)]

    def apply(self, i: int, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(self.envs[i - self._first], *arguments)

    def _reset(self, i: int, **keywords: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.envs[i].reset(**keywords)
        return copied(observation), with_mask(self.envs[i], info, self._masked[i])


def with_mask(env: gym.Env[Any, Any], info: Any, masked: bool) -> dict[str, Any]:
    """A copy of the env's info. If `masked`, it has what `action_masks()` gives as "action_mask"."""
    info = dict(info or {})
    if masked and "action_mask" not in info:
        masks = env.get_wrapper_attr("action_masks")
        info["action_mask"] = masks() if callable(masks) else masks
    for key, value in info.items():
        if isinstance(value, _MUTABLE):
            info[key] = copied(value)
    return info


def has_masks(env: gym.Env[Any, Any]) -> bool:
    """Whether the env has an `action_masks()` method."""
    try:
        env.get_wrapper_attr("action_masks")
    except AttributeError:
        return False
    return True


def batch_observations(space: gym.Space[Any], observations: Sequence[Any]) -> Any:
    """The observations of single envs as Gymnasium batches them, in new arrays of the space's dtypes."""

    def stacked(path: Path, leaf: Any) -> Any:
        values = [_at(observation, path) for observation in observations] if path else observations
        if not isinstance(leaf, ARRAY_SPACES):  # text, graphs and sequences
            return tuple(values)
        try:
            if (array := np.array(values)).dtype == leaf.dtype and array.shape[1:] == leaf.shape:
                return array
        except (TypeError, ValueError, RuntimeError):  # unequal shapes, or tensors on a device
            pass
        return np.array([_converted(value, leaf, path, i) for i, value in enumerate(values)], leaf.dtype)

    return map_space(stacked, space)


def _at(observation: Any, path: Path) -> Any:
    try:
        for key in path:
            observation = observation[key]
    except (KeyError, IndexError, TypeError):
        raise InputError(
            f"The env's observation{label_of(path)} is missing, though its space declares it."
        ) from None
    return observation


def _converted(value: Any, space: Any, path: Path, i: int) -> Any:
    """A leaf in the shape and dtype of its space. NumPy would broadcast, wrap or truncate in silence."""
    name = f"observation{label_of(path)} of env {i}"
    given, shape = as_array(value, f"The {name}"), space.shape
    if given.shape != shape and not given.size == math.prod(shape) == 1:
        raise InputError(f"The {name} should have the shape {shape}, but has {given.shape}.")
    if np.can_cast(given.dtype, space.dtype, "same_kind" if space.dtype.kind == "f" else "safe"):
        return given.reshape(shape)
    with np.errstate(invalid="ignore"):
        cast = given.astype(space.dtype).reshape(shape)
    if not (cast == given).all():
        raise InputError(
            f"The {name} holds values that its space's dtype, {space.dtype}, cannot. "
            "Declare a dtype that fits them."
        )
    return cast
