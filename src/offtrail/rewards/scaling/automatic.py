"""beta="auto": a weight in proportion to the task's rewards. It lives on the host."""

import math

import numpy as np

from offtrail.core.progress import is_stuck
from offtrail.core.state import Stateful, state_keys

UNREWARDED = 0.01  # while every reward has been 0; with more, the values would dwarf a first reward of 1
LEAD, FLOOR = 0.01, 0.001  # of the largest reward
FADE = 20.0  # the lead falls by a factor e over this many large rewards
OUTWEIGH = 4.0  # the lead against a cost of time or effort, in that cost
FIRST_STEPS = 1024  # by which such a cost is recognised
MOST_CELLS = 8192  # more cannot be covered, so the cost is given way to
GROWTH = 1.05  # a smaller rise in their number is no progress


class AutomaticWeight(Stateful):
    """weight = (0.01 R + 4 c) exp(-n / 20) + 0.001 R.

    Attributes:
        largest: R, the largest reward, or 0 if none was positive.
        penalty: The size of the lowest reward. It stands in for R in the last term.
        large_rewards: n, the rewards above R / 2 since R last doubled.
        cost: c, the mean cost of a step while that is a cost of time or effort, and cells are left to find.
        solved: Set by a trainer that knows that episodes succeed. The weight is then the last term alone.
    """

    saved = state_keys(
        "largest",
        "penalty",
        "large_rewards",
        "cost",
        "unrewarded",
        steps="_steps",
        first="_first",
        cells="_cells",
        known="_known",
        grew_at="_grew_at",
    )

    def __init__(self) -> None:
        self.largest = self.penalty = self.cost = 0.0
        self.large_rewards = self._steps = self._known = self._grew_at = 0
        self.unrewarded, self.solved = UNREWARDED, False
        self._first: list[np.ndarray] = []  # the first rewards [time, env]; NaN where no episode went on
        self._cells: set[int] = set()

    @property
    def value(self) -> float:
        if not (size := self.largest or self.penalty):
            return self.unrewarded
        lead = (LEAD * self.largest + OUTWEIGH * self.cost) * math.exp(-self.large_rewards / FADE)
        return FLOOR * size + (0.0 if self.solved else lead)

    @property
    def needs_cells(self) -> bool:
        return self.cost > 0 or self._steps < FIRST_STEPS

    def update(self, rewards: np.ndarray, ends: np.ndarray, valid: np.ndarray) -> None:
        """Take in steps [time, env]."""
        if np.count_nonzero(earned := rewards[valid]):
            largest = max(self.largest, float(earned.max()))
            if largest > 2 * self.largest:
                self.large_rewards = 0
            self.largest, self.penalty = largest, max(self.penalty, -float(earned.min()))
            self.large_rewards += int(np.count_nonzero(earned > largest / 2))
        first, self._steps = self._steps < FIRST_STEPS, self._steps + len(earned)
        if first:
            self._note_first(np.where(valid & ~ends, rewards, np.nan))

    def visit(self, cells: np.ndarray, valid: np.ndarray) -> None:
        """Take in keys of the states that those steps reached, if it `needs_cells`."""
        if self.cost:
            self._cells.update(cells[valid].tolist())
            if len(self._cells) > GROWTH * self._known or len(self._cells) == 1:  # unfitted cells are one
                self._known, self._grew_at = len(self._cells), self._steps
            if len(self._cells) > MOST_CELLS or is_stuck(self._steps, self._grew_at, 0):
                self.cost, self._cells = 0.0, set()

    def _note_first(self, rewards: np.ndarray) -> None:
        if self._first and self._first[-1].shape[1] != rewards.shape[1]:
            self._first = []
        self._first.append(rewards)
        if self._steps >= FIRST_STEPS:
            self.cost, self._first = 0.0 if self.largest else blind_cost(np.concatenate(self._first)), []


def blind_cost(rewards: np.ndarray) -> float:
    """The mean cost of steps [time, env] if it says nothing of where to go, else 0. NaN parts the episodes.

    A cost of time is constant. A cost of effort follows the actions, which an untrained policy draws at
    random, so it is correlated below 0.3 from one step to the next. States change little in a step.
    """
    changes = np.diff(rewards, axis=0)
    changes, rewards = changes[~np.isnan(changes)], rewards[~np.isnan(rewards)]
    blind = len(changes) and (changes**2).mean() + 1e-8 * rewards.mean() ** 2 >= 1.4 * rewards.var()
    return -float(rewards.mean()) if blind else 0.0
