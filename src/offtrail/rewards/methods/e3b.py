"""Exploration via elliptical episodic bonuses (Henaff et al. 2022)."""

from offtrail.core.numeric import Array
from offtrail.core.settings import setting
from offtrail.core.state import state_keys
from offtrail.rewards.batch import Batch
from offtrail.rewards.learned import LearnedReward, Losses
from offtrail.rewards.memories.ellipsoid import Ellipsoid
from offtrail.rewards.networks import InverseModel


class E3B(LearnedReward):
    """Elliptical episodic bonus: how far the features lie outside those of the episode so far.

    I = e' C^-1 e for e = e_{t+1}, where C = ridge Id + the sum of e_i e_i' over the episode's earlier
    states. The encoder trains on the inverse loss.
    """

    ridge: float = setting(0.1, "The covariance that an episode starts with", positive=True)

    episodic = True
    merge = "transitions"
    positional = (
        "ridge",
        "latent_dim",
        "lr",
        "batch_size",
        "update_proportion",
        "encoder_model",
        "weight_init",
    )
    _saved = state_keys("encoder", "inverse_model", "ellipsoid")

    def build(self) -> None:
        self.encoder = self.make_encoder()
        self.inverse_model = InverseModel(self.latent_dim, self.reader.actions, self.weight_init)
        self.ellipsoid = Ellipsoid(self.latent_dim, self.ridge)

    def bonus(self, batch: Batch) -> Array:
        return self.ellipsoid.visit(batch, batch.array(self.encoder.whole(batch)))

    def loss(self, batch: Batch) -> Losses:
        return {"inverse": self.inverse_model(*self.encoder.pair(batch), batch.actions)}
