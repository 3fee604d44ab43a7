"""Any other Gymnasium env, by id or from the user's function."""

import pickle
import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from functools import cached_property, partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control import Continuous_MountainCarEnv, MountainCarEnv
from gymnasium.vector import VectorEnv

from offtrail.core.errors import InputError, Notice, RunError, unknown
from offtrail.core.imports import import_user_module, object_label, restricted_imports
from offtrail.core.spaces import Spaces
from offtrail.envs.goals import GoalPlaces, compute_reward_of, has_goal_keys
from offtrail.envs.saving import savable
from offtrail.envs.simulators import MOST_APART, SimulatorVectorEnv
from offtrail.envs.task import Episode, Task

_END_AT_THEIR_GOAL = MountainCarEnv, Continuous_MountainCarEnv  # and have no flag that says so


class GymnasiumTask(Task):
    """An episode succeeds if its last info has a true `is_success` or `success`, or a mountain car arrives.

    Nothing else is taken for success. A registered `reward_threshold` applies to the mean return.
    """

    ids = ("any Gymnasium id", "module:Id")
    prefixes = ("",)
    _ends_at_goal = False
    _opens_once = False  # whether a second one has failed to open in this process

    def __init__(self, id: str, options: Mapping[str, Any]) -> None:
        super().__init__(id, options)
        module, colon, self._registered_id = id.rpartition(":")
        if colon:  # `gym.make` would import it with no check of trust
            import_user_module(module, id)

    def make(self, num_envs: int, seed: int, *, threads: int = 1, render: bool = False) -> VectorEnv:
        """Envs that draw get a process, so that a renderer which crashes cannot end this one."""
        options = self.options | ({"render_mode": "rgb_array"} if render else {})
        make_one, envs = partial(_made, self._spec, self.id, options), None
        if render:
            with suppress(InputError, RunError):
                envs = SimulatorVectorEnv(make_one, num_envs, isolated=True)
        envs = envs or SimulatorVectorEnv(make_one, num_envs, threads, apart=make_one)
        vars(self).update(envs.apply(0, _facts))
        return envs

    @cached_property
    def _spec(self) -> Any:
        """Other processes may not have the id registered. Gymnasium completes one that has no version."""
        if self._registered_id in gym.registry:
            return gym.spec(self._registered_id)
        with closing(_made(self._registered_id, self.id, self.options)) as env:
            return gym.spec(env.spec.id)

    def make_for_training(self, num_envs: int, seed: int, threads: int, evaluated: bool) -> VectorEnv:
        """`make`, which says at the start what to set if the env cannot be open as often as the run needs."""
        try:
            envs = self.make(num_envs, seed, threads=threads)
        except Exception as error:
            if num_envs == 1 or isinstance(error, InputError):
                raise
            with self.closing(self.make(1, seed)):
                raise InputError(
                    f"One of this env opens, but {num_envs} at once do not ({_cause(error)}). Use --set "
                    f"task.num_envs=1. If it allows one in each process, any number up to {MOST_APART} works."
                ) from error
        if evaluated and not self.reuses_env and (envs.num_envs == 1 or self._opens_once):
            try:
                self.make(1, seed).close()
            except Exception as error:
                envs.close()
                raise InputError(
                    f"Evaluation needs a second env beside that of training, which does not open "
                    f"({_cause(error)}). Use --set log.eval_episodes=0, and `offtrail eval` after the run."
                ) from error
        return envs

    def make_for_evaluation(self, num_envs: int, seed: int, *, render: bool = False) -> VectorEnv:
        """One env, if several do not open at once."""
        if num_envs > 1:
            with suppress(Exception):
                return self.make(num_envs, seed, render=render)
        return self.make(1, seed, render=render)

    @cached_property
    def goal_places(self) -> GoalPlaces | None:
        if not has_goal_keys(self.spaces.observation_space):
            return None
        with self.closing(self.make(1, 0)) as envs, compute_reward_of(envs) as found:
            return None if found is None else GoalPlaces()

    def success(self, episode: Episode) -> bool | None:
        for key in ("is_success", "success"):
            if episode.info.get(key) is not None:
                return bool(episode.info[key])
        return episode.terminated if self._ends_at_goal else None

    def died(
        self, rewards: np.ndarray, terminateds: np.ndarray, truncateds: np.ndarray, info: Mapping[str, Any]
    ) -> np.ndarray:
        return super().died(rewards, terminateds, truncateds, info) & (not self._ends_at_goal)


