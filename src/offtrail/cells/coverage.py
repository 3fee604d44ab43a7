"""Counting the distinct cells that training has reached, in bounded memory."""

from typing import Any

import numpy as np

from offtrail.cells.automatic import AutomaticCells
from offtrail.cells.base import NOWHERE, Cells
from offtrail.cells.nuisances import find_nuisances
from offtrail.cells.sampling import FIT_LENGTH, FIT_STEPS, Entries, Reservoir, first_episodes
from offtrail.core.observations import ObservationCodec
from offtrail.core.state import Stateful, snapshot, state_keys
from offtrail.core.transitions import Step
from offtrail.kernels.hash_table import KeyTable
from offtrail.kernels.hashing import distinct

EXACT_UP_TO = 2**17
BATCH_STEPS = 8192  # smaller batches wait, as each costs a fixed time
BATCH_BYTES = 2**22  # ... unless they are this large already
FIT_BYTES = 2**24


class DistinctCount(Stateful):
    """The number of distinct hashed keys: exact up to `capacity`, and then an estimate.

    A full table keeps the half of its keys that have one more zero bit, and each stands for twice as many.
    The relative error is about sqrt(2 / capacity).
    """

    saved = state_keys("count", table="_table", share="_share")

    def __init__(self, capacity: int = EXACT_UP_TO) -> None:
        self.count, self._capacity, self._table, self._share = 0, capacity, KeyTable(), 1

    def add(self, keys: np.ndarray) -> np.ndarray:
        """Count `keys` [n], and return the positions of those that were counted as new."""
        watched = np.flatnonzero(keys & (self._share - 1) == 0)
        size = len(self._table)
        new = watched[self._table.add(keys[watched]) >= size]
        self.count = max(self.count, len(self._table) * self._share)
        while len(self._table) > self._capacity:
            self._table.replace(self._table.keys[self._table.keys & self._share == 0])
            self._share *= 2
        return new[distinct(keys[new])[0]]


