"""A vector env of single Gymnasium envs: in this process, or shared out over worker processes."""

import contextlib
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from offtrail.core.errors import InputError, RunError
from offtrail.envs import drawing
from offtrail.envs.groups import EnvGroup, MakeOne, batch_observations
from offtrail.envs.infos import batch_infos
from offtrail.envs.saving import Reporter, load_env, save_env
from offtrail.envs.workers import Worker

MOST_APART = 16  # envs that get a process each, unless there are more threads


class SimulatorVectorEnv(VectorEnv):
    """Copies of any env, each reset in the step that ends its episode.

    What it returns shares no memory with the envs. If they have an `action_masks()` method, its result is
    in `info["action_mask"]`. If they have `state_dict` and `load_state_dict`, so has this.

    With `threads` above 1 they step in that many processes, with the same results. `make_one` is sent there
    by cloudpickle. A process that fails or dies raises a `RunError`.

    Args:
        apart: Makes an env in another process. If the envs fail to open or to reset for the first time,
            as those do that allow one instance in a process, each is tried in a process of its own.
        isolated: Whether to start so, whatever `threads` is.
    """

    autoreset_mode = AutoresetMode.SAME_STEP

    def __init__(
        self,
        make_one: MakeOne,
        num_envs: int,
        threads: int = 1,
        *,
        apart: MakeOne | None = None,
        isolated: bool = False,
    ) -> None:
        self.num_envs, self.env_fns = num_envs, [make_one] * num_envs  # as in Gymnasium's vector envs
        self.workers: list[Worker] = []
        self._observations: Sequence[Any] = [None] * num_envs
        self._reporter = Reporter()
        self._apart = apart if num_envs <= max(threads, MOST_APART) else None
        processes = num_envs if isolated else 0 if 1 in (threads, num_envs) else min(threads, num_envs)
        self._or_apart(partial(self._open, make_one, processes), again=False)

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
        results = self._or_apart(partial(self._everywhere, "reset", requests), again=True)
        self._apart = None
        results = [new or (old, None) for new, old in zip(results, self._observations, strict=True)]
        self._observations, infos = zip(*results, strict=True)
        return batch_observations(self.single_observation_space, self._observations), batch_infos(infos)

    def step(self, actions: Any) -> tuple[Any, ...]:  # type: ignore[override]
        if self.action_space.shape is None:  # a Dict or a Tuple
            actions = list(iterate(self.action_space, actions))
        else:
            actions = checked_actions(self, actions)
        results = self._everywhere("step", actions)
        self._observations, rewards, terminateds, truncateds, infos = zip(*results, strict=True)
        return (
            batch_observations(self.single_observation_space, self._observations),
            _column(rewards, np.float64, "reward"),
            _column(terminateds, bool, "terminated"),
            _column(truncateds, bool, "truncated"),
            batch_infos(infos) if any(infos) else {},
        )

    def render(self) -> tuple[np.ndarray, ...]:
        return tuple(self.apply(i, drawing.render) for i in range(self.num_envs))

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
        """None if the envs cannot be saved."""
        try:
            states = [None] if self.closed else self._ask("each", [None] * self.num_envs, save_env)
        except RunError:  # the rest of the run is still worth saving
            return None
        state = {"envs": states} | ({"in_mid_step": True} if self._interrupted else {})
        return state if self._reporter.saved(states) else None

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """Returns whether the episodes go on. If not, call `reset` next."""
        return self._reporter.loaded(self.each(load_env, state["envs"])) and "in_mid_step" not in state

    def close_extras(self, **_: Any) -> None:
        with contextlib.ExitStack() as stack:
            for worker in self.workers:
                worker.dismiss()
                stack.callback(worker.close)
            if hasattr(self, "_group"):
                self._group.close()

    def _or_apart(self, attempt: Callable[[], Any], again: bool) -> Any:
        """If `attempt` fails, give each env a process, and try it `again`. Failing that, its error stands."""
        try:
            return attempt()
        except Exception as error:
            if self._apart is None or isinstance(error, InputError) or len(self.workers) == self.num_envs:
                raise
            self.close()
            with contextlib.suppress(InputError, RunError):
                self._open(self._apart, self.num_envs)
                return attempt() if again else None
            raise

    def _open(self, make_one: MakeOne, processes: int) -> None:
        """Make the envs in that many workers, or here if that is 0."""
        self.workers, self.closed, self._interrupted = [], False, False
        try:
            if processes:
                self._start_workers(make_one, processes)
            else:
                self._group = EnvGroup(make_one, 0, self.num_envs)
                self.single_observation_space, self.single_action_space = self._group.spaces()
            self.observation_space = batch_space(self.single_observation_space, self.num_envs)
            self.action_space = batch_space(self.single_action_space, self.num_envs)
            self.metadata = self.apply(0, getattr, "metadata") | {"autoreset_mode": self.autoreset_mode}
            self.render_mode = self.apply(0, getattr, "render_mode")
        except BaseException:
            self.close()
            raise

    def _start_workers(self, make_one: MakeOne, count: int) -> None:
        self._shares = list(pairwise(self.num_envs * i // count for i in range(count + 1)))
        for start, stop in self._shares:
            name = f"env {start}" if stop - start == 1 else f"envs {start} to {stop - 1}"
            self.workers.append(Worker(partial(EnvGroup, make_one, start, stop - start), name))
        spaces = self._ask_workers("spaces", [()] * count)
        if any(other != spaces[0] for other in spaces):
            raise InputError(f"The envs must have equal spaces, but have {spaces}.")
        self.single_observation_space, self.single_action_space = spaces[0]

    def _check_usable(self) -> None:
        if self._interrupted or self.closed:
            raise RunError("These envs have been closed, or stopped in the middle of a step. Make new ones.")

    def _everywhere(self, method: str, values: Sequence[Any], *arguments: Any) -> list[Any]:
        """Call a method of every group with its share of `values`, and join the lists that they return."""
        self._check_usable()
        self._interrupted = True
        results = self._ask(method, values, *arguments)
        self._interrupted = False
        return results

    def _ask(self, method: str, values: Sequence[Any], *arguments: Any) -> list[Any]:
        if not self.workers:
            return getattr(self._group, method)(values, *arguments)
        shares = [(values[start:stop], *arguments) for start, stop in self._shares]
        return [result for share in self._ask_workers(method, shares) for result in share]

    def _ask_workers(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """An env's `sys.exit()` is raised once all have answered, so that they can still be saved."""
        results, exits = [], []
        try:
            for worker, own in zip(self.workers, arguments, strict=True):
                worker.send(method, *own)
            for worker in self.workers:
                try:
                    results.append(worker.receive())
                except SystemExit as request:
                    if worker.busy:  # it came from a signal handler of this process
                        raise
                    exits.append(request)
        except BaseException:
            self.close()
            raise
        if exits:
            raise exits[0]
        return results


def raised_by_envs(error: BaseException) -> bool:
    """Whether an error came from a simulator, and so says nothing against the rest of a run."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_code is SimulatorVectorEnv._ask.__code__ for frame, _ in frames)


def _call(env: Any, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    found = env.get_wrapper_attr(name)
    return found(*arguments, **keywords) if callable(found) else found


def _set(env: Any, item: tuple[str, Any]) -> None:
    env.set_wrapper_attr(*item)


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
        if actions.dtype.kind not in "iu":
            raise InputError(f"actions must be integers, but are {actions}.")
        first, count = int(space.start), int(space.n)
        if np.count_nonzero(bad := (actions < first) | (actions >= first + count)):
            i = bad.argmax()
            raise InputError(f"Env {i} got action {actions[i]}, but takes {first} to {first + count - 1}.")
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
