"""The episodic term of Never Give Up (Badia et al. 2020)."""

from offtrail.core.numeric import Array, where
from offtrail.core.state import state_keys
from offtrail.rewards.batch import Batch
from offtrail.rewards.learned import Losses
from offtrail.rewards.methods.kernel import KernelReward
from offtrail.rewards.networks import InverseModel


class PseudoCounts(KernelReward):
    """Episodic pseudo-counts from the nearest neighbours among learned features.

    I = 1 / S with S = sqrt(sum_i K_i) + c, or 0 if S > sm. The encoder trains on the inverse loss.
    """

    latent_dim = 32
    merge = "transitions"
    _saved = state_keys("encoder", "inverse_model")

    def build(self) -> None:
        super().build()
        self.encoder = self.make_encoder()
        self.inverse_model = InverseModel(self.latent_dim, self.reader.actions, self.weight_init)

    def bonus(self, batch: Batch) -> Array:
        root = self.similarity(batch, self.encoder.whole(batch)) ** 0.5 + self.c
        return where(root > self.sm, 0, 1 / root)

    def loss(self, batch: Batch) -> Losses:
        return {"inverse": self.inverse_model(*self.encoder.pair(batch), batch.actions)}
