"""Copying an env through its own `state_dict` and `load_state_dict`."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from offtrail.core.values import from_bytes, to_bytes
from offtrail.envs.restoring import generators
from offtrail.envs.restoring.holders import Holder
from offtrail.envs.saving import has_state

_TRANSPARENT = (OrderEnforcing, PassiveEnvChecker, TimeLimit)  # what `gym.make` adds


def layers(env: Any) -> Iterator[Any]:
    """The env's wrappers from the outside in, then the env itself."""
    yield env
    while isinstance(env, gym.Wrapper):
        yield (env := env.env)


def time_limits(env: Any) -> list[Any]:
    return [layer for layer in layers(env) if isinstance(layer, TimeLimit)]


def covering(env: Any) -> Any:
    """The layer whose `state_dict` covers the whole env, or None. Another wrapper may hold state too."""
    for layer in layers(env):
        if has_state(layer):
            return layer
        if type(layer) not in _TRANSPARENT:
            return None
    return None


def copy(env: Any, beside: Any = None) -> bytes:
    """The env's own state, its random generator's, the clocks of its time limits, and the caller's value."""
    clocks = [limit._elapsed_steps for limit in time_limits(env)]
    state = covering(env).state_dict(), generators.get_state(env.np_random), clocks
    return to_bytes((state, beside), "Its state_dict")


def put(env: Any, state: bytes) -> Any:
    (own, random, clocks), beside = from_bytes(state)
    covering(env).load_state_dict(own)
    generators.set_state(env.np_random, random)
    for limit, clock in zip(time_limits(env), clocks, strict=True):
        limit._elapsed_steps = clock
    return beside


class OwnState(Holder):
    """An env with a `state_dict`, inside one that has none."""

    def read(self) -> bytes:
        return copy(self.live)

    def write(self, contents: bytes) -> None:
        put(self.live, contents)
