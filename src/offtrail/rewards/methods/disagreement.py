"""Exploration by disagreement (Pathak et al. 2019)."""

import numpy as np
import torch
from torch import nn

from offtrail.core.settings import setting
from offtrail.core.state import state_keys
from offtrail.nets.devices import to_tensor
from offtrail.rewards.batch import Batch
from offtrail.rewards.learned import LearnedReward, Losses
from offtrail.rewards.networks import action_features, head, msq

BOOTSTRAP = 0.8  # each head's share of a minibatch


class Disagreement(LearnedReward):
    """Disagreement: the variance among several models of the next state.

    I = the mean over dimensions of the variance over m of f_m(e_t, a_t), with a frozen random encoder.
    """

    ensemble_size: int = setting(5, "How many forward models", least=2, most=256)
    obs_norm_type = "rms"
    lr = 1e-4

    merge = "transitions"
    positional = (
        "ensemble_size", "latent_dim", "lr", "batch_size", "update_proportion", "encoder_model",
        "weight_init",
    )  # fmt: skip
    _saved = state_keys("encoder", "ensemble")

    def build(self) -> None:
        self.encoder = self.make_encoder(frozen=True)
        self.reader.actions.check_size()
        features = self.latent_dim + self.reader.actions.features
        self.ensemble = nn.ModuleList(
            head(features, self.latent_dim, self.weight_init) for _ in range(self.ensemble_size)
        )

    def guesses(self, batch: Batch) -> torch.Tensor:
        """[model, n, latent_dim]"""
        actions = action_features(self.reader.actions, batch.actions, self.device)
        inputs = torch.cat([self.encoder(batch.observations), actions], 1)
        return torch.stack([model(inputs) for model in self.ensemble])

    def variance(self, batch: Batch) -> torch.Tensor:
        guesses = self.guesses(batch)
        return msq(guesses - guesses.mean(0)).sum(0) / (self.ensemble_size - 1)

    def bonus(self, batch: Batch) -> torch.Tensor:
        return batch.once(self.variance)

    def loss(self, batch: Batch) -> Losses:
        count = max(1, round(BOOTSTRAP * len(batch)))
        kept = self.rng.permuted(np.tile(np.arange(len(batch)) < count, (self.ensemble_size, 1)), axis=1)
        shares = to_tensor((kept * (len(batch) / count)).astype(np.float32), self.device)
        return {
            "forward": (shares * msq(self.guesses(batch) - self.encoder(batch.next_observations))).mean(0)
        }
