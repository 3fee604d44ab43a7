"""Starting the episodes of training envs at chosen places."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from offtrail.core.actions import ActionCodec
from offtrail.core.errors import InputError
from offtrail.envs.groups import ObservationBuffer
from offtrail.envs.infos import batch_infos
from offtrail.envs.restoring import generators, single
from offtrail.envs.simulators import SimulatorVectorEnv
from offtrail.envs.task import Task

Started = tuple[Any, dict[str, Any], np.ndarray]
"""Observations and info that cover all envs, and the mask of those to which they apply."""


class Starts:
    """Puts single envs of a vector env at the start of a seed's episode, or at a copied state.

    Later episodes of those envs are new ones again: they do not continue the seed's random stream.
    """

    def __init__(self, task: Task, envs: Any) -> None:
        self._task, self._envs = task, envs
        self._compiled = hasattr(envs, "copy_states")
        self._codec = ActionCodec(envs.single_action_space)

    def check(self) -> None:
        """Raise unless these envs can be started one by one, on paths that are found in others."""
        if self._task.reuses_env:
            raise InputError(
                "The function returns the same env in every call, but a search needs envs of its own. "
                "Make it build a new env each time."
            )
        if not self._compiled and not isinstance(self._envs, SimulatorVectorEnv):
            raise InputError(
                f"The envs of this task step together in a {type(self._envs).__name__}, where one alone "
                "cannot be started on a search's path."
            )

    def begin(self, indices: Sequence[int], seeds: Sequence[int]) -> Started:
        """Start the episodes that `reset(seed=...)` starts in an env alone.

        A simulator repeats the episode's later random draws until `refresh`. A compiled grid keeps its own.
        """
        if not self._compiled:
            pairs = zip(indices, seeds, strict=True)
            return self._batch(indices, [self._envs.apply(int(i), _begin, int(seed)) for i, seed in pairs])
        return self.place(indices, [self._envs.first_state(int(seed)) for seed in seeds])

    def refresh(self, index: int) -> None:
        """Give an env that `begin` started new random draws for the rest of its episode."""
        if not self._compiled:
            self._envs.apply(index, _refresh)

    def along(self, path: Any, stride: int = 1, most_bytes: float = np.inf) -> list[Any]:
        """The states before steps 0, `stride`, ... of a path, which is replayed in an env of its own.

        There are none if they cannot all be copied, or would take more than `most_bytes`.
        """
        request = path.seed, self._codec.unpack(path.actions), stride
        with self._task.closing(self._task.make(1, 0)) as envs:
            if isinstance(envs, SimulatorVectorEnv):
                return envs.apply(0, _fitting, _along, request, most_bytes)
            return _fitting(envs, _along_compiled, request, most_bytes)

    def place(self, indices: Sequence[int], states: Sequence[Any], steps_left: int | None = None) -> Started:
        """Go on from states of `along`, with new random draws.

        `steps_left` moves the time limit, unless a user's env counts its steps by itself.
        """
        if not self._compiled:
            pairs = zip(indices, states, strict=True)
            return self._batch(
                indices, [self._envs.apply(int(i), _place, own, steps_left) for i, own in pairs]
            )
        self._envs.set_states(np.asarray(indices), np.stack(states), exact=False, steps_left=steps_left)
        observations, info = self._envs.observe()
        return observations, info, self._mask(indices)

    def _mask(self, indices: Sequence[int]) -> np.ndarray:
        mask = np.zeros(self._envs.num_envs, bool)
        mask[np.asarray(indices)] = True
        return mask

    def _batch(self, indices: Sequence[int], results: list[tuple[Any, Any]]) -> Started:
        count, given = self._envs.num_envs, dict(zip(map(int, indices), results, strict=True))
        buffer = ObservationBuffer(self._envs.single_observation_space, count)
        unshaped = [buffer.write(i, given.get(i, results[0])[0]) for i in range(count)]
        info = batch_infos([given[i][1] if i in given else None for i in range(count)])
        return buffer.read(unshaped), info, self._mask(indices)


def size_of(state: Any) -> int:
    """The memory that a copied state takes."""
    return state.nbytes if isinstance(state, np.ndarray) else sys.getsizeof(state)


def _begin(env: Any, seed: int) -> tuple[Any, Any]:
    """Reset with `seed`, and have the next reset take a seed from the env's own stream."""
    next_seed = _next_seed(env)
    vars(env).pop("reset", None)
    with generators.keeping_global_generators():
        observation, info, *_ = single.replay(env, (seed, ()))
    env.reset = _Reseeding(env, np.random.default_rng(next_seed))
    return observation, info


def _next_seed(env: Any) -> int:
    pending = vars(env).get("reset")
    return generators.draw_seed(pending.random if isinstance(pending, _Reseeding) else env.np_random)


def _refresh(env: Any) -> None:
    generators.refresh(env, _next_seed(env))


class _Reseeding:
    """Stands in for an env's `reset` for one call."""

    def __init__(self, env: Any, random: np.random.Generator) -> None:
        self._env, self.random = env, random

    def __call__(self, *, seed: int | None = None, options: Any = None) -> Any:
        del self._env.reset
        return self._env.reset(
            seed=int(self.random.integers(2**31)) if seed is None else seed, options=options
        )


def _fitting(env: Any, along: Callable[..., Iterator[Any]], request: Any, most_bytes: float) -> list[Any]:
    states = []
    for state in along(env, *request):
        most_bytes -= size_of(state)
        if most_bytes < 0 or type(state) is single.Failure:
            return []
        states.append(state)
    return states


def _along(env: Any, seed: int, actions: np.ndarray, stride: int) -> Iterator[Any]:
    observation, info, *_ = single.replay(env, (seed, ()))
    for t, action in enumerate(actions):
        if t % stride == 0:
            yield single.attempt(single.copy_state, env, (observation, info))
        observation, *_, info = single.step(env, action)


def _along_compiled(envs: Any, seed: int, actions: np.ndarray, stride: int) -> Iterator[Any]:
    first = np.arange(1)
    envs.set_states(first, envs.first_state(seed)[None])
    for t, action in enumerate(actions):
        if t % stride == 0:
            yield envs.copy_states(first)[0]
        envs.step_without_reset(first, np.array([action], np.int64))


def _place(env: Any, state: bytes, steps_left: int | None) -> tuple[Any, Any]:
    seed = _next_seed(env)
    observation, info = single.set_state(env, state, steps_left)
    generators.refresh(env, seed)
    return observation, info
