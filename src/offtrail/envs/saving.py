"""An env's own `state_dict`, for a search's copies and for checkpoints.

A state that cannot be saved or loaded never stops a run.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from offtrail.core.errors import Notice
from offtrail.core.values import from_bytes, to_bytes
from offtrail.envs import generators

_ADDED_BY_MAKE = OrderEnforcing, PassiveEnvChecker, TimeLimit


def layers(env: Any) -> Iterator[Any]:
    """The env's wrappers from the outside in, then the env itself."""
    yield env
    while isinstance(env, gym.Wrapper | VectorWrapper):
        yield (env := env.env)


def time_limits(env: Any) -> list[Any]:
    return [layer for layer in layers(env) if isinstance(layer, TimeLimit)]


def has_state(env: Any) -> bool:
    return hasattr(env, "state_dict") and hasattr(env, "load_state_dict")


def _holder(env: Any) -> Any:
    """The outermost layer that has a state, or None."""
    return next(filter(has_state, layers(env)), None)


def is_covered(env: Any) -> bool:
    """Whether `get_state` gives all of its state. A wrapper that `gym.make` did not add may hold more."""
    return has_state(next(layer for layer in layers(env) if type(layer) not in _ADDED_BY_MAKE))


def get_state(env: Any) -> tuple[Any, ...]:
    """Its `state_dict`, the state of its `np_random`, and the clocks of its time limits."""
    random = env.np_random  # Gymnasium's vector envs only show those of their envs, in a tuple
    clocks = [limit._elapsed_steps for limit in time_limits(env)]
    return _holder(env).state_dict(), None if type(random) is tuple else generators.get_state(random), clocks


def set_state(env: Any, state: tuple[Any, ...]) -> None:
    own, random, clocks = state
    _holder(env).load_state_dict(own)
    if random is not None:
        generators.set_state(env.np_random, random)
    for limit, clock in zip(time_limits(env), clocks, strict=False):
        limit._elapsed_steps = clock


def save_env(env: Any, _: Any = None) -> bytes | str | None:
    """The env's state. Text says why it cannot be saved, and None that it has none."""
    try:
        return None if _holder(env) is None else to_bytes(get_state(env), "Its state_dict")
    except Exception as error:
        return str(error) or repr(error)


def load_env(env: Any, saved: bytes) -> bool | str:
    """Whether the open episode goes on, which it does only for an env without wrappers; or the fault."""
    try:
        if save_env(env) is not None:  # saving also shows which factories its defaultdicts have
            set_state(env, from_bytes(saved))
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return has_state(env)


class Reporter:
    """Tells the user once why the envs' states are left out."""

    def __init__(self) -> None:
        self._told = False

    def saved(self, results: list[Any]) -> bool:
        """Whether these results of `save_env` are all states."""
        self._tell(results, "The run is saved without the env's state, so `resume` will start new episodes.")
        return all(isinstance(result, bytes) for result in results)

    def loaded(self, results: list[Any]) -> bool:
        """Whether these results of `load_env` let every episode go on."""
        self._tell(results, "The env's saved state did not load, so the run goes on with new episodes.")
        return all(result is True for result in results)

    def _tell(self, results: list[Any], consequence: str) -> None:
        faults = [result for result in results if isinstance(result, str)]
        if faults and not self._told:
            self._told = True
            warnings.warn(f"{consequence} {faults[0]}", Notice, stacklevel=2)


class SavedVectorEnv(VectorWrapper):
    """A user's vector env, whose state is kept as that of a single env is."""

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self._reporter = Reporter()

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("env"), name)

    def state_dict(self) -> Any:
        state = save_env(self.env)
        return state if self._reporter.saved([state]) else None

    def load_state_dict(self, state: Any) -> bool:
        return self._reporter.loaded([load_env(self.env, state)])


def savable(envs: VectorEnv) -> VectorEnv:
    """A vector env from a user's function, with a state that any checkpoint can hold."""
    holder = _holder(envs)
    ours = holder is None or type(holder).__module__.startswith("offtrail.")
    return envs if ours else SavedVectorEnv(envs)
