"""The steps that a search's explorers take, for a learner that replays them."""

from typing import NamedTuple

import numpy as np

from offtrail.core.transitions import Step


class Explored(NamedTuple):
    """Steps [n, ...], those of one explorer after those of another.

    Attributes:
        repeats: Where a step goes on from the one before it, with the same action.
    """

    steps: Step
    repeats: np.ndarray
    next_masks: np.ndarray | None


class StepLog:
    """Holds the explorers' steps until they are taken out."""

    def __init__(self) -> None:
        self._steps: list[tuple[np.ndarray, ...]] = []
        self._masks: list[np.ndarray] = []

    def add(self, which: np.ndarray, ages: np.ndarray, step: Step, masks: np.ndarray | None) -> None:
        """One step of the explorers `which`, whose attempts had taken `ages` steps. `masks` cover all."""
        self._steps.append((which, ages, *step))
        self._masks += [] if masks is None else [masks[which]]

    def take(self) -> Explored | None:
        if not self._steps:
            return None
        columns = [np.concatenate(column) for column in zip(*self._steps, strict=True)]
        order, masks = np.argsort(columns[0], kind="stable"), None
        explorers, ages, *fields = (column[order] for column in columns)
        steps = Step(*fields)
        repeats = (np.diff(explorers, prepend=-1) == 0) & (ages > 0)
        repeats[1:] &= (steps.actions[1:] == steps.actions[:-1]).all(1)
        if self._masks:  # before an env's first mask, all actions were legal
            known = np.concatenate(self._masks)
            masks = np.pad(known, ((len(order) - len(known), 0), (0, 0)), constant_values=True)[order]
        self._steps, self._masks = [], []
        return Explored(steps, repeats, masks)
