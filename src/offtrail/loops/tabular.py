"""The loop of tabular Q-learning: it learns from each step at once."""

import math
from typing import Any

import numpy as np

from offtrail.agents import tabular_engine as engine
from offtrail.agents.tabular import QLearning
from offtrail.cells.base import Cells
from offtrail.core.transitions import Step
from offtrail.envs.collector import RECENT_EPISODES, Collector
from offtrail.envs.maze import MazeVectorEnv
from offtrail.envs.maze.layout import GOAL
from offtrail.loops import tabular_maze
from offtrail.loops.base import Loop
from offtrail.loops.strategies.sub_goals import SubGoals
from offtrail.loops.strategies.visits import VisitMap
from offtrail.poter.curriculum import Change, Curriculum
from offtrail.poter.settings import CurriculumSettings

STEPS_PER_ADVANCE = 500
STEPS_PER_BONUS_UPDATE = 128


class TabularLoop(Loop):
    """One env in a maze, with no bonus and the usual cells, takes the same steps in compiled code."""

    agent: QLearning

    def __init__(self, collector: Collector, agent: QLearning, *args: Any, **kwargs: Any) -> None:
        super().__init__(collector, agent, *args, **kwargs)
        goals, self.visits = self.find(SubGoals), self.find(VisitMap)
        self.guide = goals.wrapper if goals else None
        guide, settings, envs = self.guide, agent.settings, collector.envs
        agent.prepare(collector.num_envs, guide is not None)
        self._entries = np.zeros(collector.num_envs, engine.ENTRY)
        self._curriculum = guide.curriculum if guide else Curriculum(CurriculumSettings(max_cells=16))
        if guide is None:
            self._curriculum.retire()
        inner = guide.env if guide else envs
        usual = guide is None or (type(guide.cells) is Cells and guide.has_usual_deaths)
        self._maze = inner if isinstance(inner, MazeVectorEnv) and usual else None
        self.compiled = self._maze is not None and self.bonus is None and collector.num_envs == 1
        if self._maze is not None:
            states = np.arange(self._maze.maze.tiles.size, dtype=np.int32)
            self._lesson = tabular_maze.Lesson(
                keys=Cells().keys(states[:, None].view(np.uint8), {}),
                width=self._maze.grid_shape[1],
                epsilon=float(settings.epsilon),
                exploring_epsilon=1.0
                if self._curriculum.settings.random_actions
                else float(settings.epsilon),
                reward_weight=float(self.reward_weight),
                goal_reward=float(self._curriculum.settings.goal_reward),
            )

    def advance(self) -> None:
        steps, every = self.collector.steps, STEPS_PER_ADVANCE
        stop = max(steps + 1, min((steps // every + 1) * every, self.budget))
        while self.collector.steps < stop:
            (self._play_compiled if self.compiled else self._play)(stop - self.collector.steps)
        self._log({"q/rows": self.agent.head["rows"]})

    def may_be_solved(self, training_success: float, target: float) -> bool:
        """Beside deadly tiles, the random actions of training hide how good the greedy policy is."""
        if self._maze is None:
            return training_success > 0
        failures = math.floor(tabular_maze.TEST_EPISODES * (1 - target) + 1e-9)
        stream, goals = ~self.agent.stream, self._curriculum.goals
        return tabular_maze.passes_test(
            self._maze.world, self.agent.table, goals, self._lesson.keys, stream, failures
        )

    def _play(self, most: int) -> None:
        collector, agent, entries, guide = self.collector, self.agent, self._entries, self.guide
        seen = []
        for _ in range(-(-min(most, STEPS_PER_BONUS_UPDATE) // collector.num_envs)):
            epsilons = np.full(collector.num_envs, float(agent.settings.epsilon))
            for strategy in self.strategies:
                strategy.prepare()
            taken = self._step(agent.act(collector.maker.observations, epsilons))
            rollout = self._stack([taken])
            self._score(rollout, train=False)
            step, learned, bonus = taken.step, rollout.steps, rollout.bonus
            seen.append(Step(*(field[0] for field in learned)))
            entries["state"], entries["stage"] = agent.read(step.observations)
            entries["next_state"], entries["next_stage"] = agent.read(step.next_observations)
            entries["action"] = np.ravel_multi_index(tuple(step.actions.T), agent.action_codec.sizes)
            entries["valid"], entries["terminated"], entries["ended"] = (
                step.valid,
                step.terminateds,
                step.ends,
            )
            entries["task_reward"], entries["reward"] = learned.rewards[0], learned.rewards[0] + bonus[0]
            if guide is not None:
                entries["reward"] += guide.progress.rewards
                entries["next_stage"] = guide.progress.next_stages
                entries["cell"], entries["since"] = guide.progress.cells, guide.progress.since
            agent.update(entries)
            for strategy in self.strategies:
                self._log(strategy.learn(rollout) or {})
            if guide is not None:
                starts = (step.ends | ~step.valid) & ~collector.maker.filler
                self._follow(guide.progress.change, agent.read(collector.maker.observations)[0][starts])
        if self.bonus is not None:
            self.bonus.update(self._for_bonus(Step.stack(seen)))

    def _play_compiled(self, most: int) -> None:
        assert self._maze is not None
        collector, agent, world, lesson = self.collector, self.agent, self._maze.world, self._lesson
        agent.make_room(most)
        trace = np.empty((most, 2), np.int64)
        taken = tabular_maze.play(
            world, agent.table, self._curriculum.ledger, lesson, agent.stream, self._entries, trace
        )
        reached, lengths = trace[:taken].T
        collector.steps += taken
        ends = np.flatnonzero(lengths)
        outcomes = zip(lengths[ends].tolist(), (world.tiles[reached[ends]] == GOAL).tolist(), strict=True)
        collector.finished = [
            {"env": 0, "score": float(won), "length": length, "success": won, "paid": won, "extras": {}}
            for length, won in outcomes
        ]
        collector.episodes += len(ends)
        collector.recent = (collector.recent + collector.finished)[-RECENT_EPISODES:]
        if self.visits is not None:
            self.visits.count(
                reached % lesson.width, reached // lesson.width, np.zeros(taken), collector.steps
            )
        if self.guide is not None:
            ended = bool(lengths[-1])
            self._follow(self._curriculum.decide(ended), lesson.keys[world.start : world.start + ended])

    def _follow(self, change: Change | None, starts: np.ndarray) -> None:
        """Take in a change of the goals, and retire them if the way is known from a new episode's start."""
        if change is not None and change.added:
            self.agent.add_goal(
                self._curriculum.goals[-1], change.goals, self._curriculum.settings.goal_reward
            )
        elif change is not None:
            self.agent.drop_goals(change.goals)
        if len(starts) and engine.any_knows_the_way(self.agent.table, starts):
            self.agent.retire()
            self._curriculum.retire()

    def _end_episodes(self) -> None:
        super()._end_episodes()
        self.agent.table.tails[:] = -1
