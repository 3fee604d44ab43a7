"""Ending a run with its best policy, where that is not the last."""

import copy
from typing import Any

import numpy as np

from offtrail.agents.base import Agent
from offtrail.core.seeds import derive_seed
from offtrail.core.state import Stateful, snapshot, state_keys
from offtrail.envs.task import Task
from offtrail.experiments.config import Config
from offtrail.experiments.evaluation.evaluator import TRIAL_ENVS, Evaluator
from offtrail.loops.base import Loop

GROWTH = 0.1  # of a run between two trials, at least
TRAINING_PER_TRIAL_STEP = 6
STANDARD_ERRORS = 1.5  # by which an earlier policy must beat the last


class BestPolicy(Stateful):
    """Keeps the policy that did best in trials, which all meet the same starts.

    The best of many trials owes something to luck, so at the end it plays the last policy under a new seed.
    """

    saved = state_keys(
        weights="_weights",
        score="_score",
        step="_step",
        tried_at="_tried_at",
        won_at="_won_at",
        spent="_spent",
    )

    def __init__(self, config: Config, task: Task, loop: Loop, evaluator: Evaluator) -> None:
        self._config, self._loop, self._evaluator = config, loop, evaluator
        # PotER's goals belong to the last policy, and a reward-free run may not look at the task's rewards.
        possible = (
            config.log.eval_episodes
            and config.task.reward_weight
            and not (task.reuses_env or config.run.poter)
        )
        self._enabled = bool(possible and getattr(config.learner, "keep_best", False))
        self._weights: dict[str, Any] | None = None
        self._score, self._step = [-np.inf], 0
        self._tried_at = self._spent = 0
        self._won_at = -1  # the step at which it beat the last policy

    @property
    def chosen(self) -> dict[str, Any] | None:
        """The weights that the run has ended with, if they are not the last."""
        return self._weights if self._won_at == self._loop.collector.steps else None

    def consider(self) -> None:
        """Try the present policy, once the steps since the last trial have paid for another."""
        steps, since = self._loop.collector.steps, self._loop.collector.steps - self._tried_at
        if self._enabled and since >= GROWTH * steps and (episodes := self._affordable(since)):
            score = self._try(self._loop.agent, episodes, "trials").mean(1).tolist()
            if score >= self._score:
                self._weights, self._score, self._step = snapshot(self._loop.agent.weights()), score, steps
            self._tried_at = steps

    def choose(self) -> Agent:
        """The agent that the run ends with."""
        last, steps = self._loop.agent, self._loop.collector.steps
        if self._weights is None or self._step == steps:
            return last
        earlier, episodes = copy.deepcopy(last), max(self._affordable(steps // 2), TRIAL_ENVS)
        earlier.load_weights(self._weights)
        if not _clearly_better(*(self._try(agent, episodes, "final") for agent in (earlier, last))):
            return last
        self._won_at = steps
        return earlier

    def summary(self) -> dict[str, int]:
        step = self._step if self.chosen else self._loop.collector.steps
        return {"policy_step": step, "trial_steps": self._spent} if self._enabled else {}

    def _affordable(self, steps: int) -> int:
        length = np.mean([outcome["length"] for outcome in self._loop.collector.recent] or [np.inf])
        rounds = int(steps / TRAINING_PER_TRIAL_STEP / length / TRIAL_ENVS)
        return min(rounds * TRIAL_ENVS, self._config.log.eval_episodes)

    def _try(self, agent: Agent, episodes: int, purpose: str) -> np.ndarray:
        """Each episode's figures [2, episodes]: that of the target, which counts first, and its return."""
        outcomes = self._evaluator.trial(agent, episodes, derive_seed(self._config.run.seed, purpose))
        self._spent += sum(outcome["length"] for outcome in outcomes)
        returns, target = [outcome["score"] for outcome in outcomes], self._evaluator.target
        return np.array([target.values(outcomes) if target else returns, returns])


def _clearly_better(one: np.ndarray, other: np.ndarray) -> bool:
    """By the first of their figures in which the means differ."""
    for ours, theirs in zip(one, other, strict=True):
        if lead := ours.mean() - theirs.mean():
            return bool(lead > STANDARD_ERRORS * np.sqrt(ours.var() / len(ours) + theirs.var() / len(theirs)))
    return False
