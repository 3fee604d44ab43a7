"""Random network distillation (Burda et al. 2019)."""

import torch

from offtrail.core.state import state_keys
from offtrail.rewards.batch import Batch
from offtrail.rewards.learned import LearnedReward, Losses
from offtrail.rewards.networks import Distillation


class RND(LearnedReward):
    """Random network distillation: the error in predicting a frozen random network.

    I = msq(P(s') - Q(s')), where Q is frozen and P trains on the same quantity.
    """

    obs_norm_type = "rms"
    merge = "states"
    positional = ("latent_dim", "lr", "batch_size", "update_proportion", "encoder_model", "weight_init")
    _saved = state_keys("error")

    def build(self) -> None:
        self.error = Distillation(self.make_encoder(), self.make_encoder(frozen=True))

    def bonus(self, batch: Batch) -> torch.Tensor:
        return self.error(batch.next_observations)

    def loss(self, batch: Batch) -> Losses:
        return {"prediction": self.error(batch.next_observations)}
