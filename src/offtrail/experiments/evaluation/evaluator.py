"""Evaluating the agent of a run in progress: checks of its target, and its final result."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from gymnasium.vector import VectorEnv

from offtrail.agents.base import Agent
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
SCREEN_EPISODES = 10
TRIAL_ENVS = 4
TRAINING_PER_CHECKED_STEP = 6
COMPILED_DISCOUNT = 16  # so many steps in a wide batch of compiled envs count as one


class Evaluator(Stateful):
    """Plays episodes on envs of its own, from seeds that depend only on the run's seed and step.

    Args:
        on_step: Called with the episodes played and planned, before each vector step. It may raise.
    """

    saved = state_keys(checks="_checks", next_check="_next_check", spent="_spent", dearest="_dearest")

    def __init__(self, config: Config, task: Task, loop: Loop, on_step: Callable[[int, int], None]) -> None:
        self._config, self._task, self._loop, self._on_step = config, task, loop, on_step
        self._checks = self._next_check = 0
        self._spent = self._dearest = 0  # the steps of all checks so far, and of the longest one
        self._steps = 0  # of the evaluation in progress
        self._opened = ExitStack()
        self._trial_envs: VectorEnv | None = None

    @property
    def target(self) -> Target | None:
        return Target.of(self._config.run, self._task, self._loop.collector.recent)

    def is_solved(self) -> bool:
        """Whether the agent passes a check. One is made once it has a chance and training has paid for it."""
        target, collector = self.target, self._loop.collector
        if target is None or not self._config.log.eval_episodes or self._task.reuses_env:
            return False
        if (steps := collector.steps) < self._next_check or not self._is_promising(target):
            return False
        check, screened, checked = Check(target, self._checks + 1, collector.recent), 0, 0
        passed = target.values(collector.recent).mean() >= target.value
        if not passed:
            passed = self._screen(check)
            screened = self._steps * self._config.run.threads  # the other cores waited
        if passed:
            passed = self._check(check)
            checked = self._steps // (COMPILED_DISCOUNT if self._task.compiled else 1)
            self._checks += 1
        self._spent, self._dearest = self._spent + screened + checked, max(self._dearest, screened + checked)
        # The dearest check is not charged, so that one near miss does not put off the next check for long.
        paid_at = TRAINING_PER_CHECKED_STEP * (self._spent - self._dearest)
        self._next_check = max(paid_at, steps + max(steps // 50, min(20 * screened, steps // 5)))
        return bool(passed)

    def trial(self, agent: Agent, episodes: int, seed: int) -> list[Outcome]:
        """Episodes that compare policies: under one seed, each meets the same starts.

        Their envs stay open until `close`, as there are many trials and an env may be slow to start.
        """
        if self._trial_envs is None:
            count = min(TRIAL_ENVS, self._config.task.num_envs)
            self._trial_envs = self._opened.enter_context(self._envs("trial", episodes, count))[0]
        return self._play(self._trial_envs, self._budget(episodes), seed, episodes, agent=agent)

    def close(self) -> None:
        self._opened.close()

    def result(self, agent: Agent) -> dict[str, Any]:
        """The figures of episodes that played no part in any check or trial."""
        with self._envs("result", self._config.log.eval_episodes) as (envs, budget, seed):
            outcomes = self._play(envs, budget, seed, self._config.log.eval_episodes, agent=agent)
        rewarded = sum(outcome["rewarded"] for outcome in outcomes) / len(outcomes)
        return describe_outcomes(outcomes) | {
            "evaluation_episodes": len(outcomes),
            "rewarded_share": rewarded,
        }

    def _is_promising(self, target: Target) -> bool:
        collector = self._loop.collector
        if not len(values := target.values(collector.recent)):
            return False
        waiting = self._config.run.stops_early
        # A learner that evaluation spares its noise may be far better than any training episode shows.
        if waiting and self._loop.may_be_solved(0.5, 1.0):
            return True
        if target.metric == "success_rate":
            # Long open episodes began under an older policy, so they veto a check only if there are many.
            return self._loop.may_be_solved(min(values.mean(), collector.solved / 0.7), target.value)
        overdue = waiting and collector.steps >= 2 * self._next_check  # the recent episodes lag behind
        share = float((values >= target.value).mean())
        return overdue or values.mean() >= target.value or self._loop.may_be_solved(share, 0.5)

    def _screen(self, check: Check) -> bool:
        """Whether a few episodes, one after another, leave a check worth its cost. They are no part of it."""
        episodes = min(SCREEN_EPISODES, self._config.log.eval_episodes)
        with self._envs("screen", self._config.log.eval_episodes, 1) as (envs, budget, seed):

            def fails(played: list[Outcome]) -> bool:
                unbiased = envs.num_envs == 1  # in a batch, the short episodes come first
                return check.is_hopeless([], episodes, played) or (unbiased and check.is_unlikely(played))

            return not fails(self._play(envs, budget, seed, episodes, fails))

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

    def _budget(self, episodes: int) -> Budget:
        collector = self._loop.collector
        return Budget.of(self._config, self._task, episodes, collector.steps, collector.recent)

    @contextmanager
    def _envs(self, purpose: str, episodes: int, count: int = 0) -> Iterator[tuple[VectorEnv, Budget, int]]:
        config, task, collector = self._config, self._task, self._loop.collector
        budget = self._budget(episodes)
        seed = derive_seed(config.run.seed, purpose, collector.steps)
        goals = guidance.live_goals(self._loop)
        self._steps = 0
        with task.closing(task.make(count or budget.envs, seed, threads=config.run.threads)) as envs:
            yield guidance.following(envs, config, task, goals), budget, seed

    def _play(
        self,
        envs: VectorEnv,
        budget: Budget,
        seed: int,
        episodes: int,
        is_decided: Callable[[list[Outcome]], bool] = lambda outcomes: False,
        agent: Agent | None = None,
    ) -> list[Outcome]:
        judged = 0

        def on_step(outcomes: list[Outcome]) -> bool:
            nonlocal judged
            self._steps += envs.num_envs
            self._on_step(len(outcomes), episodes)
            changed, judged = len(outcomes) > judged, len(outcomes)
            return changed and is_decided(outcomes)

        limit = budget.episode_limit(self._task, max(envs.num_envs, budget.envs))
        agent, task = agent or self._loop.agent, self._task
        return play(agent, envs, task, episodes, seed, steps=budget.steps, max_length=limit, on_step=on_step)
