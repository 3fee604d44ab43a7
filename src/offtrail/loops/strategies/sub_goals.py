"""PotER in a loop: random actions beyond the last goal, and rewards for reaching goals."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from offtrail.core.observations import ObservationCodec
from offtrail.core.spaces import Spaces
from offtrail.core.transitions import Step
from offtrail.loops.strategy import Files, Host, Notes, Strategy
from offtrail.poter.curriculum import Change
from offtrail.poter.pictures import draw
from offtrail.poter.wrapper import PotER, split_stages, stage_column
from offtrail.replay.rollout import Rollout


class SubGoals(Strategy):
    """A stored step keeps the cell that it entered, from which its stage and reward follow for any goals.

    Args:
        wrapper: The collector's envs. It is saved with them, and pays the task's rewards alone.
        background: Gives a picture of the task to draw the goals on, or None.

    Attributes:
        changes: How the goals changed during the present rollout.
        forces_actions: Whether it chooses the random actions. If not, the loop has to.
    """

    name = "sub_goals"
    replayed = ("cells",)
    forces_actions = True

    def __init__(self, wrapper: PotER, background: Callable[[], np.ndarray | None] = lambda: None) -> None:
        self.wrapper, self._background = wrapper, background
        self.changes: list[Change] = []

    def attach(self, loop: Host) -> None:
        super().attach(loop)
        inner = dataclasses.replace(Spaces.of(self.wrapper.env), readings=loop.env_codec.readings)
        loop.env_codec = ObservationCodec.of(inner)

    def prepare(self) -> None:
        self.changes = []

    def override(self, actions: np.ndarray) -> np.ndarray:
        agent, masks, exploring = self.loop.agent, self.loop.collector.masks, self.wrapper.exploring
        if self.forces_actions and (count := np.count_nonzero(exploring)):
            actions[exploring] = agent.action_codec.sample(
                count, agent.rng, None if masks is None else masks[exploring]
            )
        return exploring

    def observe(self, step: Step) -> Notes:
        progress = self.wrapper.progress
        if progress.change is not None:
            self.changes.append(progress.change)
        notes = {"cells": progress.cells, "stages": progress.stages, "exploring": progress.since >= 0}
        return notes | {"goal_rewards": progress.rewards}

    def reward(self, rollout: Rollout) -> np.ndarray:
        return rollout.notes["goal_rewards"]

    def relabel(
        self, observations: np.ndarray, next_observations: np.ndarray, notes: Notes, exists: np.ndarray
    ) -> np.ndarray:
        first = split_stages(self.loop.agent.observation_codec, observations)[1]
        stages, rewards = self.wrapper.curriculum.relabel(first, notes["cells"])
        self.write_stages(observations, stages[0])
        self.write_stages(next_observations, stages[exists.sum(0), np.arange(len(first))])
        return rewards

    @staticmethod
    def write_stages(observations: np.ndarray, stages: np.ndarray) -> None:
        stage_column(observations)[:] = stages

    def metrics(self) -> Mapping[str, Any]:
        return self.wrapper.curriculum.metrics()

    def summary(self) -> Mapping[str, Any]:
        """It names any input that PotER had and the agent did not."""
        curriculum, cells = self.wrapper.curriculum, self.wrapper.cells
        facts = {"cell": cells.name, "privileged": cells.privileged, "influence": curriculum.d_o}
        return {"poter": facts | {"phase": curriculum.phase, "goals": len(curriculum.goals)}}

    def files(self) -> Files:
        """poter.png, if the cells have places."""
        figure = draw(self.wrapper, self._background()) if self.loop.collector.episodes else None
        return {} if figure is None else {"poter.png": lambda file: figure.savefig(file, format="png")}
