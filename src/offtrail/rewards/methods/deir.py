"""Discriminative-model-based episodic intrinsic rewards (Wan et al. 2023)."""

import numpy as np
import torch
from torch import nn

from offtrail.core.settings import setting
from offtrail.core.statistics import Moments
from offtrail.nets.devices import to_array, to_tensor
from offtrail.nets.gates import GRUCell
from offtrail.rewards.batch import Batch, States
from offtrail.rewards.learned import LearnedReward, Losses
from offtrail.rewards.memories.bank import Bank
from offtrail.rewards.memories.ring import Ring, rows_that_fit
from offtrail.rewards.memories.window import Window
from offtrail.rewards.networks import action_features, head
from offtrail.rewards.scaling.normaliser import MEMORY


class DEIR(LearnedReward):
    """Discriminative episodic novelty: new observations that a short path accounts for.

    I = min over i <= t of |e_i - e_{t+1}|^2 / (|h_{i-1} - h_t| + 1e-6), with h_t = GRU(e_t, h_{t-1}).
    Both train through a discriminator that tells the true next observation from a queued novel one.
    """

    window: int = setting(8192, "The latest transitions that it trains on, within 256 MiB", least=2)
    queue_size: int = setting(100_000, "Novel observations kept as negatives, within 256 MiB", least=2)
    capacity: int = setting(30_000, "Steps remembered in each env's episode", least=2)
    lr = 3e-4

    episodic = True

    def build(self) -> None:
        size, width = self.latent_dim, self.reader.observations.width
        self.encoder = self.make_encoder()
        self.norm = nn.LayerNorm(size)
        self.gru = GRUCell(size, size)
        self.discriminator = head(2 * size + self.reader.actions.features, 1, self.weight_init)
        self.hidden = torch.zeros(0, size)  # each env's latest h
        self.bank = Bank(2 * size, self.capacity, "ratio")
        self.recent = Window(self.window, width)
        self.queue = Ring(rows_that_fit(self.queue_size, width))
        self.bonuses = Moments(memory=MEMORY)

    def bonus(self, batch: Batch) -> np.ndarray:
        e = self.norm(self.encoder.whole(batch))
        before, after = (
            e[to_tensor(states.index, self.device)]
            for states in (batch.observations, batch.next_observations)
        )
        incoming, h = self._trajectories(batch, before)
        starts = to_tensor(np.flatnonzero(batch.starts), self.device)
        pairs = torch.cat([torch.cat([after, h], 1), torch.cat([before[starts], incoming[starts]], 1)])
        places = len(batch) + np.cumsum(batch.starts) - 1, np.arange(len(batch))
        bonus = self.bank.nearest(batch, to_array(pairs), 1, places)[:, 0]
        self.recent.record(batch, hidden=to_array(incoming))
        self.bonuses.update(bonus)
        self.queue.add(rows=batch.next_observations[bonus >= self.bonuses.mean].rows)
        return bonus

    def _trajectories(self, batch: Batch, e: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """h_{t-1} and h_t of each transition, for all envs at once."""
        if len(self.hidden) != batch.num_envs:
            self.hidden = e.new_zeros(batch.num_envs, self.latent_dim)
        env, goes_on = to_tensor(batch.env, self.device), to_tensor(~batch.starts[:, None], self.device)
        sizes = np.unique_counts(batch.step).counts.tolist()
        incoming, outgoing = [], []
        for e_t, env_t, goes_on_t in zip(e.split(sizes), env.split(sizes), goes_on.split(sizes), strict=True):
            incoming.append(self.hidden.index_select(0, env_t) * goes_on_t)
            outgoing.append(self.gru(e_t, incoming[-1]))
            self.hidden = self.hidden.index_copy(0, env_t, outgoing[-1])
        return torch.cat(incoming), torch.cat(outgoing)

    def experience(self, batch: Batch) -> Batch:
        if len(self.recent):
            slots = self.recent.draw(len(batch), self.rng)
            before, after, actions, hidden = (
                self.recent[name][slots] for name in ("before", "after", "actions", "hidden")
            )
        else:  # nothing is known of the order, so each step stands as an episode's first
            before, after, actions = batch.observations.rows, batch.next_observations.rows, batch.actions
            hidden = np.zeros((len(batch), self.latent_dim), np.float32)
        pool = self.queue["rows"] if len(self.queue) else after
        left, reached, negatives = States.of(
            before, after, pool[self.rng.integers(len(pool), size=len(batch))]
        )
        return batch.between(left, reached, actions=actions, extra={"hidden": hidden, "negatives": negatives})

    def loss(self, batch: Batch) -> Losses:
        lists = batch.observations, batch.next_observations, batch.extra["negatives"]
        e = self.norm(
            self.encoder(States(lists[0].table, np.concatenate([states.index for states in lists])))
        )
        h = self.gru(e[: len(batch)], to_tensor(batch.extra["hidden"], self.device)).repeat(2, 1)
        actions = action_features(self.reader.actions, batch.actions, self.device).repeat(2, 1)
        true, false = self.discriminator(torch.cat([h, self.gru(e[len(batch) :], h), actions], 1)).view(2, -1)
        differs = lists[1].index != lists[2].index  # a draw that equals the true observation is no negative
        shares = to_tensor((differs * (len(batch) / max(differs.sum(), 1))).astype(np.float32), self.device)
        return {"discriminator": (nn.functional.softplus(-true) + shares * nn.functional.softplus(false)) / 2}
