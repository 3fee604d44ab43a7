"""What a task is beyond its env: how to build it, what success means, and its default settings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from offtrail.core.errors import InputError

FROM_PYTHON = "python object "  # how a config names an env or a bonus that was not given by name
MOST_ENVS = 65_536


@dataclass(frozen=True)
class Episode:
    """A finished episode, in the task's own rewards.

    Attributes:
        score: The sum of its rewards.
        earlier_best: The largest reward before the last one, or 0 if that is larger.
        info: The info of its last step, for this env alone.
    """

    score: float
    length: int
    terminated: bool
    last_reward: float
    earlier_best: float
    info: Mapping[str, Any]


class Task:
    """A family of envs. A suite subclasses it and says how it differs.

    Attributes:
        ids: The ids or id patterns that `offtrail list envs` shows.
        defaults: Settings that suit the suite, laid out like a config file.
        clip_rewards: Whether agents learn from the signs of the rewards. Logs keep the true score.
        options: The user's keywords for the env.
        success_return: If set, an episode succeeds by reaching this return, whatever `success` says.
    """

    ids: ClassVar[tuple[str, ...]] = ()
    defaults: ClassVar[dict[str, Any]] = {}
    clip_rewards: ClassVar[bool] = False
    success_return: float | None = None

    def __init__(self, id: str, options: Mapping[str, Any]) -> None:
        self.id, self.options = id, dict(options)

    @classmethod
    def claims(cls, id: str) -> bool:
        """Whether `id` belongs to this suite. It must not import the simulator."""
        raise NotImplementedError

    def make(self, num_envs: int, seed: int, *, threads: int = 1, render: bool = False) -> VectorEnv:
        """The envs to train on, which `reset(seed=seed)` will start. With `render`, they give RGB frames.

        If they have `state_dict` and `load_state_dict`, a resumed run goes on in mid-episode.
        """
        raise NotImplementedError

    def make_for_evaluation(self, num_envs: int, seed: int, *, render: bool = False) -> VectorEnv:
        """The envs of `offtrail eval`: a reference implementation, where training uses a faster one."""
        return self.make(num_envs, seed, render=render)

    def success(self, episode: Episode) -> bool | None:
        """Whether the episode solved the task, or None where that has no meaning."""
        return None

    def extras(self, episode: Episode) -> dict[str, float]:
        """Further figures of an episode, logged as `task/<name>`."""
        return {}

    def died(
        self, rewards: np.ndarray, terminateds: np.ndarray, truncateds: np.ndarray, info: Mapping[str, Any]
    ) -> np.ndarray:
        """Which envs lost a life or failed in this vector step. `info` is as the vector env gave it."""
        return terminateds & (rewards <= 0)


def check_num_envs(num_envs: Any) -> int:
    if not isinstance(num_envs, int | np.integer) or not 1 <= num_envs <= MOST_ENVS:
        raise InputError(f"num_envs must be a whole number from 1 to {MOST_ENVS:,}, but is {num_envs!r}.")
    return int(num_envs)


def vectorise(make_one: Callable[[], gym.Env[Any, Any]], num_envs: int) -> VectorEnv:
    """Copies of an env stepped in this process, reset in the step that ends their episode."""
    return SyncVectorEnv([make_one] * num_envs, copy=False, autoreset_mode=AutoresetMode.SAME_STEP)
