"""Evaluating the agent of a run in progress: checks of its target, and its final result."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from gymnasium.vector import VectorEnv

from offtrail.core.seeds import derive_seed
from offtrail.core.state import Stateful, state_keys
from offtrail.envs.episodes import Outcome
from offtrail.envs.task import Task
from offtrail.experiments import guidance
from offtrail.experiments.config import Config
from offtrail.experiments.evaluation.episodes import Budget, describe_outcomes, play
from offtrail.experiments.evaluation.targets import Check, Target
from offtrail.loops.base import Loop

BUDGETS_PER_CHECK = 4


class Evaluator(Stateful):
    """Plays episodes on envs of its own, from seeds that depend only on the run's seed and step.

    Args:
        on_step: Called with the episodes played and planned, before each vector step. It may raise.
    """

    saved = state_keys(checks="_checks", next_check="_next_check")

    def __init__(self, config: Config, task: Task, loop: Loop, on_step: Callable[[int, int], None]) -> None:
        self._config, self._task, self._loop, self._on_step = config, task, loop, on_step
        self._checks = self._next_check = 0
        self._steps = 0  # of the evaluation in progress

    @property
    def target(self) -> Target | None:
        return Target.of(self._config.run, self._task, self._loop.collector.recent)

    def is_solved(self) -> bool:
        """Whether the agent passes a check. One is made only if training episodes give it a chance."""
        target, steps = self.target, self._loop.collector.steps
        if target is None or not self._config.log.eval_episodes or self._task.reuses_env:
            return False
        if steps < self._next_check or not self._is_promising(target):
            return False
        passed = self._check(Check(target, self._checks + 1, self._loop.collector.recent))
        self._checks += 1
        # Training goes on for long enough that checks stay a bounded share of the run.
        pause = 0 if self._task.compiled else self._steps // (2 if target.metric == "success_rate" else 1)
        self._next_check = steps + max(steps // 50, pause)
        return passed

    def result(self) -> dict[str, Any]:
        """The figures of episodes that played no part in any check."""
        with self._envs("result", self._config.log.eval_episodes) as (envs, budget, seed):
            outcomes = self._play(envs, budget, seed, self._config.log.eval_episodes)
        rewarded = sum(outcome["rewarded"] for outcome in outcomes) / len(outcomes)
        return describe_outcomes(outcomes) | {
            "evaluation_episodes": len(outcomes),
            "rewarded_share": rewarded,
        }

    def _is_promising(self, target: Target) -> bool:
        collector = self._loop.collector
        if not len(values := target.values(collector.recent)):
            return False
        if target.metric == "success_rate":
            # Long open episodes began under an older policy, so they veto a check only if there are many.
            return self._loop.may_be_solved(min(values.mean(), collector.solved / 0.7), target.value)
        # Exploration noise may keep every training episode below a return that evaluation reaches.
        overdue = self._config.run.stops_early and collector.steps >= 2 * self._next_check
        share = float((values >= target.value).mean())
        return overdue or values.mean() >= target.value or self._loop.may_be_solved(share, 0.5)

    def _check(self, check: Check) -> bool:
        outcomes: list[Outcome] = []
        # A batch takes as long as its slowest episode. With cheap envs, one wide batch is the quickest.
        first = self._config.log.eval_episodes * (2 if self._task.compiled else 1)
        needed: int | None = first
        with self._envs("check", first) as (envs, budget, seed):
            while needed and self._steps < BUDGETS_PER_CHECK * budget.steps:
                count = max(needed, budget.envs)
                decided = partial(check.is_decided, outcomes, count)
                played = self._play(envs, budget, derive_seed(seed, len(outcomes)), count, decided)
                if check.is_certain(outcomes, count, played):
                    return True
                if check.is_hopeless(outcomes, count, played):
                    return False
                outcomes += played
                needed = check.episodes_needed(outcomes)
        return needed == 0

    @contextmanager
    def _envs(self, purpose: str, episodes: int) -> Iterator[tuple[VectorEnv, Budget, int]]:
        config, task, collector = self._config, self._task, self._loop.collector
        budget = Budget.of(config, task, episodes, collector.steps, collector.recent)
        seed = derive_seed(config.run.seed, purpose, collector.steps)
        goals = guidance.live_goals(self._loop)
        self._steps = 0
        with task.closing(task.make(budget.envs, seed, threads=config.run.threads)) as envs:
            yield guidance.following(envs, config, task, goals), budget, seed

    def _play(
        self,
        envs: VectorEnv,
        budget: Budget,
        seed: int,
        episodes: int,
        is_decided: Callable[[list[Outcome]], bool] = lambda outcomes: False,
    ) -> list[Outcome]:
        judged = 0

        def on_step(outcomes: list[Outcome]) -> bool:
            nonlocal judged
            self._steps += envs.num_envs
            self._on_step(len(outcomes), episodes)
            changed, judged = len(outcomes) > judged, len(outcomes)
            return changed and is_decided(outcomes)

        limit = budget.episode_limit(self._task, envs.num_envs)
        agent, task = self._loop.agent, self._task
        return play(agent, envs, task, episodes, seed, steps=budget.steps, max_length=limit, on_step=on_step)
