"""Replaying, stepping and copying one Gymnasium env. These functions run in the process that holds it."""

import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import iterate
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from offtrail.core.errors import InputError, describe_error
from offtrail.core.values import from_bytes, to_bytes
from offtrail.envs.groups import has_masks, with_mask
from offtrail.envs.restoring import generators
from offtrail.envs.saving import has_state

Env = gym.Env[Any, Any]
_TRANSPARENT = (OrderEnforcing, PassiveEnvChecker, TimeLimit)  # what `gym.make` adds


class OnlyEnv(gym.Env[Any, Any]):
    """A vector env of one, as a single env."""

    def __init__(self, envs: VectorEnv) -> None:
        if envs.num_envs != 1:
            raise InputError(
                f"A search restores each env by itself, which a vector env of {envs.num_envs} does not "
                "allow. Give a function that makes a single env."
            )
        self._envs = envs
        self.observation_space, self.action_space = envs.single_observation_space, envs.single_action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        observations, info = self._envs.reset(seed=seed)
        return next(iterate(self._envs.observation_space, observations)), _first(info)

    def step(self, action: Any) -> tuple[Any, ...]:  # type: ignore[override]
        observations, rewards, terminateds, truncateds, batched = self._envs.step(np.asarray(action)[None])
        observation, info = next(iterate(self._envs.observation_space, observations)), _first(batched)
        if (terminateds[0] or truncateds[0]) and "final_obs" in info:
            observation, info = info["final_obs"], info.get("final_info", {})
        return observation, rewards[0], terminateds[0], truncateds[0], info

    def close(self) -> None:
        self._envs.close()


class RenewedEnv(OnlyEnv):
    """Has a new env for each episode, so that nothing is left from the last."""

    def __init__(self, make: Callable[[], VectorEnv]) -> None:
        super().__init__(make())
        self._make = make

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._envs.close()
        self._envs = self._make()
        return super().reset(seed=seed)


class Failure(NamedTuple):
    message: str
    traceback: str


def attempt(function: Callable[[Env, Any], Any], env: Env, value: Any) -> Any:
    """What `function` returns, or a `Failure`. An exception would leave the other envs unusable."""
    try:
        return function(env, value)
    except (Exception, SystemExit) as error:
        return Failure(describe_error(error), traceback.format_exc())


def _first(info: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _first(values) if isinstance(values, dict) else values[0]
        for key, values in info.items()
        if not key.startswith("_")
    }


def layers(env: Env) -> Iterator[Any]:
    """The env's wrappers from the outside in, then the env itself."""
    yield env
    while isinstance(env, gym.Wrapper):
        yield (env := env.env)


def replay(env: Env, request: tuple[int, Any]) -> tuple[Any, dict[str, Any], float, int]:
    """Reset with a seed and take actions: the observation, info, return and steps, negated if it ended."""
    seed, actions = request
    (observation, info), score, steps = env.reset(seed=seed), 0.0, 0
    for action in actions:
        observation, reward, terminated, truncated, info = env.step(action)
        score, steps = score + _number(reward), steps + 1
        if terminated or truncated:
            return observation, dict(info or {}), score, -steps
    return observation, with_mask(env, info, has_masks(env)), score, steps


def step(env: Env, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
    observation, reward, terminated, truncated, info = env.step(action)
    info = with_mask(env, info, not (terminated or truncated) and has_masks(env))
    return observation, _number(reward), bool(terminated), bool(truncated), info


def _number(reward: Any) -> float:
    return float(reward.item() if isinstance(reward, np.ndarray) else reward)


def copier(env: Env) -> Any:
    """The layer whose `state_dict` covers the whole env, or None. Another wrapper may hold state too."""
    for layer in layers(env):
        if has_state(layer):
            return layer
        if type(layer) not in _TRANSPARENT:
            return None
    return None


def can_copy(env: Env, _: Any = None) -> bool:
    return copier(env) is not None


def copy_state(env: Env, beside: Any = None) -> bytes:
    """The env's own state, its random generator's, the clocks of its time limits, and the caller's value."""
    clocks = [layer._elapsed_steps for layer in layers(env) if isinstance(layer, TimeLimit)]
    state = copier(env).state_dict(), generators.get_state(env.np_random), clocks
    return to_bytes((state, beside), "Its state_dict")


def set_state(env: Env, state: bytes, steps_left: int | None = None) -> Any:
    """The inverse of `copy_state`. With `steps_left`, Gymnasium's time limits leave that many."""
    (own, random, clocks), beside = from_bytes(state)
    copier(env).load_state_dict(own)
    generators.set_state(env.np_random, random)
    limits: list[Any] = [layer for layer in layers(env) if isinstance(layer, TimeLimit)]
    for limit, clock in zip(limits, clocks, strict=True):
        limit._elapsed_steps = clock if steps_left is None else max(0, limit._max_episode_steps - steps_left)
    return beside
