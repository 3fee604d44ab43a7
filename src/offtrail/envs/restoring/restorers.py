"""Envs that are stepped, replayed and copied one by one, and that never reset by themselves."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import VectorEnv

from offtrail.core.actions import ActionCodec
from offtrail.core.arrays import check_all
from offtrail.core.errors import RunError
from offtrail.core.observations import ObservationCodec
from offtrail.core.parts import Reading
from offtrail.envs import generators
from offtrail.envs.groups import batch_observations
from offtrail.envs.infos import batch_infos
from offtrail.envs.masks import MaskReader
from offtrail.envs.restoring import single
from offtrail.envs.restoring.faults import EnvCrash, NotCopyable, NotRepeatable
from offtrail.envs.simulators import SimulatorVectorEnv
from offtrail.envs.task import Task


class Reached(NamedTuple):
    """What the listed envs came to, in their order. After a replay, `rewards` are the paths' returns."""

    rows: np.ndarray
    rewards: np.ndarray
    terminateds: np.ndarray
    truncateds: np.ndarray
    info: dict[str, Any]


class Restorer:
    """Each method takes `which`, an ascending array of env indices, and packed actions.

    If an env raises, so does the method: `NotCopyable` in `copy` and `set`, and otherwise `EnvCrash`. That
    of `step` knows only the last action, and the caller completes it.

    Attributes:
        steps: Every env step so far, replayed ones included.
        copies: Whether `copy` and `set` are to be used.
        parallel: Whether the envs are in other processes.
        masks: The legal actions of each env [env, features], or None while the env has given no mask.
    """

    copies, parallel = True, False

    def __init__(self, envs: Any, readings: Sequence[Reading] | None) -> None:
        self.envs, self.num_envs, self.steps = envs, envs.num_envs, 0
        self.observation_codec = ObservationCodec(envs.single_observation_space, None, readings)
        self.action_codec = ActionCodec(envs.single_action_space)
        self.masks: np.ndarray | None = None

    def replay(self, which: np.ndarray, seed: int, paths: Sequence[np.ndarray]) -> Reached:
        """Reset the envs with `seed` and take each one's actions. One whose episode ends stops there."""
        raise NotImplementedError

    def step(self, which: np.ndarray, actions: np.ndarray) -> Reached:
        raise NotImplementedError

    def copy(self, which: np.ndarray) -> np.ndarray:
        """The envs' states, as an array with one item or row for each."""
        raise NotImplementedError

    def set(self, which: np.ndarray, states: np.ndarray) -> None:
        raise NotImplementedError

    def prepare_copies(self, seed: int, actions: np.ndarray) -> None:
        """Learn from a path what is no part of a state. Raises `NotCopyable` if none can be copied."""

    def reseed(self, which: np.ndarray, seeds: Sequence[int]) -> None:
        """Give simulators new random draws from here on. Compiled envs keep theirs."""

    def not_repeatable(self, difference: str, seed: int, actions: np.ndarray) -> NotRepeatable:
        """The error for a path that came out differently, with its likely cause."""
        cause, avoidable = self._find_cause(seed, actions)
        error = NotRepeatable(
            f"This env does not repeat itself: with the same seed and actions, {difference}. {cause} "
            "A search returns to a state by replaying it, so reset(seed=...) must decide all that is random."
        )
        error.avoidable = avoidable
        return error

    def _find_cause(self, seed: int, actions: np.ndarray) -> tuple[str, bool]:
        return "Its saved states may come from another version of the env.", False


class CompiledRestorer(Restorer):
    """For the compiled grids and mazes, whose states are rows of an array."""

    def replay(self, which: np.ndarray, seed: int, paths: Sequence[np.ndarray]) -> Reached:
        self.envs.set_states(which, np.tile(self.envs.first_state(seed), (len(which), 1)))
        scores, ended = np.zeros(len(which)), np.zeros(len(which), bool)
        for i, path in enumerate(paths):
            for action in path:
                last = self.step(which[i : i + 1], action[None])
                scores[i] += last.rewards[0]
                if last.terminateds[0] or last.truncateds[0]:
                    ended[i] = True
                    break
        observations, info = self.envs.observe()
        rows = self.observation_codec.pack(observations[which], (len(which),))
        return Reached(rows, scores, ended, ended, {key: values[which] for key, values in info.items()})

    def step(self, which: np.ndarray, actions: np.ndarray) -> Reached:
        self.steps += len(which)
        observations, *results = self.envs.step_without_reset(which, actions[:, 0].astype(np.int64))
        return Reached(self.observation_codec.pack(observations, (len(which),)), *results)

    def copy(self, which: np.ndarray) -> np.ndarray:
        return self.envs.copy_states(which)

    def set(self, which: np.ndarray, states: np.ndarray) -> None:
        self.envs.set_states(which, states)


