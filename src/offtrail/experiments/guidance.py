"""PotER around a run's envs: in training, in evaluation, and for a loaded policy."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.vector import VectorEnv

from offtrail.cells.base import arrays_of
from offtrail.core.observations import ObservationCodec
from offtrail.core.seeds import derive_seed
from offtrail.envs.task import Task
from offtrail.experiments.config import Config
from offtrail.poter.choice import make_cells
from offtrail.poter.wrapper import PotER

if TYPE_CHECKING:
    from offtrail.loops.base import Loop

Goals = Mapping[str, Any]  # a `PotER.goal_state`


def guided(envs: VectorEnv, config: Config, task: Task) -> VectorEnv:
    """The envs to train on. They pay the task's rewards alone, so that logs never hold those of goals."""
    if not config.run.poter:
        return envs
    seed = derive_seed(config.run.seed, "goals")
    return PotER(
        envs,
        config.sections["curriculum"],
        task=task,
        add_reward=False,
        seed=seed,
        reward_free=not config.task.reward_weight,
    )


def following(envs: VectorEnv, config: Config, task: Task, goals: Goals | None) -> VectorEnv:
    """The envs to evaluate on: they show the stage along `goals`, and seek no others."""
    if goals is None:
        return envs
    settings = dataclasses.replace(config.sections["curriculum"], cell=goals["kind"], max_cells=16)
    wrapper = PotER(envs, settings, task=task, add_reward=False)
    wrapper.freeze(goals)
    return wrapper


def saved_goals(config: Config, checkpoint: Mapping[str, Any]) -> Goals | None:
    if not config.run.poter:
        return None
    goals = checkpoint["loop"]["collector"]["envs"]
    asked = config.sections["curriculum"].cell  # code is imported on the word of the config alone
    return goals | {"kind": asked} if ":" in asked + goals["kind"] else goals


class StageKeeper:
    """Counts the goals that one env's episode has reached, for a policy that acts outside the wrapper."""

    def __init__(self, config: Config, space: Any, goals: Goals) -> None:
        self.codec = ObservationCodec(space["observation"], readings=goals["readings"])
        self._cells = make_cells(goals["kind"], self.codec, config.sections["curriculum"], config.run.env)
        self._cells.load_state_dict(goals["cells"])
        self._goals = goals["goals"].tolist()
        self.reset()

    def reset(self) -> None:
        self._stage, self._started = 0, False

    def staged(self, observation: Any, info: Mapping[str, Any] | None) -> dict[str, Any]:
        if self._started and self._stage < len(self._goals):
            rows = self.codec.pack(observation, (), "observation")[None]
            batched = {name: np.asarray(value)[None] for name, value in (info or {}).items() if _plain(value)}
            self._stage += int(self._cells.keys(rows, arrays_of(batched))[0] == self._goals[self._stage])
        self._started = True
        return {"observation": observation, "stage": self._stage}


def _plain(value: Any) -> bool:
    return (
        np.isscalar(value)
        or isinstance(value, np.ndarray)
        or (isinstance(value, tuple | list) and all(map(np.isscalar, value)))
    )


def live_goals(loop: "Loop") -> Goals | None:
    return envs.goal_state() if isinstance(envs := loop.collector.envs, PotER) else None
