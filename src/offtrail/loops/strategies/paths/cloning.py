"""Behaviour cloning of the episodes that match a search's paths."""

from collections.abc import Mapping

import numpy as np

from offtrail.core.state import state_keys
from offtrail.loops.strategies.imitation import Imitation
from offtrail.loops.strategies.imitation_settings import ImitationSettings
from offtrail.loops.strategies.paths.backward import BackwardCurriculum
from offtrail.replay.rollout import Rollout

CAPACITY, BATCH_SIZE, LONGEST = 10_000, 256, 2000
LEARNED = 0.95  # the rate of matches from true starts at which cloning rests


class Cloning(Imitation):
    """Keeps the latest matching episodes: at first the paths themselves, later the policy's own successes."""

    name = "cloning"
    noted = ("matches",)
    saved = Imitation.saved | state_keys("slots")

    def __init__(self, curriculum: BackwardCurriculum, updates: int) -> None:
        super().__init__(
            ImitationSettings(capacity=CAPACITY, longest=LONGEST, updates=updates, batch_size=BATCH_SIZE)
        )
        self._curriculum = curriculum
        self.slots = np.zeros(0, np.int64)

    def learn(self, rollout: Rollout) -> Mapping[str, float]:
        if not self._curriculum.paths:
            return {}
        self.keep(rollout)
        if not len(self.slots) or self._curriculum.match_rate >= LEARNED:
            return {}
        return {"loss/cloning": self._clone(self.slots, self.settings.updates, weight=1.0, entropy=0.0)}

    def _consider(self, episode: np.ndarray) -> None:
        if not self.store.columns["matches"][episode[-1]]:
            self.store.release(episode)
            return
        slots = np.concatenate([self.slots, episode])
        self.store.release(slots[:-CAPACITY])
        self.slots = slots[-CAPACITY:]
