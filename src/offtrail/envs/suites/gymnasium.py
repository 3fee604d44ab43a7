"""Any other Gymnasium env, by id or from the user's function."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from offtrail.core.errors import InputError, unknown
from offtrail.envs.task import FROM_PYTHON, Episode, Task, vectorise


class GymnasiumTask(Task):
    """Success is judged by the first of these that the env offers.

    1. `is_success` or `success` in the last step's info.
    2. For the mountain car, reaching the flag.
    3. A return at or above the registered `reward_threshold`.
    4. Terminating on a positive reward larger than every earlier one. As this is a guess, the rate is
       unknown, and not 0, while no recent episode does so.
    """

    ids = ("any Gymnasium id", "module:Id")
    _threshold: float | None = None
    _ends_at_goal = False

    @classmethod
    def claims(cls, id: str) -> bool:
        return True

    def make(self, num_envs: int, seed: int, *, threads: int = 1, render: bool = False) -> VectorEnv:
        return vectorise(lambda: self._note(self._make_one(render)), num_envs)

    def _make_one(self, render: bool) -> Any:
        options: dict[str, Any] = self.options | ({"render_mode": "rgb_array"} if render else {})
        try:
            return gym.make(self.id, disable_env_checker=True, **options)
        except gym.error.DependencyNotInstalled as error:
            raise InputError(f"{self.id} needs a package that is missing: {error}") from error
        except gym.error.Error as error:
            raise unknown_env(self.id) from error
        except ModuleNotFoundError as error:
            raise InputError(
                f"{self.id} needs the module {error.name!r}. Install it, or run from its folder."
            ) from error
        except TypeError as error:
            if not (found := re.search(r"unexpected keyword argument '(\w+)'", str(error))):
                raise
            raise InputError(f"{self.id} does not take the option {found[1]!r}.") from error

    def _note(self, env: Any) -> Any:
        self._threshold = env.spec.reward_threshold if env.spec else None
        self._ends_at_goal = "mountain_car" in type(env.unwrapped).__module__
        return env

    def success(self, episode: Episode) -> bool | None:
        for key in ("is_success", "success"):
            if key in episode.info:
                return bool(episode.info[key])
        if self._ends_at_goal:
            return episode.terminated
        if self._threshold is not None:
            return episode.score >= self._threshold
        return (episode.terminated and episode.last_reward > episode.earlier_best) or None

    def died(
        self, rewards: np.ndarray, terminateds: np.ndarray, truncateds: np.ndarray, info: Mapping[str, Any]
    ) -> np.ndarray:
        return super().died(rewards, terminateds, truncateds, info) & (not self._ends_at_goal)


class FunctionTask(GymnasiumTask):
    """A function that makes an env, or a whole vector env, whose number of envs then stands."""

    def __init__(self, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        super().__init__(FROM_PYTHON + getattr(function, "__name__", type(function).__name__), options)
        self._function = function

    def make(self, num_envs: int, seed: int, *, threads: int = 1, render: bool = False) -> VectorEnv:
        first = self._function(**self.options)
        if isinstance(first, VectorEnv):
            return first
        if not isinstance(first, gym.Env):
            raise InputError(f"The function must return a Gymnasium env, but gave {type(first).__name__}.")
        made = [first, *(self._function(**self.options) for _ in range(num_envs - 1))]
        if len({id(env.unwrapped) for env in made}) < num_envs:
            raise InputError("The function returned the same env twice. It must make a new one in each call.")
        return vectorise(lambda: self._note(made.pop()), num_envs)


def unknown_env(id: str) -> InputError:
    """The error for an id that nothing registers, with the nearest one that something does."""
    from offtrail.envs.registry import suites

    names = {*gym.registry, *(name for _, task in suites() for name in task.ids if " " not in name)}
    return InputError(f"{unknown('env', id.rpartition(':')[2], sorted(names))} See `offtrail list envs`.")


TASK = GymnasiumTask