class Coverage(Stateful):
    """Follows packed steps, and tells how many cells they reached and when the task first gave a reward.

    Args:
        codec: Of the observations.
        cells: By default, automatic cells that are fitted to the first steps.

    Attributes:
        steps_to_first_reward: The number of the first step with a positive reward, or None.
        noisy_entries: The names of the observation's entries that were noise in the first steps.
    """

    saved = state_keys(
        "steps",
        "steps_to_first_reward",
        "noisy_entries",
        "cells",
        distinct="_distinct",
        visits="_visits",
        discoveries="_discoveries",
        starting="_starting",
    )

    def __init__(self, codec: ObservationCodec, cells: Cells | None = None) -> None:
        self._codec, self.cells = codec, AutomaticCells(codec) if cells is None else cells
        self.steps = 0
        self.steps_to_first_reward: int | None = None
        self.noisy_entries: list[str] = []
        self._entries, self._distinct = Entries(codec), DistinctCount()
        self._visits, self._discoveries = Reservoir(self._entries), Reservoir(self._entries)
        self._starting = np.zeros(0, bool)  # the envs whose next step is the first of an episode
        self._waiting: list[tuple[Step, np.ndarray | None]] = []
        self._waiting_steps = 0

    @property
    def counted(self) -> int:
        """The distinct cells in the steps that are not waiting. Reading it changes nothing."""
        return self._distinct.count

    def count(self) -> int:
        """The distinct cells so far. Until there are enough steps to fit the cells to, it is provisional."""
        if self.cells.fitted or not self._waiting:
            self.flush()
            return self.counted
        trial = Coverage(self._codec, type(self.cells)(self._codec))
        trial._waiting = list(self._waiting)
        trial.flush()
        return trial.counted

    def add(self, steps: Step, keys: np.ndarray | None = None, total: int | None = None) -> None:
        """Take in steps [time, env], which must not be written to afterwards.

        `keys` [time, env] are those of the cells reached, if the cells need `info`. `total` is the number of
        env steps so far, these included, if there have been others.
        """
        valid = int(np.count_nonzero(steps.valid))
        self.steps = self.steps + valid if total is None else total
        unrewarded = self.steps_to_first_reward is None
        if (
            unrewarded
            and np.count_nonzero(steps.rewards)
            and (rewarded := steps.rewards[steps.valid] > 0).any()
        ):
            self.steps_to_first_reward = self.steps - valid + int(rewarded.argmax()) + 1
        if self._waiting and self._waiting[0][0].valid.shape[1] != steps.valid.shape[1]:
            self.flush()
        self._waiting.append((steps, keys))
        self._waiting_steps += steps.valid.size
        enough = BATCH_STEPS if self.cells.fitted else max(2 * FIT_STEPS, FIT_LENGTH * steps.valid.shape[1])
        room = BATCH_BYTES if self.cells.fitted else FIT_BYTES
        if self._waiting_steps >= enough or self._waiting_steps * self._codec.width >= room:
            self.flush()

    def flush(self) -> None:
        """Count the steps that are waiting. Cells that are not fitted yet are fitted to them."""
        if not self._waiting:
            return
        ((steps, keys),) = self._joined()
        self._waiting, self._waiting_steps = [], 0
        valid, starts = steps.valid, self._starts(steps)
        if not valid.any():
            return
        if not self.cells.fitted:
            self._fit(steps, starts)
        rows = steps.next_observations
        reached = rows.reshape(-1, rows.shape[-1]) if valid.all() else rows[valid]
        numbers = self.steps - len(reached) + 1 + np.arange(len(reached))
        self._visits.offer(reached, numbers)
        if keys is None and len(first := steps.observations[starts]):
            self._count(self.cells.keys(first, {}), first, numbers[starts[valid]] - 1)
        self._count(self.cells.keys(reached, {}) if keys is None else keys[valid], reached, numbers)

    def sample(self) -> dict[str, np.ndarray]:
        """The arrays of coverage.npz: a sample of all visits, and one of the first visits to cells.

        The second shows the frontier, which is visited too seldom to be in the first. Each row has the
        number of visits that it stands for.
        """
        visits, discoveries = self._visits.kept, self._discoveries.kept
        if self._visits.offered == len(visits):
            discoveries = discoveries[:0]
        weights = np.full(len(visits), self._visits.offered / max(1, len(visits))), np.ones(len(discoveries))
        both = np.concatenate([visits, discoveries])
        arrays = {"observations": both[:, :-1], "steps": both[:, -1], "visits": np.concatenate(weights)}
        return arrays | {"names": np.array(self._entries.names, str)}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"waiting": snapshot(self._joined())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._waiting = [(Step(*map(np.array, steps)), snapshot(keys)) for steps, keys in state["waiting"]]
        self._waiting_steps = sum(steps.valid.size for steps, _ in self._waiting)

    def _joined(self) -> list[tuple[Step, np.ndarray | None]]:
        """The waiting steps as at most one batch."""
        if len(self._waiting) < 2:
            return self._waiting
        batches, keys = zip(*self._waiting, strict=True)
        steps = Step(*map(np.concatenate, zip(*batches, strict=True)))
        return [(steps, None if keys[0] is None else np.concatenate(keys))]

    def _starts(self, steps: Step) -> np.ndarray:
        """Where [time, env] a step is the first of its episode."""
        over = steps.ends | ~steps.valid
        first = self._starting if len(self._starting) == over.shape[1] else np.ones(over.shape[1], bool)
        self._starting = over[-1]
        return np.concatenate([first[None], over[:-1]]) & steps.valid

    def _fit(self, steps: Step, starts: np.ndarray) -> None:
        """Fit the cells to the first episodes, in which an untrained agent acts nearly at random."""
        self.cells.fit(samples := first_episodes(steps, starts, {}))
        values = [self._entries.read(sample.rows) for sample in samples]
        noise, _ = find_nuisances(values, samples, np.array(self._entries.labels, bool))
        self.noisy_entries = [self._entries.names[i] for i in np.flatnonzero(noise)]

    def _count(self, keys: np.ndarray, rows: np.ndarray, numbers: np.ndarray) -> None:
        somewhere = np.flatnonzero(keys != NOWHERE)
        new = somewhere[self._distinct.add(keys[somewhere])]
        self._discoveries.offer(rows[new], numbers[new])
