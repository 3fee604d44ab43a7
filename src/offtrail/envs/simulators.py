"""A vector env for slow simulators: in this process, or shared out over worker processes."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from offtrail.core.errors import InputError, RunError
from offtrail.envs.workers import Worker

MakeOne = Callable[[], gym.Env[Any, Any]]


class _Group:
    """The envs of one process."""

    def __init__(self, make_one: MakeOne, count: int) -> None:
        self._envs = [make_one() for _ in range(count)]

    def each(self, function: Callable[[Any, Any], Any], values: Sequence[Any]) -> list[Any]:
        return [function(env, value) for env, value in zip(self._envs, values, strict=True)]


def _step(env: Any, action: Any) -> tuple[Any, ...]:
    observation, reward, terminated, truncated, info = env.step(action)
    if terminated or truncated:
        last = {"final_obs": observation, "final_info": info}
        observation, info = env.reset()
        info = info | last
    return observation, reward, terminated, truncated, info


def _reset(env: Any, seed: int | None) -> Any:
    return env.reset(seed=seed)


def _load(env: Any, state: dict[str, Any]) -> None:
    env.load_state_dict(state)


def _ask(env: Any, name: str) -> Any:
    """The env's attribute, or what its method gives; None if it has neither."""
    found = getattr(env, name, None)
    return found() if callable(found) else found


class SimulatorVectorEnv(VectorEnv):
    """Copies of an env with array observations, reset in the step that ends their episode.

    With `threads` above 1 they step in that many processes, with the same results; `make_one` must then
    be picklable. A process that fails or dies raises a `RunError`. If the env has `state_dict` and
    `load_state_dict`, so has this.
    """

    autoreset_mode = AutoresetMode.SAME_STEP

    def __init__(self, make_one: MakeOne, num_envs: int, threads: int = 1) -> None:
        self.num_envs = num_envs
        self.workers: list[Worker] = []
        self._broken = False
        if (count := min(threads, num_envs)) > 1:
            self._shares = list(pairwise(num_envs * i // count for i in range(count + 1)))
            for start, stop in self._shares:
                name = f"env {start}" if stop - start == 1 else f"envs {start} to {stop - 1}"
                self.workers.append(Worker(partial(_Group, make_one, stop - start), name))
        else:
            self._group = _Group(make_one, num_envs)
        self.single_observation_space = self._ask("observation_space")[0]
        self.single_action_space = self._ask("action_space")[0]
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.metadata = self._ask("metadata")[0] | {"autoreset_mode": self.autoreset_mode}
        self.render_mode = self._ask("render_mode")[0]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        refuse_options(options)
        seeds = [None if seed is None else seed + i for i in range(self.num_envs)]
        observations, infos = zip(*self._each(_reset, seeds), strict=True)
        return np.stack(observations), self._merge(infos)

    def step(self, actions: Any) -> tuple[Any, ...]:  # type: ignore[override]
        results = self._each(_step, checked_actions(self, actions))
        *arrays, infos = zip(*results, strict=True)
        return *map(np.array, arrays), self._merge(infos)

    def render(self) -> tuple[np.ndarray, ...]:
        return tuple(self._ask("render"))

    def state_dict(self) -> dict[str, Any] | None:
        """None if the simulator cannot be saved, or if a step was left half done."""
        if self._broken:
            return None
        try:
            states = self._ask("state_dict")
        except RunError:  # the rest of the run is still worth saving
            return None
        return None if states[0] is None else {"envs": states}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._each(_load, state["envs"])

    def close_extras(self, **_: Any) -> None:
        for worker in self.workers:
            worker.close()
        if not self.workers:
            self._group.each(_ask, ["close"] * self.num_envs)

    def _ask(self, name: str) -> list[Any]:
        return self._each(_ask, [name] * self.num_envs)

    def _each(self, function: Callable[[Any, Any], Any], values: Sequence[Any]) -> list[Any]:
        """`function(env, value)` for every env and its value."""
        if self._broken or self.closed:
            raise RunError("These envs have been closed, or stopped in the middle of a step. Make new ones.")
        self._broken = True
        results = self._in_workers(function, values) if self.workers else self._group.each(function, values)
        self._broken = False
        return results

    def _in_workers(self, function: Callable[[Any, Any], Any], values: Sequence[Any]) -> list[Any]:
        try:
            for worker, (start, stop) in zip(self.workers, self._shares, strict=True):
                worker.send("each", function, values[start:stop])
            return [result for worker in self.workers for result in worker.receive()]
        except BaseException:
            self.close()
            raise

    def _merge(self, infos: Sequence[dict[str, Any]]) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for i, info in enumerate(infos):
            merged = self._add_info(merged, info, i)
        return merged


def checked_actions(envs: VectorEnv, actions: Any) -> Any:
    """The actions as an array. Simulators misread or abort on those outside their space."""
    actions, space = np.asarray(actions), envs.single_action_space
    if actions.shape != envs.action_space.shape:
        raise InputError(f"actions must have the shape {envs.action_space.shape}, but have {actions.shape}.")
    if isinstance(space, gym.spaces.Discrete) and (
        actions.dtype.kind not in "iu" or actions.min() < 0 or actions.max() >= space.n
    ):
        raise InputError(f"actions must be whole numbers from 0 to {space.n - 1}, but are {actions}.")
    return actions


def refuse_options(options: Any) -> None:
    if options:
        raise InputError("These envs reset themselves when an episode ends, and `reset` takes no options.")
