"""Starting the episodes of training envs at chosen places."""

import sys
from typing import Any

import numpy as np

from offtrail.core.errors import InputError
from offtrail.envs import generators
from offtrail.envs.groups import batch_observations
from offtrail.envs.infos import batch_infos
from offtrail.envs.restoring import single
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

    def begin(self, env: int, seed: int) -> Started:
        """Start the episode that `reset(seed=seed)` starts in an env alone.

        A simulator repeats the episode's later random draws until `refresh`. A compiled grid keeps its own.
        """
        count, alone = self._envs.num_envs, np.arange(self._envs.num_envs) == env
        if self._compiled:
            self.place(env, self._envs.first_state(seed))
            return *self._envs.observe(), alone  # type: ignore[return-value]
        observation, info = self._envs.apply(env, _begin, seed)
        observations = batch_observations(self._envs.single_observation_space, [observation] * count)
        return observations, batch_infos([info if own else None for own in alone]), alone

    def refresh(self, env: int) -> None:
        """Give an env that `begin` started new random draws for the rest of its episode."""
        if not self._compiled:
            self._envs.apply(env, _refresh)

    def copy(self, env: int, masks: np.ndarray | None) -> Any:
        """An env's state, for `place`. `masks` are the legal actions of all envs."""
        if self._compiled:
            return self._envs.copy_states(np.array([env]))[0]
        return self._envs.apply(env, single.copy_state, None if masks is None else masks[env].tobytes())

    def place(self, env: int, state: Any, steps_left: int | None = None) -> np.ndarray | None:
        """Go on from a restorer's copy, with new random draws. Returns the legal actions, if it names them.

        `steps_left` moves the time limit, unless a user's env counts its steps by itself.
        """
        if self._compiled:
            self._envs.set_states(np.array([env]), state[None], exact=False, steps_left=steps_left)
            return None
        mask = self._envs.apply(env, _place, state, steps_left)
        return None if mask is None else np.frombuffer(mask, bool)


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


def _place(env: Any, state: bytes, steps_left: int | None) -> bytes | None:
    seed = _next_seed(env)
    mask = single.set_state(env, state, steps_left)
    generators.refresh(env, seed)
    return mask
