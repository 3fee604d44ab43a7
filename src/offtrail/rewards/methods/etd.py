"""Episodic novelty through temporal distance (Jiang et al. 2025)."""

import numpy as np
import torch
from torch import nn

from offtrail.core.settings import setting
from offtrail.kernels.compiling import compiled
from offtrail.nets.devices import to_array
from offtrail.rewards.batch import Batch
from offtrail.rewards.learned import LearnedReward, Losses
from offtrail.rewards.memories.bank import Bank
from offtrail.rewards.memories.window import Window
from offtrail.rewards.networks import head

HALF = 32  # the length of u, and of v


class ETD(LearnedReward):
    """Temporal distance: the learned number of steps from the nearest of the episode's earlier states.

    I = min over i <= t of d(o_i, o_{t+1}), with d(x, y) = max_k relu(u_k(x) - u_k(y)) + |v(x) - v(y)|.
    d trains contrastively on pairs of states a geometric number of steps apart.
    """

    discount: float = setting(0.99, "A pair lies 1 / (1 - discount) steps apart on average", most=0.999999)
    window: int = setting(8192, "The latest transitions that it trains on, within 256 MiB", least=2)
    capacity: int = setting(30_000, "Distinct states remembered in each env's episode", least=2)
    lr = 3e-4

    episodic = True
    separable = False

    def build(self) -> None:
        self.encoder = self.make_encoder()
        self.position = nn.Sequential(
            nn.LayerNorm(self.latent_dim), head(self.latent_dim, 2 * HALF, self.weight_init)
        )
        self.potential = nn.Sequential(
            nn.LayerNorm(self.latent_dim), head(self.latent_dim, 1, self.weight_init)
        )
        self.bank = Bank(2 * HALF, self.capacity, "quasimetric")
        self.recent = Window(self.window, self.reader.observations.width)

    def bonus(self, batch: Batch) -> np.ndarray:
        self.recent.record(batch)
        return self.bank.nearest(batch, to_array(self.position(self.encoder.whole(batch))), k=1)[:, 0]

    def experience(self, batch: Batch) -> Batch:
        if not len(self.recent):  # nothing is known of the order, so the pairs are single steps
            return batch
        slots = self.recent.draw(len(batch), self.rng)
        steps = self.rng.geometric(1 - self.discount, len(batch))
        return self.recent.batch(batch, slots, self.recent.ahead(slots, steps - 1))

    def loss(self, batch: Batch) -> Losses:
        x, y = self.encoder.pair(batch)
        logits = self.potential(y).T - distances(*self.position(torch.cat([x, y])).chunk(2))
        return {"contrastive": (logits.logsumexp(1) + logits.logsumexp(0)) / 2 - logits.diagonal()}


def distances(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """d(x_i, y_j) [n, n]. Only the largest of the k differences takes part in the backward pass."""
    (ux, vx), (uy, vy) = x.chunk(2, 1), y.chunk(2, 1)
    with torch.no_grad():
        k = (
            (ux[:, None] - uy).argmax(2)
            if x.is_cuda
            else torch.from_numpy(_argmax(to_array(ux), to_array(uy.T)))
        )
    squares = torch.addmm((vx * vx).sum(1, True) + (vy * vy).sum(1), vx, vy.T, alpha=-2)
    return (ux.gather(1, k) - uy.T.gather(0, k)).relu() + squares.clamp(min=1e-6).sqrt()


@compiled
def _argmax(ux: np.ndarray, uy_columns: np.ndarray) -> np.ndarray:
    count = uy_columns.shape[1]
    found = np.empty((len(ux), count), np.int64)
    best, where = np.empty(count, np.float32), np.zeros(count, np.int32)
    for i in range(len(ux)):
        best[:] = -np.inf
        for k in range(ux.shape[1]):
            mine, index = ux[i, k], np.int32(k)
            for j in range(count):
                difference = mine - uy_columns[k, j]
                larger = difference > best[j]
                where[j] = index if larger else where[j]
                best[j] = difference if larger else best[j]
        found[i] = where
    return found
