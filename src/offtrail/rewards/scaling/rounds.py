"""Rounds of exploration: periods in which the bonus outweighs rewards that lead nowhere."""

import math

import numpy as np

from offtrail.core.numeric import (
    Array,
    Portable,
    Scalar,
    cast,
    exp,
    is_tensor,
    maximum,
    minimum,
    namespace,
    total,
    where,
    zeros,
)
from offtrail.core.state import state_keys
from offtrail.core.statistics import Moments
from offtrail.rewards.scaling.task_rewards import TaskRewards

REVIEW_STEPS = 1024  # how often a round may start or end
STRENGTH = 4.0  # the weight during a round, in mean absolute rewards of a step
HANDOVER = 40.0  # a round's weight falls by a factor e over this many better episodes
PATIENCE = 100_000  # steps that a round goes on without new cells or better episodes
ALIKE = 0.1  # returns whose deviation is below this share of their size teach little

SLOTS = 2**15  # with over a quarter of them in use, there are too many cells for a round to cover
FEW_VISITS = 5


class Coverage(Portable):
    """Approximate visit counts of cells, in a table of fixed size."""

    saved = state_keys("counts")

    def __init__(self) -> None:
        self.counts: Array = np.zeros(0, np.float32)

    def visit(self, cells: Array, valid: Array) -> None:
        self.follow(cells)
        if not len(self.counts):
            self.counts = zeros(SLOTS, cells, "float32")
        slots, visits = cells.reshape(-1) & (SLOTS - 1), cast(valid.reshape(-1), "float32")
        if is_tensor(cells):
            self.counts = self.counts.index_add(0, slots, visits)
        else:
            np.add.at(self.counts, slots, visits)

    def summary(self) -> tuple[Scalar, Scalar]:
        """The number of known cells, and the share of them that have had few visits."""
        known = total(self.counts > 0)
        return known, (known - total(self.counts >= FEW_VISITS)) / maximum(known, 1)


class EffortCost(Portable):
    """Tells a cost of effort or of time from a reward that depends on where the agent is.

    States change little in a step, so the second kind is correlated from one step to the next. The first
    is constant or follows the actions, which an untrained policy draws at random.
    """

    saved = state_keys("rewards", "changes", "last", "ongoing")

    def __init__(self) -> None:
        self.rewards, self.changes = Moments(), Moments()
        self.last, self.ongoing = np.zeros((1, 0)), np.zeros((1, 0), bool)

    def update(self, rewards: Array, ongoing: Array) -> None:
        """Take in the rewards [time, env] of the steps after which an episode is `ongoing`."""
        self.follow(rewards)
        if self.last.shape[1] != rewards.shape[1]:
            self.last, self.ongoing = (zeros((1, rewards.shape[1]), rewards, t) for t in ("float64", "bool"))
        join = namespace(rewards).concatenate
        chain, linked = join([self.last, rewards]), join([self.ongoing, ongoing])
        self.rewards.update(rewards, ongoing)
        self.changes.update((chain[1:] - chain[:-1]) ** 2, linked[1:] & linked[:-1])
        self.last, self.ongoing = chain[-1:], linked[-1:]

    @property
    def constant(self) -> Scalar:
        return self.rewards.std <= 1e-4 * abs(self.rewards.mean)

    @property
    def size(self) -> Scalar:
        """The mean cost of a step if it is such a cost, else 0."""
        uncorrelated = self.changes.mean > 1.4 * self.rewards.var  # a correlation below 0.3
        return where(self.constant | uncorrelated, maximum(-self.rewards.mean, 0.0), 0.0)


