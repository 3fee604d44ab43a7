"""Starting the episodes of training envs at chosen places."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from offtrail.core.actions import ActionCodec
from offtrail.core.errors import InputError
from offtrail.envs.groups import ObservationBuffer
from offtrail.envs.infos import batch_infos, copied
from offtrail.envs.restoring import single
from offtrail.envs.simulators import SimulatorVectorEnv
from offtrail.envs.task import Task

Started = tuple[Any, dict[str, Any], np.ndarray]
"""Observations and info that cover all envs, and the mask of those to which they apply."""


class Starts:
    """Puts single envs of a vector env at the start of a seed's episode, or at a copied state.

    Later episodes of those envs are new ones again: they do not continue the seed's random stream.

    Attributes:
        copies: Whether `along` and `place` work.
    """

    def __init__(self, task: Task, envs: Any) -> None:
        self._task, self._envs = task, envs
        self._compiled = hasattr(envs, "copy_states")
        if not self._compiled and not isinstance(envs, SimulatorVectorEnv):
            raise InputError(
                f"The envs of a {type(envs).__name__} cannot be started one by one. "
                "Give an id, or a function that makes a single env."
            )
        self.copies = self._compiled or envs.apply(0, single.can_copy)
        self._codec = ActionCodec(envs.single_action_space)

    def begin(self, indices: Sequence[int], seeds: Sequence[int]) -> Started:
        """Start the episodes that `reset(seed=...)` starts in an env alone.

        A simulator also repeats the episode's later random draws. A compiled grid keeps its own stream.
        """
        if not self._compiled:
            pairs = zip(indices, seeds, strict=True)
            return self._batch(indices, [self._envs.apply(int(i), _begin, int(seed)) for i, seed in pairs])
        return self.place(indices, [self._envs.first_state(int(seed)) for seed in seeds])

    def along(self, path: Any, stride: int = 1) -> list[Any]:
        """The states before steps 0, `stride`, ... of a path, which is replayed in an env of its own."""
        actions = self._codec.unpack(path.actions)
        with self._task.closing(self._task.make(1, 0)) as envs:
            if isinstance(envs, SimulatorVectorEnv):
                return envs.apply(0, _along, path.seed, actions, stride)
            return _along_compiled(envs, path.seed, actions)[::stride]

    def place(self, indices: Sequence[int], states: Sequence[Any], steps_left: int | None = None) -> Started:
        """Go on from states of `along`, with the env's own random draws.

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


def _begin(env: Any, seed: int) -> tuple[Any, Any]:
    """Reset with `seed`, and have the next reset take a seed from the env's own stream."""
    pending = vars(env).pop("reset", None)
    next_seed = int((pending.random if pending else env.np_random).integers(2**31))
    observation, info, *_ = single.replay(env, (seed, ()))
    env.reset = _Reseeding(env, np.random.default_rng(next_seed))
    return observation, info


class _Reseeding:
    """Stands in for an env's `reset` for one call."""

    def __init__(self, env: Any, random: np.random.Generator) -> None:
        self._env, self.random = env, random

    def __call__(self, *, seed: int | None = None, options: Any = None) -> Any:
        del self._env.reset
        return self._env.reset(
            seed=int(self.random.integers(2**31)) if seed is None else seed, options=options
        )


def _along(env: Any, seed: int, actions: np.ndarray, stride: int) -> list[Any]:
    observation, info, *_ = single.replay(env, (seed, ()))
    states = []
    for t, action in enumerate(actions):
        if t % stride == 0:
            states.append((single.copy_state(env), copied(observation), copied(info)))
        observation, *_, info = single.step(env, action)
    return states


def _along_compiled(envs: Any, seed: int, actions: np.ndarray) -> list[np.ndarray]:
    first, states = np.arange(1), []
    envs.set_states(first, envs.first_state(seed)[None])
    for action in actions:
        states.append(envs.copy_states(first)[0])
        envs.step_without_reset(first, np.array([action], np.int64))
    return states


def _place(env: Any, saved: tuple[Any, ...], steps_left: int | None) -> tuple[Any, Any]:
    (own, _, clocks), observation, info = saved
    single.set_state(env, (own, env.np_random.bit_generator.state, clocks), steps_left)
    return observation, info
