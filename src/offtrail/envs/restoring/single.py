"""Replaying, stepping and copying one Gymnasium env. These functions run in the process that holds it."""

import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import iterate

from offtrail.core.errors import InputError, describe_error
from offtrail.core.values import from_bytes, to_bytes
from offtrail.envs import generators, saving
from offtrail.envs.groups import has_masks, with_mask
from offtrail.envs.restoring.copier import Copier
from offtrail.envs.restoring.faults import NotCopyable

Env = gym.Env[Any, Any]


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


def guarded(env: Env, request: tuple[Callable[[Env, Any], Any], Any] | None) -> Any:
    """The result of a function and its argument, or a `Failure`. Raising would spoil the other envs."""
    try:
        return request and request[0](env, request[1])
    except (Exception, SystemExit) as error:
        return Failure(describe_error(error), traceback.format_exc())


def _first(info: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _first(values) if isinstance(values, dict) else values[0]
        for key, values in info.items()
        if not key.startswith("_")
    }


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


def copying_fault(env: Env, in_use: bool = True) -> str:
    """Why the env's state cannot be copied, or "". Only a check against replay shows that copies are right.

    The first use of this, or of the functions below, may reset an env. One that is `in_use` is put back.
    """
    if isinstance(env, RenewedEnv):
        return "It repeats itself only when it is new."
    try:
        _copier(env, in_use)
    except NotCopyable as fault:
        return str(fault)
    return ""


def copy_state(env: Env, beside: Any = None) -> bytes:
    """The env's state and the caller's value, for any env of the same task in any process."""
    copier = _copier(env)
    return copier.copy(beside) if copier else to_bytes((saving.get_state(env), beside), "Its state_dict")


def set_state(env: Env, state: bytes, steps_left: int | None = None) -> Any:
    """The inverse of `copy_state`. With `steps_left`, Gymnasium's time limits leave that many."""
    if copier := _copier(env, in_use=False):
        beside = copier.put(state)
    else:
        own, beside = from_bytes(state)
        saving.set_state(env, own)
    if steps_left is not None:
        for limit in saving.time_limits(env) + (copier.time_limits if copier else []):
            limit._elapsed_steps = max(0, limit._max_episode_steps - steps_left)
    return beside


def leave_out_history(env: Env, request: tuple[int, Any]) -> int:
    """Keep out of states what differs between two replays, such as logs and counters. Gives the steps."""
    if (copier := _copier(env)) is None:
        return 0
    steps, found = 0, []
    for _ in range(2):
        steps += abs(replay(env, request)[3])
        found.append(copier.places())
    copier.leave([place for place, value in found[1].items() if found[0].get(place) != value])
    return steps


def _copier(env: Env, in_use: bool = True) -> Copier | None:
    """None if its `state_dict` will do. The env keeps its copier, or the reason why it has none."""
    kept, name = vars(env), generators.COPIER
    if name not in kept:
        if saving.is_covered(env):
            return None
        try:
            kept[name] = Copier(env, in_use)
        except Exception as error:  # if the env's own reset raised, a replay will report it
            kept[name] = str(error) if isinstance(error, NotCopyable) else describe_error(error)
    if isinstance(kept[name], str):
        raise NotCopyable(kept[name])
    return kept[name]


def find_cause(env: Env, request: tuple[int, Any]) -> tuple[str, bool]:
    """Why it does not repeat a seed and actions, and whether it still might in a new env that runs alone."""
    seed, shared, fix = request[0], generators.global_generators(), "use self.np_random in its place."

    def states_after(actions: Any) -> dict[str, bytes]:
        replay(env, (seed, actions))
        own = {name: each for name, each in generators.own_generators(env).items() if "_space." not in name}
        return {name: to_bytes(generators.get_state(each)) for name, each in (shared | own).items()}

    first, played, second = map(states_after, ((), request[1], ()))
    unseeded = [name for name in first if first[name] != second.get(name)]
    for name in (name for name in shared if name in unseeded):
        return f"It draws from {name}, which reset does not seed: {fix}", False
    if "self._np_random" in unseeded:
        return "Its reset ignores the seed: call super().reset(seed=seed).", False
    for name in unseeded:
        return f"Its reset does not seed its generator {name}: {fix}", False
    for name in (name for name in shared if played[name] != first[name]):
        return f"It draws from {name}, which its copies share: {fix}", True
    return "It may keep something from earlier episodes, share it with its copies, or read the time.", True
