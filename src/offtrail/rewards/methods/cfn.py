"""Coin flip networks (Lobel et al. 2023)."""

import numpy as np
import torch

from offtrail.core.settings import setting
from offtrail.core.statistics import Moments
from offtrail.nets.devices import to_array, to_tensor
from offtrail.rewards.batch import Batch, States
from offtrail.rewards.learned import LearnedReward, Losses
from offtrail.rewards.memories.ring import Ring, rows_that_fit
from offtrail.rewards.networks import msq


class CFN(LearnedReward):
    """Coin flip network: learns 1 / sqrt(N(s')) as the mean of random signs, one set a visit.

    I = sqrt(msq(f(s'))). Each visit gets a fixed vector in {-1, 1}^d, and f regresses on those from
    a prioritised replay. f includes a frozen, whitened random prior, so unseen states score near 1.
    """

    capacity: int = setting(100_000, "Visits kept for replay, within 256 MiB", least=2)
    latent_dim = 20
    obs_norm_type = "rms"

    def build(self) -> None:
        self.network = self.make_encoder()
        self.prior = self.make_encoder(frozen=True)
        with torch.no_grad():  # f starts as the prior alone
            self.network.last.weight.mul_(0.01)
            self.network.last.bias.zero_()
        self.prior_moments = Moments((self.latent_dim,))
        self.streamed = False
        self.visits = Ring(rows_that_fit(self.capacity, self.reader.observations.width))

    def f(self, states: States) -> torch.Tensor:
        moments = self.prior_moments
        spread = np.maximum(moments.std, 0.1 * np.sqrt((moments.mean**2 + moments.var).mean()) + 1e-8)
        whitening = np.array([moments.mean, spread if moments.count else spread * 0 + 1], np.float32)
        mean, std = to_tensor(whitening, self.device)
        return states.once(lambda each: self.network(each) + (self.prior(each) - mean) / std)

    def rescore(self, batch: Batch) -> np.ndarray:
        return np.sqrt(to_array(msq(self.f(batch.next_observations))))

    def bonus(self, batch: Batch) -> np.ndarray:
        self.streamed = True
        bonus = self.rescore(batch)
        self._visit(batch, bonus)
        return bonus

    def _visit(self, batch: Batch, bonus: np.ndarray) -> None:
        coins = (2 * (self.rng.random((len(batch), self.latent_dim)) < 0.5) - 1).astype(np.int8)
        self.visits.add(
            rows=batch.next_observations.rows, coins=coins, squares=bonus**2, updates=np.zeros(len(batch))
        )

    def experience(self, batch: Batch) -> Batch:
        if not self.streamed:  # with no `compute` to count visits, the samples are the visits
            self._visit(batch, self.rescore(batch))
        self.prior_moments.update(to_array(self.prior(batch.next_observations)))
        priorities = np.cumsum(0.5 / (self.visits["updates"] + 1) + 0.5 * self.visits["squares"])
        slots = priorities.searchsorted(self.rng.random(len(batch)) * priorities[-1])
        np.add.at(self.visits["updates"], slots, 1)
        (states,) = States.of(self.visits["rows"][slots])
        return batch.between(states, states, extra={"slots": slots})

    def loss(self, batch: Batch) -> Losses:
        slots, f = batch.extra["slots"], self.f(batch.next_observations)
        self._replayed.append((slots, msq(f.detach())))
        return {"coins": msq(f - to_tensor(self.visits["coins"][slots], self.device))}

    def _fit(self, batch: Batch) -> dict[str, float]:
        self._replayed: list[tuple[np.ndarray, torch.Tensor]] = []
        losses = super()._fit(batch)
        slots, squares = zip(*vars(self).pop("_replayed"), strict=True)
        self.visits["squares"][np.concatenate(slots)] = to_array(
            torch.cat(squares)
        )  # one wait, not one a step
        return losses
