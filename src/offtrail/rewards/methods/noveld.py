"""NovelD (Zhang et al. 2021)."""

from offtrail.core.numeric import Array, maximum, zeros
from offtrail.core.settings import setting
from offtrail.core.state import state_keys
from offtrail.rewards.batch import Batch
from offtrail.rewards.memories.counts import Counts
from offtrail.rewards.memories.simhash import SimHash
from offtrail.rewards.methods.count import HASH_BITS
from offtrail.rewards.methods.rnd import RND


class NovelD(RND):
    """Novelty difference: the rise in RND's error, on an episode's first visit to a state.

    I = max(n(s') - alpha n(s), 0) if s' is new in this episode, else 0, with n = |P - Q|.
    """

    alpha: float = setting(0.5, "The share of the last state's novelty that is taken off")
    hash_bits: int = HASH_BITS
    lr = 3e-4
    least_batch_size = 512
    episodic = True
    _saved = state_keys("cells", "counts")

    def build(self) -> None:
        super().build()
        self.cells = SimHash(self.reader.observations, self.hash_bits, self.rng)
        self.counts = Counts(episodic=True)

    def rise(self, batch: Batch) -> Array:
        errors = batch.array(self.error(batch.observations.join(batch.next_observations)))
        before, after = (self.latent_dim * errors).reshape(2, -1) ** 0.5
        return maximum(after - self.alpha * before, 0)

    def bonus(self, batch: Batch) -> Array:
        new = self.counts.visit(batch, self.cells(batch.observations.table)) == 1
        return batch.only(new, self.rise, zeros(len(batch), new))
