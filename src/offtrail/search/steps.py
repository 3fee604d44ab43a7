"""The steps that a search's explorers take, for a learner that replays them."""

from typing import NamedTuple

import numpy as np

from offtrail.envs.restoring.restorers import Reached


class Explored(NamedTuple):
    """Transitions [n, ...], those of one explorer after those of another.

    Attributes:
        repeats: Where a step goes on from the one before it, with the same action.
    """

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminateds: np.ndarray
    truncateds: np.ndarray
    next_observations: np.ndarray
    repeats: np.ndarray
    next_masks: np.ndarray | None


class StepLog:
    """Holds the explorers' steps until they are taken out."""

    def __init__(self) -> None:
        self._steps: list[tuple[np.ndarray, ...]] = []
        self._masks: list[np.ndarray | None] = []

    def add(
        self,
        which: np.ndarray,
        ages: np.ndarray,
        rows: np.ndarray,
        actions: np.ndarray,
        step: Reached,
        masks: np.ndarray | None,
    ) -> None:
        """One step of the explorers `which`, whose attempts had taken `ages` steps. `masks` cover all."""
        self._steps.append((which, ages, rows, actions, *step[1:4], step.rows.copy()))
        self._masks.append(None if masks is None else masks[which])

    def clear(self) -> None:
        self._steps, self._masks = [], []

    def take(self) -> Explored | None:
        if not self._steps:
            return None
        explorers, *fields = (np.concatenate(field) for field in zip(*self._steps, strict=True))
        order = np.argsort(explorers, kind="stable")
        ages, *fields = (field[order] for field in fields)
        repeats = (np.diff(explorers[order], prepend=-1) == 0) & (ages > 0)
        repeats[1:] &= (fields[1][1:] == fields[1][:-1]).all(1)
        masks = None
        if (last := self._masks[-1]) is not None:  # before an env's first mask, all actions were legal
            known = np.concatenate([mask for mask in self._masks if mask is not None])
            masks = np.concatenate([np.ones((len(order) - len(known), last.shape[1]), bool), known])[order]
        self.clear()
        return Explored._make((*fields, repeats, masks))
