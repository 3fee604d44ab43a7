"""NovelD (Zhang et al. 2021)."""

import numpy as np

from offtrail.core.settings import setting
from offtrail.nets.devices import to_array
from offtrail.rewards.batch import Batch, States
from offtrail.rewards.memories.counts import Counts
from offtrail.rewards.memories.simhash import SimHash
from offtrail.rewards.methods.count import EPISODE_CAPACITY, HASH_BITS
from offtrail.rewards.methods.rnd import RND


class NovelD(RND):
    """Novelty difference: the rise in RND's error, on an episode's first visit to a state.

    I = max(n(s') - alpha n(s), 0) if s' is new in this episode, else 0, with n = |P - Q|.
    """

    alpha: float = setting(0.5, "The share of the last state's novelty that is taken off")
    hash_bits: int = HASH_BITS
    lr = 3e-4
    batch_size = 512
    episodic = True

    def build(self) -> None:
        super().build()
        self.cells = SimHash(self.reader.observations, self.hash_bits, self.rng)
        self.counts = Counts(episodic=True, capacity=EPISODE_CAPACITY)

    def bonus(self, batch: Batch) -> np.ndarray:  # type: ignore[override]
        table = batch.observations.table
        new = self.counts.visit(batch, self.cells(table)) == 1
        bonus = np.zeros(len(batch))
        if new.any():
            index = np.concatenate([batch.observations.index[new], batch.next_observations.index[new]])
            before, after = np.sqrt(self.latent_dim * to_array(self.error(States(table, index)))).reshape(
                2, -1
            )
            bonus[new] = np.maximum(after - self.alpha * before, 0)
        return bonus
