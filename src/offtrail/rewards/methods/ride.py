"""Rewarding impact-driven exploration (Raileanu and Rocktaschel 2020)."""

from offtrail.core.numeric import Array, cast
from offtrail.core.state import state_keys
from offtrail.nets.devices import to_tensor
from offtrail.rewards.batch import Batch
from offtrail.rewards.memories.counts import Counts
from offtrail.rewards.methods.icm import DynamicsReward
from offtrail.rewards.methods.kernel import KernelReward


class RIDE(KernelReward, DynamicsReward):
    """Impact-driven exploration: how far a step moves the learned features, over the episode's visits.

    I = |e_{t+1} - e_t| / sqrt(N), with N the episode's visits to s', this one included: exact ones for
    discrete observations, and 1 + sum_i K_i for others. The encoder trains as ICM's does.
    """

    # Trained as fast as ICM's, the features exaggerate turning and handling, and agents do nothing else.
    lr = 1e-4
    inverse_weight = 0.1
    forward_weight = 10.0
    _saved = state_keys("counts")

    def build(self) -> None:
        super().build()
        self.counts = Counts(episodic=True, capacity=self.capacity)

    def bonus(self, batch: Batch) -> Array:
        vectors = self.encoder.whole(batch)
        before, after = (
            vectors.index_select(0, to_tensor(states.index, self.device))
            for states in (batch.observations, batch.next_observations)
        )
        discrete = self.reader.observations.discrete
        visits = self.counts.visit(batch) if discrete else 1 + self.similarity(batch, vectors)
        return batch.array((after - before).norm(dim=1)) / cast(visits, "float64") ** 0.5
