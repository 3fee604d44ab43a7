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
    """Counts the goals that episodes have reached, for a policy that acts outside the wrapper.

    Attributes:
        codec: Reads the env's own observations.
        goals: The keys of the cells to reach, in order.
    """

    def __init__(self, config: Config, space: Any, goals: Goals) -> None:
        self.codec = ObservationCodec(space["observation"], readings=goals["readings"])
        self.cells = make_cells(goals["kind"], self.codec, config.sections["curriculum"], config.run.env)
        self.cells.load_state_dict(goals["cells"])
        self.goals = np.asarray(goals["goals"])

    def advance(self, stages: np.ndarray, rows: np.ndarray, info: Mapping[str, Any]) -> np.ndarray:
        """The stages [env] at these packed observations, from those before: -1 if an episode starts."""
        reached = stages < 0
        if (due := ~reached & (stages < len(self.goals))).any():
            own = {key: values[due] for key, values in arrays_of(info).items()}
            reached[due] = self.cells.keys(rows[due], own) == self.goals[stages[due]]
        return stages + reached


def live_goals(loop: "Loop") -> Goals | None:
    return envs.goal_state() if isinstance(envs := loop.collector.envs, PotER) else None