class FunctionTask(GymnasiumTask):
    """A function that makes an env, or a whole vector env, which then decides the number of envs."""

    def __init__(self, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        Task.__init__(self, object_label(function), options)
        self._function = partial(function, **self.options)
        self._is_vector = False

    @cached_property
    def spaces(self) -> Spaces:
        """A second call, while the first env is open, shows whether the function makes new envs."""
        first = self.make_one()
        with ExitStack() as stack:
            stack.callback(first.close)
            try:
                second = self.make_one()
            except Exception:
                self._opens_once = True
            else:
                stack.callback(second.close)
                self.reuses_env = not _identities(first).isdisjoint(_identities(second))
            if self.reuses_env:
                stack.pop_all()
            self._is_vector, inner = isinstance(first, VectorEnv), first.unwrapped
            if hasattr(inner, "env_fns") and not _single_envs(inner):  # its envs are in other processes
                with closing(inner.env_fns[0]()) as env:
                    vars(self).update(_facts(env))
            else:
                vars(self).update(_facts([*_single_envs(inner), first][0]))
            return Spaces.of(first)

    def make(self, num_envs: int, seed: int, *, threads: int = 1, render: bool = False) -> VectorEnv:
        _ = self.spaces
        if self._is_vector:
            return savable(self.make_one())
        if self.reuses_env and num_envs > 1:
            raise InputError("The function returned the same env twice. It must make a new one in each call.")
        apart = None if self.reuses_env else self._function
        if min(threads, num_envs) > 1 and self._can_be_sent:
            return SimulatorVectorEnv(self._function, num_envs, threads, apart=apart)
        return SimulatorVectorEnv(self.make_one, num_envs, apart=apart)

    @cached_property
    def _can_be_sent(self) -> bool:
        import cloudpickle

        try:
            cloudpickle.dumps(self._function)
        except (TypeError, pickle.PicklingError) as error:
            text = f"The envs step on one core, as their function cannot be sent to other processes: {error}."
            warnings.warn(text, Notice, stacklevel=2)
            return False
        return True

    def make_one(self) -> Any:
        """What the function returns, which may be a vector env."""
        with restricted_imports(False):
            env = self._function()
        if not isinstance(env, gym.Env | VectorEnv):
            raise InputError(f"The function must return a Gymnasium env, but gave {type(env).__name__}.")
        return env


def _made(spec: Any, id: str, options: Mapping[str, Any]) -> Any:
    """A single env, from its spec or its registered id."""
    try:
        with restricted_imports(False):
            return gym.make(spec, disable_env_checker=True, **options)
    except gym.error.DependencyNotInstalled as error:
        raise InputError(f"{id} needs a package that is missing: {error}") from error
    except gym.error.Error as error:
        if not isinstance(spec, str):
            raise
        raise unknown_env(id) from error
    except ModuleNotFoundError as error:
        raise InputError(f"{id} needs the module {error.name!r}. Install it.") from error
    except TypeError as error:
        if not (found := re.search(r"unexpected keyword argument '(\w+)'", str(error))):
            raise
        raise InputError(f"{id} does not take the option {found[1]!r}.") from error


def _facts(env: Any) -> dict[str, Any]:
    """The attributes of a task that only one of its envs shows."""
    facts: dict[str, Any] = {"_ends_at_goal": isinstance(env.unwrapped, _END_AT_THEIR_GOAL)}
    if isinstance(dt := getattr(env.unwrapped, "dt", None), float):
        facts["step_seconds"] = float(dt)
    spec = env.spec or env.unwrapped.spec
    return facts | (
        {"reward_threshold": spec.reward_threshold, "time_limit": spec.max_episode_steps} if spec else {}
    )


def _cause(error: Exception) -> str:
    """The last line of an error, which from a worker is a whole traceback."""
    return (str(error) if isinstance(error, RunError) else f"{type(error).__name__}: {error}").splitlines()[
        -1
    ]


def _single_envs(env: Any) -> list[Any]:
    """The envs that a vector env holds in this process."""
    found = getattr(env, "envs", None) if isinstance(env, VectorEnv) else None
    return [single for single in found if isinstance(single, gym.Env)] if isinstance(found, list) else []


def _identities(env: Any) -> set[int]:
    return {id(each.unwrapped) for each in (env, *_single_envs(env.unwrapped))}


def unknown_env(id: str) -> InputError:
    """The error for an id that nothing registers, with the nearest one that something does."""
    names = {*gym.registry, *(name for task in _subclasses(Task) for name in task.ids if " " not in name)}
    return InputError(f"{unknown('env', id.rpartition(':')[2], sorted(names))} See `offtrail list envs`.")


def _subclasses(cls: type[Task]) -> list[type[Task]]:
    return [found for child in cls.__subclasses__() for found in (child, *_subclasses(child))]
