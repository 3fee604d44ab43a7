"""Episodic novelty through temporal distance (Jiang et al. 2025)."""

import torch
from torch import nn

from offtrail.core.numeric import Array, like
from offtrail.core.settings import setting
from offtrail.core.state import state_keys
from offtrail.kernels.differences import largest_difference
from offtrail.rewards.batch import Batch, States
from offtrail.rewards.learned import LearnedReward, Losses
from offtrail.rewards.memories.bank import Bank
from offtrail.rewards.memories.sizes import Size
from offtrail.rewards.memories.window import WINDOW, Window
from offtrail.rewards.networks import head

HALF = 32  # the length of u, and of v


class ETD(LearnedReward):
    """Temporal distance: the learned number of steps from the nearest of the episode's earlier states.

    I = min over i <= t of d(o_i, o_{t+1}), with d(x, y) = max_k relu(u_k(x) - u_k(y)) + |v(x) - v(y)|.
    d trains contrastively on pairs of states a geometric number of steps apart.
    """

    discount: float = setting(0.99, "A pair lies 1 / (1 - discount) steps apart on average", most=0.999999)
    window: Size = WINDOW
    capacity: Size = setting("auto", "Distinct states remembered in each env's episode", least=2)
    lr = 3e-4

    episodic = True
    separable = False
    _saved = state_keys("encoder", "position", "potential", "bank", "recent")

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

    def bonus(self, batch: Batch) -> Array:
        self.recent.record(batch)
        return self.bank.nearest(batch, batch.array(self.position(self.encoder.whole(batch))), k=1)[:, 0]

    def experience(self, batch: Batch) -> Batch:
        if not len(self.recent):  # nothing is known of the order, so the pairs are single steps
            return batch
        slots = self.recent.draw(batch, self.rng)
        reached = self.recent.ahead(slots, like(self.rng.geometric(1 - self.discount, len(batch)) - 1, slots))
        pair = States.of(self.recent["before"][slots], self.recent["after"][reached])
        return batch.between(*pair, actions=self.recent["actions"][slots])

    def loss(self, batch: Batch) -> Losses:
        x, y = self.encoder.pair(batch)
        logits = self.potential(y).T - distances(*self.position(torch.cat([x, y])).chunk(2))
        return {"contrastive": (logits.logsumexp(1) + logits.logsumexp(0)) / 2 - logits.diagonal()}


def distances(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """d(x_i, y_j) [n, n]. Only the largest of the k differences takes part in the backward pass."""
    (ux, vx), (uy, vy) = x.chunk(2, 1), y.chunk(2, 1)
    k = largest_difference(ux, uy)
    squares = torch.addmm((vx * vx).sum(1, True) + (vy * vy).sum(1), vx, vy.T, alpha=-2)
    return (ux.gather(1, k) - uy.T.gather(0, k)).relu() + squares.clamp(min=1e-6).sqrt()