class SimulatorRestorer(Restorer):
    """For single Gymnasium envs, in this process or in workers."""

    def __init__(self, envs: SimulatorVectorEnv, readings: Sequence[Reading] | None) -> None:
        super().__init__(envs, readings)
        self.copies, self.parallel = not envs.apply(0, single.copying_fault, False), bool(envs.workers)
        self._mask_reader = MaskReader(self.observation_codec, self.action_codec)

    def replay(self, which: np.ndarray, seed: int, paths: Sequence[np.ndarray]) -> Reached:
        requests = [(seed, self._unpack(path)) for path in paths]
        try:
            results = self._play(which, single.replay, requests, paths)
        except EnvCrash as crash:
            raise crash.after(seed) from None
        observations, infos, scores, steps = zip(*results, strict=True)
        self.steps += sum(map(abs, steps))
        ended = np.array(steps) < 0
        return self._reached(which, observations, scores, ended, ended, infos)

    def step(self, which: np.ndarray, actions: np.ndarray) -> Reached:
        self.steps += len(which)
        results = self._play(which, single.step, self._unpack(actions), actions[:, None])
        return self._reached(which, *zip(*results, strict=True))

    def copy(self, which: np.ndarray) -> np.ndarray:
        masks = [None if self.masks is None else self.masks[i].tobytes() for i in which]
        return np.fromiter(self._transfer(which, single.copy_state, masks), object, len(which))

    def set(self, which: np.ndarray, states: np.ndarray) -> None:
        for i, mask in zip(which, self._transfer(which, single.set_state, states.tolist()), strict=True):
            if mask is not None or self.masks is not None:
                self._keep_masks(i, True if mask is None else np.frombuffer(mask, bool))

    def prepare_copies(self, seed: int, actions: np.ndarray) -> None:
        for fault in filter(None, self.envs.each(single.copying_fault, [False] * self.num_envs)):
            raise NotCopyable(fault)
        request = seed, self._unpack(actions)
        self.steps += self._transfer(np.arange(1), single.leave_out_history, [request])[0]

    def reseed(self, which: np.ndarray, seeds: Sequence[int]) -> None:
        self._transfer(which, generators.refresh, seeds)

    def _find_cause(self, seed: int, actions: np.ndarray) -> tuple[str, bool]:
        self.steps += len(actions)
        return self.envs.apply(0, single.find_cause, (seed, self._unpack(actions)))

    def _unpack(self, actions: np.ndarray) -> Any:
        return self.action_codec.unpack(actions.astype(self.action_codec.dtype))

    def _play(self, which: np.ndarray, function: Callable[..., Any], values: Any, paths: Any) -> list[Any]:
        try:
            results = self._each(which, function, values)
        except RunError as error:
            raise EnvCrash(str(error), "", dict(zip(which.tolist(), paths, strict=True))) from None
        for j, result in enumerate(results):
            if type(result) is single.Failure:
                raise EnvCrash(*result, {int(which[j]): paths[j]})
        return results

    def _transfer(self, which: np.ndarray, function: Callable[..., Any], values: Sequence[Any]) -> list[Any]:
        results = self._each(which, function, values)
        for result in results:
            if type(result) is single.Failure:
                raise NotCopyable(f"Copying its state failed. {result.message}")
        return results

    def _each(self, which: np.ndarray, function: Callable[..., Any], values: Sequence[Any]) -> list[Any]:
        asked = dict(zip(which.tolist(), values, strict=True))
        requests = [(function, asked[i]) if i in asked else None for i in range(self.num_envs)]
        results = self.envs.each(single.guarded, requests)
        return [results[i] for i in asked]

    def _reached(self, which: np.ndarray, observations: Sequence[Any], *columns: Any) -> Reached:
        count, info = len(which), batch_infos(columns[3])
        batch = batch_observations(self.envs.single_observation_space, observations)
        rows = self.observation_codec.pack(batch, (count,))
        reached = Reached(rows, np.array(columns[0]), np.array(columns[1]), np.array(columns[2]), info)
        if not np.isfinite(sum(columns[0])):
            check_all(np.isfinite(reached.rewards), (count,), "rewards", "a NaN or infinite value")
        if (masks := self._mask_reader.read(rows, info)) is not None:
            masks[reached.terminateds | reached.truncateds] = True
            self.action_codec.check_masks(masks)
            self._keep_masks(which, masks)
        elif self.masks is not None:
            self.masks[which] = True
        return reached

    def _keep_masks(self, which: Any, masks: Any) -> None:
        if self.masks is None:
            self.masks = np.ones((self.num_envs, self.action_codec.features), bool)
        self.masks[which] = masks


def make_restorer(
    task: Task,
    count: Callable[[Restorer], int] = lambda restorer: 1,
    threads: int = 1,
    readings: Sequence[Reading] | None = None,
) -> Restorer:
    """Restorable envs of a task. `count` is shown a restorer of one env, and says how many to have."""
    envs = task.make(1, 0)
    wrapped = not hasattr(envs, "copy_states") and type(envs) is not SimulatorVectorEnv
    restorer = _restorer(SimulatorVectorEnv(partial(single.OnlyEnv, envs), 1) if wrapped else envs, readings)
    if task.reuses_env or (num_envs := count(restorer)) == 1:
        return restorer
    restorer.envs.close()
    if wrapped:
        return _restorer(
            SimulatorVectorEnv(lambda: single.OnlyEnv(task.make(1, 0)), num_envs, threads), readings
        )
    envs = task.make(num_envs, 0, threads=threads)
    if isinstance(envs, SimulatorVectorEnv):
        with ExitStack() as stack:
            stack.callback(envs.close)
            envs.reset(seed=0)  # some emulators find only now that they allow one instance in a process
            stack.pop_all()
    return _restorer(envs, readings)


def renewing_restorer(task: Task, readings: Sequence[Reading] | None = None) -> Restorer:
    """One env at a time, and a new one for each replay."""
    return _restorer(SimulatorVectorEnv(lambda: single.RenewedEnv(partial(task.make, 1, 0)), 1), readings)


def _restorer(envs: VectorEnv, readings: Sequence[Reading] | None) -> Restorer:
    if isinstance(envs, SimulatorVectorEnv):
        return SimulatorRestorer(envs, readings)
    return CompiledRestorer(envs, readings)
