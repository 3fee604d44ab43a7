"""The single envs that one process steps, and the arrays into which they write their observations."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium as gym
import numpy as np

from offtrail.core.arrays import as_array
from offtrail.core.errors import InputError
from offtrail.core.parts import Path, label_of
from offtrail.envs.infos import copied

MakeOne = Callable[[], gym.Env[Any, Any]]
_INT64 = np.dtype(np.int64)
_MUTABLE = (np.ndarray, dict, list, tuple)
_ARRAYS = (gym.spaces.Box, gym.spaces.Discrete, gym.spaces.MultiDiscrete, gym.spaces.MultiBinary)


class ObservationBuffer:
    """The observations of `count` envs: an array for each leaf of the space that has a shape.

    With a `file`, the arrays are memory that every process which maps that file shares.
    """

    def __init__(self, space: gym.Space[Any], count: int, file: str | None = None) -> None:
        self._space = space
        leaves = dict(_leaves(space, ()))
        shaped: dict[Path, Any] = {path: leaf for path, leaf in leaves.items() if isinstance(leaf, _ARRAYS)}
        self.unshaped = [path for path in leaves if path not in shaped]  # text, graphs and sequences
        sizes = [count * math.prod(leaf.shape) * np.dtype(leaf.dtype).itemsize for leaf in shaped.values()]
        starts = np.cumsum([0, *(-(-size // 64) * 64 for size in sizes)]).tolist()
        total = starts[-1] + 1
        memory = np.zeros(total, np.uint8) if file is None else np.memmap(file, np.uint8, "r+", shape=total)
        self.arrays: dict[Path, np.ndarray] = {
            path: np.ndarray((count, *leaf.shape), leaf.dtype, memory, start)
            for (path, leaf), start in zip(shaped.items(), starts, strict=False)
        }
        self._targets = [(path, array, array.dtype, array.shape[1:]) for path, array in self.arrays.items()]

    def write(self, i: int, observation: Any) -> list[Any]:
        """Store env i's observation, and return those of its leaves that no array can hold."""
        for path, array, dtype, shape in self._targets:
            value = _at(observation, path) if path else observation
            if type(value) is int:
                fits = dtype is _INT64 and not shape
            else:
                fits = getattr(value, "dtype", None) is dtype and value.shape == shape
            array[i] = value if fits else _converted(value, array, path, i)
        return [copied(_at(observation, path)) for path in self.unshaped] if self.unshaped else []

    def read(self, unshaped: Sequence[Sequence[Any]]) -> Any:
        """A copy of the observations as Gymnasium batches them, given what `write` returned for each env."""
        if () in self.arrays:
            return self.arrays[()].copy()
        leaves: dict[Path, Any] = {path: array.copy() for path, array in self.arrays.items()}
        if self.unshaped:
            leaves.update(zip(self.unshaped, zip(*unshaped, strict=True), strict=True))
        return _nested(self._space, leaves, ())


class EnvGroup:
    """The envs `first`, `first + 1`, ... of a vector env. Each is reset in the step that ends its episode."""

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

    def attach(self, num_envs: int, file: str | None) -> None:
        self.buffer = ObservationBuffer(self.spaces()[0], num_envs, file)

    def reset(self, requests: Sequence[dict[str, Any] | None]) -> list[tuple[Any, ...] | None]:
        """Reset each env that has keywords for it. Gives its info and unshaped leaves."""
        results: list[tuple[Any, ...] | None] = [None] * len(self.envs)
        for i, keywords in enumerate(requests):
            if keywords is not None:
                observation, info = self.envs[i].reset(**keywords)
                info = with_mask(self.envs[i], info, self._masked[i])
                results[i] = info, self.buffer.write(self._first + i, observation)
        return results

    def step(self, actions: Sequence[Any]) -> list[tuple[Any, ...]]:
        """For each env: reward, terminated, truncated, info and unshaped leaves."""
        results, write = [], self.buffer.write
        for i, (env, action) in enumerate(zip(self.envs, actions, strict=True)):
            observation, reward, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                info = with_mask(env, info, self._masked[i] and not terminated)
                last = {"final_obs": copied(observation), "final_info": info}
                observation, info = env.reset()
                info = with_mask(env, info, self._masked[i]) | last
            elif info or self._masked[i]:
                info = with_mask(env, info, self._masked[i])
            results.append((reward, terminated, truncated, info, write(self._first + i, observation)))
        return results

    def each(self, values: Sequence[Any], function: Callable[[Any, Any], Any]) -> list[Any]:
        return [function(env, value) for env, value in zip(self.envs, values, strict=True)]

    def apply(self, i: int, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(self.envs[i - self._first], *arguments)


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


def _children(space: gym.Space[Any]) -> dict[Any, gym.Space[Any]] | None:
    if isinstance(space, gym.spaces.Dict):
        return dict(space.items())
    return dict(enumerate(space)) if isinstance(space, gym.spaces.Tuple) else None


def _leaves(space: gym.Space[Any], path: Path) -> list[tuple[Path, Any]]:
    if (children := _children(space)) is None:
        return [(path, space)]
    return [leaf for key, child in children.items() for leaf in _leaves(child, (*path, key))]


def _nested(space: gym.Space[Any], leaves: dict[Path, Any], path: Path) -> Any:
    if (children := _children(space)) is None:
        return leaves[path]
    nested = {key: _nested(child, leaves, (*path, key)) for key, child in children.items()}
    return nested if isinstance(space, gym.spaces.Dict) else tuple(nested.values())


def _at(observation: Any, path: Path) -> Any:
    try:
        for key in path:
            observation = observation[key]
    except (KeyError, IndexError, TypeError):
        raise InputError(
            f"The env's observation{label_of(path)} is missing, though its space declares it."
        ) from None
    return observation


def _converted(value: Any, array: np.ndarray, path: Path, i: int) -> Any:
    """A leaf in the shape and dtype of its space. NumPy would broadcast, wrap or truncate in silence."""
    name = f"observation{label_of(path)} of env {i}"
    given, shape = as_array(value, f"The {name}"), array.shape[1:]
    if given.shape != shape and not given.size == math.prod(shape) == 1:
        raise InputError(f"The {name} should have the shape {shape}, but has {given.shape}.")
    if np.can_cast(given.dtype, array.dtype, "same_kind" if array.dtype.kind == "f" else "safe"):
        return given.reshape(shape)
    with np.errstate(invalid="ignore"):
        cast = given.astype(array.dtype).reshape(shape)
    if not (cast == given).all():
        raise InputError(
            f"The {name} holds values that its space's dtype, {array.dtype}, cannot. "
            "Declare a dtype that fits them."
        )
    return cast
