"""The loop of tabular Q-learning: it learns from each step at once."""

from typing import Any

import numpy as np

from offtrail.agents import tabular_kernels as kernels
from offtrail.agents.tabular import QLearning
from offtrail.loops.base import Loop, Taken
from offtrail.loops.strategies.sub_goals import SubGoals
from offtrail.loops.strategies.visits import VisitMap
from offtrail.loops.tabular_maze import CompiledMaze
from offtrail.poter.curriculum import Change
from offtrail.replay.rollout import Rollout

STEPS_PER_ADVANCE = 500
STEPS_PER_ROLLOUT = 128


class TabularLoop(Loop):
    """The table learns while a rollout is collected, and the bonus afterwards.

    Attributes:
        compiled: Whether a `CompiledMaze` takes the steps and learns from them, many at a time.
    """

    agent: QLearning

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        collector, goals = self.collector, self.find(SubGoals)
        self._poter = goals.wrapper if goals else None
        self.agent.prepare(collector.num_envs, goals is not None)
        self.agent.check_repeatable(collector.maker.observations)
        self._transitions = np.zeros(collector.num_envs, kernels.TRANSITION)
        self._stop = 0
        self._maze = CompiledMaze.of(collector, self.agent, self._poter, self.reward_weight)
        self.compiled = (
            self._maze is not None
            and self.bonus is None
            and not self.coverage.reads_info
            and collector.num_envs == 1
            and all(isinstance(each, SubGoals | VisitMap) for each in self.strategies)
        )

    def advance(self) -> None:
        collector, every = self.collector, STEPS_PER_ADVANCE
        self._stop = max(collector.steps + 1, min((collector.steps // every + 1) * every, self.budget))
        while collector.steps < self._stop:
            super().advance()
        self._log({"q/rows": self.agent.status["rows"]})

    def collect(self) -> Rollout:
        collector, most = self.collector, self._stop - self.collector.steps
        if self.compiled and self._maze is not None:
            rollout = self._maze.train(most)
            if self._poter is not None:
                ended = bool(rollout.steps.ends[-1, 0])
                self._follow_goals(self._poter.curriculum.decide(ended), [self._maze.start_key] * ended)
            return rollout
        length = -(-min(most, STEPS_PER_ROLLOUT) // collector.num_envs)
        taken, bonuses = zip(*(self._step_and_update() for _ in range(length)), strict=True)
        rollout = self._stack(taken)
        rollout.bonus = np.array(bonuses)
        return rollout

    def learn(self, rollout: Rollout) -> None:
        if self.bonus is not None:
            self._train_bonus(rollout.steps)

    def may_be_solved(self, training_success: float, target: float) -> bool:
        """Beside deadly tiles, the random actions of training hide how good the greedy policy is."""
        return training_success > 0 if self._maze is None else self._maze.greedy_succeeds(target)

    def _step_and_update(self) -> tuple[Taken, np.ndarray]:
        """Take a vector step and update the table from it. Returns the step and its bonus."""
        agent, maker, new = self.agent, self.collector.maker, self._transitions
        agent.check_repeatable(maker.observations)
        random = self._poter is not None and self._poter.exploring
        taken = self._step(agent.explore(maker.observations, self.collector.masks, random))
        step, rollout = taken.step, self._stack([taken])
        self._score(rollout, train=False)
        new["state"], new["stage"] = agent.read(step.observations)
        new["next_state"], new["next_stage"] = agent.read(step.next_observations)
        new["action"] = np.ravel_multi_index(tuple(step.actions.T), agent.action_codec.sizes)
        new["valid"], new["terminated"], new["ended"] = step.valid, step.terminateds, step.ends
        new["task_reward"] = rollout.steps.rewards[0]
        new["reward"] = new["task_reward"] + rollout.bonus[0] + rollout.added_rewards[0]
        if self._poter is not None:
            progress = self._poter.progress
            new["next_stage"] = progress.next_stages
            new["cell"], new["since"] = progress.cells, progress.since
        agent.update(new, taken.next_masks)
        if self._poter is not None:
            starts = (step.ends | ~step.valid) & ~maker.filler
            self._follow_goals(self._poter.progress.change, agent.read(maker.observations[starts])[0])
        return taken, rollout.bonus[0]

    def _follow_goals(self, change: Change | None, starts: Any) -> None:
        """Take in a change of the goals. Retire them if the task's values lead from one of the `starts`."""
        assert self._poter is not None
        agent, curriculum = self.agent, self._poter.curriculum
        if change is not None and change.added:
            agent.add_goal(curriculum.goals[-1], change.goals, curriculum.settings.goal_reward)
        elif change is not None:
            agent.drop_goals(change.goals)
        if any(kernels.can_retire(agent.table, start) for start in starts):
            agent.retire()
            curriculum.retire()

    def _end_episodes(self) -> None:
        super()._end_episodes()
        self.agent.table.latest[:] = -1
