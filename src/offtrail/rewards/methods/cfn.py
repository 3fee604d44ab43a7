"""Coin flip networks (Lobel et al. 2023)."""

from functools import partial

import numpy as np
import torch

from offtrail.core.numeric import Array, add_at, cast, like, maximum, minimum, namespace, where, zeros
from offtrail.core.settings import setting
from offtrail.core.state import state_keys
from offtrail.core.statistics import Moments
from offtrail.nets.devices import to_tensor
from offtrail.rewards.batch import Batch, States
from offtrail.rewards.learned import LearnedReward, Losses
from offtrail.rewards.memories.ring import Ring
from offtrail.rewards.memories.sizes import Size, store_capacity
from offtrail.rewards.networks import msq


class CFN(LearnedReward):
    """Coin flip network: learns 1 / sqrt(N(s')) as the mean of random signs, one set a visit.

    I = sqrt(msq(f(s'))). Each visit gets a fixed vector in {-1, 1}^d, and f regresses on those from
    a prioritised replay. f includes a frozen, whitened random prior, so unseen states score near 1.
    """

    capacity: Size = setting("auto", "Visits kept for replay, within 256 MiB", least=2)
    latent_dim = 20
    obs_norm_type = "rms"
    _saved = state_keys("network", "prior", "prior_moments", "streamed", "visits")

    def build(self) -> None:
        self.network = self.make_encoder()
        self.prior = self.make_encoder(frozen=True)
        with torch.no_grad():  # f starts as the prior alone
            self.network.last.weight.mul_(0.01)
            self.network.last.bias.zero_()
        self.prior_moments = Moments((self.latent_dim,))
        self.streamed = False
        self.visits = Ring(partial(store_capacity, self.capacity, 100_000, self.reader.observations.width))

    def f(self, states: States) -> torch.Tensor:
        moments = self.prior_moments
        moments.follow(states.index)
        spread = maximum(moments.std, 0.1 * (moments.mean**2 + moments.var).mean() ** 0.5 + 1e-8)
        whitening = moments.mean, where(moments.count > 0, spread, spread * 0 + 1)
        mean, std = (to_tensor(cast(x, "float32"), self.device) for x in whitening)
        return states.once(lambda each: self.network(each) + (self.prior(each) - mean) / std)

    def rescore(self, batch: Batch) -> Array:
        return batch.array(msq(self.f(batch.next_observations))) ** 0.5

    def bonus(self, batch: Batch) -> Array:
        self.streamed = True
        bonus = self.rescore(batch)
        self._visit(batch, bonus)
        return bonus

    def _visit(self, batch: Batch, bonus: Array) -> None:
        coins = like(
            2 * self.rng.integers(2, size=(len(batch), self.latent_dim), dtype=np.int32).astype(np.int8) - 1,
            bonus,
        )
        rows, updates = batch.next_observations.rows, zeros(len(batch), bonus)
        self.visits.add(batch, rows=rows, coins=coins, squares=bonus**2, updates=updates)

    def experience(self, batch: Batch) -> Batch:
        visits = self.visits
        if not self.streamed:  # with no `compute` to count visits, the samples are the visits
            self._visit(batch, self.rescore(batch))
        visits.follow(batch.step)
        self.prior_moments.update(batch.array(self.prior(batch.next_observations)), batch.valid)
        priorities = 0.5 / (visits["updates"] + 1) + 0.5 * visits["squares"]
        bounds = (priorities if visits.filled is None else priorities * visits.filled).cumsum(0)
        draws = like(self.rng.random(len(batch)), bounds) * bounds[-1]
        slots = minimum(namespace(bounds).searchsorted(bounds, draws), len(bounds) - 1)
        add_at(visits["updates"], slots, 1)
        (states,) = States.of(visits["rows"][slots])
        return batch.between(states, states, extra={"slots": slots})

    def loss(self, batch: Batch) -> Losses:
        slots, f = batch.extra["slots"], self.f(batch.next_observations)
        self.visits["squares"][slots] = batch.array(msq(f.detach()))
        return {"coins": msq(f - to_tensor(self.visits["coins"][slots], self.device))}
