"""A vector env of single Gymnasium envs: in this process, or shared out over worker processes."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from offtrail.core.errors import InputError, RunError
from offtrail.core.state import snapshot
from offtrail.envs.groups import EnvGroup, MakeOne, ObservationBuffer
from offtrail.envs.infos import batch_infos
from offtrail.envs.workers import Worker


class SimulatorVectorEnv(VectorEnv):
    """Copies of any env, each reset in the step that ends its episode.

    What it returns shares no memory with the envs. If they have an `action_masks()` method, its result is
    in `info["action_mask"]`. If they have `state_dict` and `load_state_dict`, so has this.

    With `threads` above 1 they step in that many processes, with the same results, and write their
    observations into shared memory. `make_one` is sent there by cloudpickle. A process that fails or
    dies raises a `RunError`.
    """

    autoreset_mode = AutoresetMode.SAME_STEP

    def __init__(self, make_one: MakeOne, num_envs: int, threads: int = 1) -> None:
        self.num_envs = num_envs
        self.workers: list[Worker] = []
        self._interrupted = False
        self._file: str | None = None
        self._unshaped: Sequence[Any] = [None] * num_envs
        count = min(threads, num_envs)
        self._shares = list(pairwise(num_envs * i // count for i in range(count + 1)))
        if count > 1:
            self._start_workers(make_one)
        else:
            self._group = EnvGroup(make_one, 0, num_envs)
            self._group.attach(num_envs, None)
            self._buffer = self._group.buffer
            self.single_observation_space, self.single_action_space = self._group.spaces()
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.metadata = self.apply(0, getattr, "metadata") | {"autoreset_mode": self.autoreset_mode}
        self.render_mode = self.apply(0, getattr, "render_mode")

    @property
    def envs(self) -> list[gym.Env[Any, Any]]:
        """The single envs, if they are in this process."""
        if self.workers:
            raise AttributeError("These envs are in worker processes. Reach them with `apply` or `call`.")
        return self._group.envs

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Start new episodes: everywhere, or where the Boolean array `options["reset_mask"]` is true.

        `seed` is a number, to which env i adds i, or a list with one for each env. The envs get any
        other options.
        """
        mask = reset_mask(options, self.num_envs)
        seeds = seed if np.ndim(seed) else [None if seed is None else seed + i for i in range(self.num_envs)]
        if len(seeds) != self.num_envs:
            raise InputError(f"Give one seed, or a list of {self.num_envs}, but not of {len(seeds)}.")
        others = {key: value for key, value in (options or {}).items() if key != "reset_mask"} or None
        requests = [
            {"seed": None if own is None else int(own), "options": others} if chosen else None
            for own, chosen in zip(seeds, mask, strict=True)
        ]
        results = self._everywhere("reset", requests)
        kept = [(None, unshaped) for unshaped in self._unshaped]
        infos, self._unshaped = zip(
            *(new or old for new, old in zip(results, kept, strict=True)), strict=True
        )
        return self._buffer.read(self._unshaped), batch_infos(infos)

    def step(self, actions: Any) -> tuple[Any, ...]:  # type: ignore[override]
        if self.action_space.shape is None:  # a Dict or a Tuple
            actions = list(iterate(self.action_space, actions))
        else:
            actions = checked_actions(self, actions)
        rewards, terminateds, truncateds, infos, self._unshaped = zip(
            *self._everywhere("step", actions), strict=True
        )
        return (
            self._buffer.read(self._unshaped),
            _column(rewards, np.float64, "reward"),
            _column(terminateds, bool, "terminated"),
            _column(truncateds, bool, "truncated"),
            batch_infos(infos) if any(infos) else {},
        )

    def render(self) -> tuple[np.ndarray, ...]:
        return self.call("render")

    def apply(self, i: int, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(env, *arguments)` for env i, in the process that holds it."""
        self._check_usable()
        if not 0 <= i < self.num_envs:
            raise InputError(f"There is no env {i} among {self.num_envs}.")
        if not self.workers:
            return self._group.apply(i, function, *arguments)
        worker = next(w for w, (_, stop) in zip(self.workers, self._shares, strict=True) if i < stop)
        worker.send("apply", i, function, *arguments)
        return worker.receive()

    def each(self, function: Callable[[Any, Any], Any], values: Sequence[Any]) -> list[Any]:
        """`function(env, value)` for every env and its value. Worker processes run it side by side."""
        return self._everywhere("each", values, function)

    def call(self, name: str, *arguments: Any, **keywords: Any) -> tuple[Any, ...]:
        """Each env's attribute `name`, or the result of calling it if it is a method."""
        return tuple(self.apply(i, _call, name, arguments, keywords) for i in range(self.num_envs))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute of each env, to one value or to those of a list."""
        values = values if isinstance(values, list | tuple) else [values] * self.num_envs
        self.each(_set, [(name, value) for value in values])

    def state_dict(self) -> dict[str, Any] | None:
        """None if the envs cannot be saved, or if a step was left half done."""
        try:
            states = self.each(_save, [None] * self.num_envs)
        except RunError:  # the rest of the run is still worth saving
            return None
        return None if any(state is None for state in states) else {"envs": states}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.each(_load, state["envs"])

    def close_extras(self, **_: Any) -> None:
        for worker in self.workers:
            worker.close()
        for env in self._group.envs if hasattr(self, "_group") else ():
            env.close()
        self._remove_file()

    def _start_workers(self, make_one: MakeOne) -> None:
        try:
            for start, stop in self._shares:
                name = f"env {start}" if stop - start == 1 else f"envs {start} to {stop - 1}"
                self.workers.append(Worker(partial(EnvGroup, make_one, start, stop - start), name))
            spaces = self._ask_workers("spaces", [()] * len(self.workers))
            if any(other != spaces[0] for other in spaces):
                raise InputError(f"The envs must have equal spaces, but have {spaces}.")
            self.single_observation_space, self.single_action_space = spaces[0]
            handle, self._file = tempfile.mkstemp(prefix="offtrail-")
            os.close(handle)
            self._buffer = ObservationBuffer(self.single_observation_space, self.num_envs, self._file)
            self._ask_workers("attach", [(self.num_envs, self._file)] * len(self.workers))
        except BaseException:
            self.close()
            raise
        self._remove_file()

    def _remove_file(self) -> None:
        """The memory outlives its file. Windows removes the file only once the workers have let it go."""
        if self._file is not None:
            with contextlib.suppress(OSError):
                os.unlink(self._file)
                self._file = None

    def _check_usable(self) -> None:
        if self._interrupted or self.closed:
            raise RunError("These envs have been closed, or stopped in the middle of a step. Make new ones.")

    def _everywhere(self, method: str, values: Sequence[Any], *arguments: Any) -> list[Any]:
        """Call a method of every group with its share of `values`, and join the lists that they return."""
        self._check_usable()
        self._interrupted = True
        if self.workers:
            shares = [(values[start:stop], *arguments) for start, stop in self._shares]
            results = [result for share in self._ask_workers(method, shares) for result in share]
        else:
            results = getattr(self._group, method)(values, *arguments)
        self._interrupted = False
        return results

    def _ask_workers(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        try:
            for worker, own in zip(self.workers, arguments, strict=True):
                worker.send(method, *own)
            return [worker.receive() for worker in self.workers]
        except BaseException:
            self.close()
            raise


def _call(env: Any, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    found = env.get_wrapper_attr(name)
    return found(*arguments, **keywords) if callable(found) else found


def _set(env: Any, item: tuple[str, Any]) -> None:
    env.set_wrapper_attr(*item)


def _save(env: Any, _: None) -> Any:
    with contextlib.suppress(InputError):  # a state that holds objects, which a checkpoint cannot
        if hasattr(env, "state_dict") and hasattr(env, "load_state_dict"):
            return snapshot(env.state_dict())
    return None


def _load(env: Any, state: dict[str, Any]) -> None:
    env.load_state_dict(state)


def _column(values: tuple[Any, ...], dtype: Any, name: str) -> np.ndarray:
    """One number for each env. Some envs give theirs in an array of one."""
    try:
        return np.fromiter(values, dtype, len(values))
    except (TypeError, ValueError):
        try:
            return np.array([np.asarray(value).item() for value in values], dtype)
        except (TypeError, ValueError):
            raise InputError(f"An env's {name} must be one number, but the envs gave {values}.") from None


def checked_actions(envs: VectorEnv, actions: Any) -> Any:
    """The actions as an array. Simulators misread or abort on those outside their space."""
    actions, space = np.asarray(actions), envs.single_action_space
    if actions.shape != envs.action_space.shape:
        raise InputError(f"actions must have the shape {envs.action_space.shape}, but have {actions.shape}.")
    if isinstance(space, gym.spaces.Discrete):
        first, last, given = int(space.start), int(space.start) + int(space.n) - 1, actions.tolist()
        if actions.dtype.kind not in "iu" or min(given) < first or max(given) > last:
            raise InputError(f"actions must be whole numbers from {first} to {last}, but are {actions}.")
    return actions


def reset_mask(options: Any, num_envs: int) -> np.ndarray:
    """The envs that a `reset` with these options restarts."""
    mask = np.asarray((options or {}).get("reset_mask", np.ones(num_envs, bool)))
    if mask.shape != (num_envs,) or mask.dtype != bool:
        raise InputError(
            f"reset_mask must be a Boolean array of shape ({num_envs},); "
            f"got {mask.dtype} of shape {mask.shape}."
        )
    return mask


def refuse_options(options: Any) -> None:
    if options:
        raise InputError("These envs reset themselves when an episode ends, and `reset` takes no options.")
