"""Distributional random network distillation (Yang et al. 2024)."""

import torch
from torch import nn

from offtrail.core.numeric import like
from offtrail.core.settings import setting
from offtrail.core.state import state_keys
from offtrail.rewards.batch import Batch, States
from offtrail.rewards.learned import LearnedReward, Losses
from offtrail.rewards.networks import msq


class DRND(LearnedReward):
    """Distributional RND: distils several random networks, and reads a visit count from the residue.

    I = alpha sum (f - m)^2 + (1 - alpha) sum sqrt(clip(|f^2 - m^2| / (B - m^2), 1e-6, 1)), where m and B
    are the targets' mean and second moment. Each sample trains f toward one target at random.
    """

    ensemble_size: int = setting(5, "How many frozen targets", least=2, most=256)
    alpha: float = setting(0.95, "The share of the distillation error; the rest is the count", most=1)
    obs_norm_type = "rms"
    _saved = state_keys("predictor", "targets")

    def build(self) -> None:
        self.predictor = self.make_encoder()
        self.targets = nn.ModuleList(self.make_encoder(frozen=True) for _ in range(self.ensemble_size))

    def novelty(self, states: States) -> torch.Tensor:
        f, targets = self.predictor(states), torch.stack([target(states) for target in self.targets])
        mean = targets.mean(0)
        variance = ((targets - mean) ** 2).mean(0).clamp(min=1e-12)  # B - m^2
        count = ((f**2 - mean**2).abs() / variance).clamp(1e-6, 1).sqrt()
        return self.alpha * ((f - mean) ** 2).sum(1) + (1 - self.alpha) * count.sum(1)

    def bonus(self, batch: Batch) -> torch.Tensor:
        return batch.next_observations.once(lambda each: each.in_pieces(self.novelty, self.predictor.at_once))

    def loss(self, batch: Batch) -> Losses:
        drawn = like(self.rng.integers(self.ensemble_size, size=len(batch)), batch.step)
        wanted = torch.zeros(len(batch), self.latent_dim, device=self.device)
        for i, target in enumerate(self.targets):
            wanted = batch.only(drawn == i, lambda own, f=target: f(own.next_observations), wanted)  # type: ignore[misc]
        return {"prediction": msq(self.predictor(batch.next_observations) - wanted)}
