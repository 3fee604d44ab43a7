"""The intrinsic curiosity module (Pathak et al. 2017)."""

import torch

from offtrail.core.settings import setting
from offtrail.core.state import state_keys
from offtrail.rewards.batch import Batch
from offtrail.rewards.learned import LearnedReward, Losses
from offtrail.rewards.networks import ForwardModel, InverseModel, msq


class DynamicsReward(LearnedReward):
    """A reward whose encoder trains through an inverse and a forward model."""

    inverse_weight: float = setting(1.0, "The weight of the inverse loss")
    forward_weight: float = setting(1.0, "The weight of the forward loss")

    merge = "transitions"
    _saved = state_keys("encoder", "inverse_model", "forward_model")

    def build(self) -> None:
        self.encoder = self.make_encoder()
        self.inverse_model = InverseModel(self.latent_dim, self.reader.actions, self.weight_init)
        self.forward_model = ForwardModel(self.latent_dim, self.reader.actions, self.weight_init)

    def loss(self, batch: Batch) -> Losses:
        before, after = self.encoder.pair(batch)
        return {
            "inverse": self.inverse_model(before, after, batch.actions),
            "forward": msq(self.forward_model(before, batch.actions) - after),
        }

    def loss_weights(self) -> dict[str, float]:
        return {"inverse": self.inverse_weight, "forward": self.forward_weight}


class ICM(DynamicsReward):
    """Intrinsic curiosity: the error in predicting the next state's learned features.

    I = msq(f(e_t, a_t) - e_{t+1}). The encoder trains on that error and on the inverse loss.
    """

    positional = ("latent_dim", "lr", "batch_size", "update_proportion", "encoder_model", "weight_init")

    def error(self, batch: Batch) -> torch.Tensor:
        before, after = self.encoder.pair(batch)
        return msq(self.forward_model(before, batch.actions) - after)

    def bonus(self, batch: Batch) -> torch.Tensor:
        return batch.once(self.error)
