"""PotER in a loop: random actions beyond the last goal, and rewards for reaching goals."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from offtrail.core.transitions import Step
from offtrail.loops.strategy import Effect, Files, Notes, Strategy
from offtrail.poter.pictures import draw
from offtrail.poter.wrapper import PotER, split_stages, stage_column


class SubGoals(Strategy):
    """A stored step keeps the cell that it entered, from which its stage and reward follow for any goals.

    Args:
        wrapper: The collector's envs. It is saved with them, and pays the task's rewards alone.
        background: Gives a picture of the task to draw the goals on, or None.
        forces_actions: Whether it chooses the random actions. If not, the agent has to.
    """

    name = "sub_goals"
    replayed = ("cells",)

    def __init__(
        self, wrapper: PotER, background: Callable[[], np.ndarray | None], forces_actions: bool
    ) -> None:
        self.wrapper, self._background, self._forces_actions = wrapper, background, forces_actions

    def override(self, actions: np.ndarray) -> np.ndarray:
        agent, masks, exploring = self.loop.agent, self.loop.collector.masks, self.wrapper.exploring
        if self._forces_actions and (count := np.count_nonzero(exploring)):
            actions[exploring] = agent.action_codec.sample(
                count, agent.rng, None if masks is None else masks[exploring]
            )
        return exploring

    def observe(self, step: Step) -> Effect:
        progress = self.wrapper.progress
        notes = {"cells": progress.cells, "stages": progress.stages, "exploring": progress.since >= 0}
        change = 0 if progress.change is None else 1 if progress.change.added else -1
        return Effect(notes | {"goal_change": np.full(len(step.valid), change)}, progress.rewards)

    def relabel(
        self, observations: np.ndarray, next_observations: np.ndarray, notes: Notes, exists: np.ndarray
    ) -> np.ndarray:
        first = split_stages(self.loop.agent.observation_codec, observations)[1]
        stages, rewards = self.wrapper.curriculum.relabel(first, notes["cells"])
        stage_column(observations)[:] = stages[0]
        stage_column(next_observations)[:] = stages[exists.sum(0), np.arange(len(first))]
        return rewards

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
