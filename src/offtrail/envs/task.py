"""What a task is beyond its env: how to build it, what success means, and its default settings."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from gymnasium.vector import VectorEnv

from offtrail.core.errors import InputError
from offtrail.core.spaces import Spaces
from offtrail.envs.autoreset import successor_info
from offtrail.envs.goals import GoalPlaces

if TYPE_CHECKING:
    from offtrail.cells.choice import CellChoice, Kinds

MOST_ENVS = 65_536


@dataclass(frozen=True)
class Episode:
    """A finished episode, in the task's own rewards.

    Attributes:
        score: The sum of its rewards.
        info: The info of its last step, for this env alone.
    """

    score: float
    length: int
    terminated: bool
    last_reward: float
    info: Mapping[str, Any]


class Task:
    """A family of envs. A suite subclasses it and says how it differs.

    Attributes:
        ids: The ids or id patterns that `offtrail list envs` shows.
        prefixes: How the suite's ids begin, in lower case.
        success_flag: The key in `info` that tells a success from a death when an episode terminates.
        open_ended: Whether its episodes merely end, and never in success.
        on_tiles: Whether it is a small world of tiles, in which a sub-goal is always near.
        cell_options: The options that put into `info` what the suite's cells read.
        defaults: Settings that suit the suite, laid out like a config file.
        clip_rewards: Whether agents learn from the signs of the rewards. Logs keep the true score.
        compiled: Whether copies and steps cost so little that evaluation need not limit them.
        options: The user's keywords for the env.
        stored_options: What a run adds to them, so that it needs no file that the env was read from.
        success_return: If set, an episode succeeds by reaching this return, whatever `success` says.
        success_at: At which step a flag of success in `info` counts: "any", "last", or by its key.
        reward_threshold: The mean return at which the task counts as solved. Known after `make`.
        time_limit: The most steps of an episode, if the env declares it. Known after `make`.
        step_seconds: The simulated time of one step, if the env declares it as `dt`. Known after `make`.
        reuses_env: Whether every `make` gives the same env, which its owner closes. Known after `make`.
    """

    ids: ClassVar[tuple[str, ...]] = ()
    prefixes: ClassVar[tuple[str, ...]] = ()
    success_flag: ClassVar[str | None] = None
    open_ended = on_tiles = False
    cell_options: ClassVar[dict[str, Any]] = {}
    defaults: ClassVar[dict[str, Any]] = {}
    clip_rewards: ClassVar[bool] = False
    compiled = False
    success_return: float | None = None
    success_at = "auto"
    reward_threshold: float | None = None
    time_limit: int | None = None
    step_seconds: float | None = None
    reuses_env = False

    def __init__(self, id: str, options: Mapping[str, Any]) -> None:
        self.id, self.options, self.stored_options = id, dict(options), dict[str, Any]()

    @classmethod
    def claims(cls, id: str) -> bool:
        """Whether `id` belongs to this suite. It must not import the simulator."""
        return id.lower().startswith(cls.prefixes)

    @classmethod
    def options_for(cls, env: str, id: str, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """Of the options in a config for `id`, those that still hold when the user names `env`."""
        return options

    @classmethod
    def cells(cls, id: str) -> "Kinds":
        """The suite's own kinds of cells for this id, by name. Any under "auto" are a search's default."""
        return {}

    @cached_property
    def spaces(self) -> Spaces:
        """The spaces of one env, which is built to read them."""
        with self.closing(self.make(1, 0)) as envs:
            return Spaces.of(envs)

    @cached_property
    def goal_places(self) -> GoalPlaces | None:
        """Where observations hold the goals, if the envs have goals and a `compute_reward`."""
        return None

    def make(self, num_envs: int, seed: int, *, threads: int = 1, render: bool = False) -> VectorEnv:
        """The envs to train on, which `reset(seed=seed)` will start. With `render`, they give RGB frames.

        If they have `state_dict` and `load_state_dict`, a resumed run goes on in mid-episode.
        """
        raise NotImplementedError

    def make_for_training(self, num_envs: int, seed: int, threads: int, evaluated: bool) -> VectorEnv:
        """`make`, for a run that also opens envs for evaluation if it is `evaluated`."""
        return self.make(num_envs, seed, threads=threads)

    def make_for_evaluation(self, num_envs: int, seed: int, *, render: bool = False) -> VectorEnv:
        """The envs of `offtrail eval`: a reference implementation, where training uses a faster one."""
        return self.make(num_envs, seed, render=render)

    def with_cells(self, cell: "CellChoice" = "auto", observed: bool = True) -> "Task":
        """The same task with its `cell_options`. Unless it is `observed`, it shows only what `cell` needs."""
        return self

    @contextmanager
    def closing(self, envs: VectorEnv) -> Iterator[VectorEnv]:
        """Close envs that this task made after a block, unless they belong to the user."""
        try:
            yield envs
        finally:
            if not self.reuses_env:
                envs.close()

    def success(self, episode: Episode) -> bool | None:
        """Whether the episode solved the task, or None if nothing defines that."""
        return bool(episode.info[self.success_flag]) if self.success_flag else None

    def extras(self, episode: Episode) -> dict[str, float]:
        """Further figures of an episode, logged as `task/<name>`."""
        return {}

    def died(
        self, rewards: np.ndarray, terminateds: np.ndarray, truncateds: np.ndarray, info: Mapping[str, Any]
    ) -> np.ndarray:
        """Which envs lost a life or failed in this vector step. `info` is as the vector env gave it."""
        if self.success_flag:
            return terminateds & ~successor_info(info, self.success_flag, terminateds | truncateds)
        return terminateds & (rewards <= 0)


def check_num_envs(num_envs: Any) -> int:
    if not isinstance(num_envs, int | np.integer) or not 1 <= num_envs <= MOST_ENVS:
        raise InputError(f"num_envs must be a whole number from 1 to {MOST_ENVS:,}, but is {num_envs!r}.")
    return int(num_envs)
