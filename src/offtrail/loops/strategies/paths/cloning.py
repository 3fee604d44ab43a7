"""Behaviour cloning of the episodes that match a search's paths."""

from collections.abc import Mapping

import numpy as np

from offtrail.core.state import state_keys
from offtrail.loops.strategies.imitation import Imitation
from offtrail.loops.strategies.imitation_settings import ImitationSettings
from offtrail.loops.strategies.paths.backward import BackwardCurriculum
from offtrail.loops.strategies.paths.finder import PathFinder
from offtrail.replay.rollout import Rollout

CAPACITY, BATCH_SIZE, LONGEST = 10_000, 256, 2000
SHUFFLED = 0.75  # the share of a batch whose clocks and noise are swapped for those of other steps


class Cloning(Imitation):
    """Keeps the latest matching episodes: at first the paths themselves, later the policy's own successes."""

    name = "cloning"
    noted = ("quality",)
    saved = Imitation.saved | state_keys("slots")

    def __init__(self, curriculum: BackwardCurriculum, finder: PathFinder, updates: int) -> None:
        super().__init__(ImitationSettings(capacity=CAPACITY, longest=LONGEST, updates=updates))
        self._curriculum, self._finder = curriculum, finder
        self.slots = np.zeros(0, np.int64)

    def learn(self, rollout: Rollout) -> Mapping[str, float]:
        if not self._curriculum.paths:
            return {}
        self.keep(rollout)
        if not len(self.slots) or not self._curriculum.beats_policy:
            return {}
        weights = self.store.columns["quality"][self.slots].astype(np.float64)
        batches = self.agent.rng.choice(
            self.slots, (self.settings.updates, BATCH_SIZE), p=weights / weights.sum()
        )
        return {"loss/cloning": self._clone(batches, entropy=0.0)}

    def _observations(self, slots: np.ndarray) -> np.ndarray:
        """A few paths can be recited from a clock or from their noise, so those entries are made useless.

        Some steps keep theirs, in case the task does depend on them.
        """
        rows, nuisances = super()._observations(slots), self._finder.nuisance_bytes()
        count = int(SHUFFLED * len(rows))
        rows[:count, nuisances] = rows[-count:, nuisances]
        return rows

    def _consider(self, episode: np.ndarray) -> None:
        quality = self.store.columns["quality"]
        quality[episode] = quality[episode[-1]]
        if not quality[episode[-1]]:
            self.store.release(episode)
            return
        slots = np.concatenate([self.slots, episode])
        self.store.release(slots[:-CAPACITY])
        self.slots = slots[-CAPACITY:]