class Rounds(Portable):
    """Starts and ends the rounds. docs/weight.md gives the reason for each condition.

    Attributes:
        strength: The weight with which the present round began, or 0 between rounds.
        bar: The return above which an episode is better than what the agent had before the round.
        better: How many such episodes the round has had.
        news_step: The step at which the round last found better episodes or new cells.
        effort_steps: The steps that it took to find the best result so far, or to give up on a better one.
        solved: Set by a trainer that knows that episodes succeed. Stalled returns then start no round.
    """

    saved = state_keys(
        "coverage", "cost", "rows", "strength", "bar", "better", "news_step", "known", "effort_steps", "rate"
    )

    def __init__(self) -> None:
        self.coverage, self.cost = Coverage(), EffortCost()
        self.rows = 0  # steps; on a device with the filler rows, as their number cannot be read
        self.strength: Scalar = 0.0
        self.bar: Scalar = math.inf
        self.better: Scalar = 0
        self.news_step: Scalar = 0
        self.known: Scalar = 0
        self.effort_steps: Scalar = 0
        self.rate: Scalar = 0.0
        self.solved = False

    @property
    def weight(self) -> Scalar:
        return self.strength * exp(-self.better / HANDOVER)

    def update(
        self,
        task: TaskRewards,
        rewards: Array,
        returns: Array | None,
        ends: Array,
        valid: Array,
        cells: Array | None,
    ) -> None:
        """Take in steps [time, env] that `task` has just taken in, with the `returns` that it gave."""
        self.follow(rewards)
        if cells is not None:
            self.coverage.visit(cells, valid)
        if returns is not None:
            better = where(self.strength > 0, total(ends & (returns > self.bar)), 0)
            self.effort_steps = where((better > 0) & (self.better == 0), task.steps, self.effort_steps)
            self.news_step = where(better > 0, task.steps, self.news_step)
            self.better = self.better + better
        reviews = self.rows // REVIEW_STEPS
        self.rows += valid.numel() if is_tensor(valid) else total(valid)
        if not reviews:
            self.cost.update(rewards, valid & ~ends)
        if self.rows // REVIEW_STEPS > reviews:
            self._review(task, first=not reviews, has_cells=cells is not None)

    def _review(self, task: TaskRewards, first: bool, has_cells: bool) -> None:
        known, rarely_visited = self.coverage.summary() if has_cells else (0, 1.0)
        self.rate = maximum(self.rate, task.absolute_sum / maximum(task.steps, 1))
        self._end(task, known, rarely_visited)
        if first:  # without cells nothing can end a round early, so it is milder
            factor = where(self.cost.constant | has_cells, STRENGTH, 1.0)
            strength = factor * where(task.largest > 0, 0.0, self.cost.size)
        elif self.solved:
            strength = 0.0
        else:
            unfinished = (rarely_visited > 0.03) & (rarely_visited < 0.5) & (known <= SLOTS / 4)
            strength = STRENGTH * where(unfinished & self._stalled(task), self.rate, 0.0)
        idle = self.strength == 0
        self.strength = where(idle, strength, self.strength)
        self.better, self.known = where(idle, 0, self.better), where(idle, known, self.known)
        self.news_step = where(idle, task.steps, self.news_step)
        self._set_bar(task, (task.returns.count > 0) & (idle | (self.bar == math.inf)))

    @property
    def time_costs(self) -> Scalar:
        """Whether every step has the same cost, which says nothing of where to go."""
        return (self.cost.size > 0) & self.cost.constant

    def _only_time_costs(self, task: TaskRewards) -> Scalar:
        return (task.largest == 0) & self.time_costs

    def _set_bar(self, task: TaskRewards, due: Scalar) -> None:
        """Against a cost of time any shorter episode is better, and if there are many, no round is needed."""
        returns, timed = task.returns, self._only_time_costs(task) & (self.effort_steps == 0)
        bar = returns.mean + where(timed, 0.0, 4 * returns.std) + 1e-3 * task.return_scale
        self.bar = where(due, bar, self.bar)
        self._give_up(task, due & timed & (returns.std > ALIKE * task.return_scale))

    def _stalled(self, task: TaskRewards) -> Scalar:
        """Whether the task has nothing more to teach. That is later for a reward that was hard to find."""
        alike = (task.returns.std < ALIKE * task.return_scale) & (task.steps > 1.5 * task.progress_step)
        return alike & (task.steps > maximum(task.record_step, self.effort_steps) ** 2 / 200)

    def _end(self, task: TaskRewards, known: Scalar, rarely_visited: Scalar) -> None:
        # A better episode is news too, and may have come in this very step.
        all_new = known - self.known > 0.85 * maximum(task.steps - self.news_step, REVIEW_STEPS)
        too_many = (all_new | (known > SLOTS / 4)) & (self.better < 10)
        grew = known > 1.05 * self.known
        self.known, self.news_step = where(grew, known, self.known), where(grew, task.steps, self.news_step)
        # Until a bonus has had its first update, all states may share one cell. That is no sign of an end.
        unknown = (rarely_visited > 0) | (known == 1)
        patience = where(unknown, PATIENCE, minimum(2 * self.news_step, PATIENCE))
        exhausted = task.steps > self.news_step + patience
        # While only time costs and no episode has done better, there is nothing to go back to.
        self._give_up(
            task,
            where(self._only_time_costs(task), exhausted & (self.effort_steps > 0), exhausted | too_many),
        )
        self.strength = where(self.better > 5 * HANDOVER, 0.0, self.strength)

    def _give_up(self, task: TaskRewards, hopeless: Scalar) -> None:
        self.effort_steps = where(hopeless & (self.strength > 0), task.steps, self.effort_steps)
        self.strength = where(hopeless, 0.0, self.strength)
