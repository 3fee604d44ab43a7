"""Any other Gymnasium env, by id or from the user's function."""

import pickle
import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import cached_property, partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from offtrail.core.errors import InputError, Notice, unknown
from offtrail.core.imports import import_user_module, object_label, restricted_imports
from offtrail.core.spaces import Spaces
from offtrail.envs.simulators import SimulatorVectorEnv
from offtrail.envs.task import Episode, Task


class GymnasiumTask(Task):
    """An episode succeeds if its last info has a true `is_success` or `success`, or a mountain car arrives.

    Nothing else is taken for success. A registered `reward_threshold` applies to the mean return.
    """

    ids = ("any Gymnasium id", "module:Id")
    _ends_at_goal = False

    def __init__(self, id: str, options: Mapping[str, Any]) -> None:
        super().__init__(id, options)
        module, colon, self._registered_id = id.rpartition(":")
        if colon:  # `gym.make` would import it with no check of trust
            import_user_module(module, id)

    @classmethod
    def claims(cls, id: str) -> bool:
        return True

    def make(self, num_envs: int, seed: int, *, threads: int = 1, render: bool = False) -> VectorEnv:
        if min(threads, num_envs) == 1:
            return SimulatorVectorEnv(partial(self.make_one, render), num_envs)
        with closing(self.make_one(render)) as env:  # other processes may not have the id registered
            return SimulatorVectorEnv(partial(gym.make, env.spec), num_envs, threads)

    def make_one(self, render: bool = False) -> Any:
        """A single env."""
        options: dict[str, Any] = self.options | ({"render_mode": "rgb_array"} if render else {})
        try:
            with restricted_imports(False):
                env = gym.make(self._registered_id, disable_env_checker=True, **options)
        except gym.error.DependencyNotInstalled as error:
            raise InputError(f"{self.id} needs a package that is missing: {error}") from error
        except gym.error.Error as error:
            raise unknown_env(self.id) from error
        except ModuleNotFoundError as error:
            raise InputError(f"{self.id} needs the module {error.name!r}. Install it.") from error
        except TypeError as error:
            if not (found := re.search(r"unexpected keyword argument '(\w+)'", str(error))):
                raise
            raise InputError(f"{self.id} does not take the option {found[1]!r}.") from error
        self._read_spec(env)
        return env

    def _read_spec(self, env: Any) -> None:
        self._ends_at_goal = "mountain_car" in type(env.unwrapped).__module__
        if spec := env.spec or env.unwrapped.spec:
            self.reward_threshold, self.time_limit = spec.reward_threshold, spec.max_episode_steps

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
        self._probe: Any = None  # kept until the next call shows whether the function makes new envs

    @cached_property
    def spaces(self) -> Spaces:
        self._probe = self.make_one()
        inner = self._probe.unwrapped
        if _single_envs(inner):
            self._read_spec(_single_envs(inner)[0])
        elif hasattr(inner, "env_fns"):  # its envs are in other processes
            with closing(inner.env_fns[0]()) as env:
                self._read_spec(env)
        else:
            self._read_spec(self._probe)
        return Spaces.of(self._probe)

    def make(self, num_envs: int, seed: int, *, threads: int = 1, render: bool = False) -> VectorEnv:
        _ = self.spaces
        first = self.make_one()
        if (probe := self._probe) is not None:
            self._probe, self.reuses_env = None, not _identities(probe).isdisjoint(_identities(first))
            if not self.reuses_env:
                probe.close()
            del probe
        if isinstance(first, VectorEnv):
            return first
        if self.reuses_env and num_envs > 1:
            raise InputError("The function returned the same env twice. It must make a new one in each call.")
        if min(threads, num_envs) > 1 and self._can_be_sent:
            first.close()
            return SimulatorVectorEnv(self._function, num_envs, threads)
        made = [first]
        return SimulatorVectorEnv(lambda: made.pop() if made else self.make_one(), num_envs)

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

    def make_one(self, render: bool = False) -> Any:
        """What the function returns, which may be a vector env."""
        with restricted_imports(False):
            env = self._function()
        if not isinstance(env, gym.Env | VectorEnv):
            raise InputError(f"The function must return a Gymnasium env, but gave {type(env).__name__}.")
        return env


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


TASK = GymnasiumTask
