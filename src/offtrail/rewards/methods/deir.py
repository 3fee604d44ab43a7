"""Discriminative-model-based episodic intrinsic rewards (Wan et al. 2023)."""

from dataclasses import replace
from functools import partial

import torch
from torch import nn

from offtrail.core.numeric import Array, arange, cast, like, maximum, total, zeros
from offtrail.core.settings import setting
from offtrail.core.state import state_keys
from offtrail.core.statistics import Moments
from offtrail.nets.cores import GRUCell
from offtrail.nets.devices import to_tensor
from offtrail.rewards.batch import Batch, States
from offtrail.rewards.learned import LearnedReward, Losses
from offtrail.rewards.memories.bank import Bank
from offtrail.rewards.memories.ring import Ring
from offtrail.rewards.memories.sizes import Size, store_capacity
from offtrail.rewards.memories.window import WINDOW, Window
from offtrail.rewards.networks import action_features, head
from offtrail.rewards.scaling.normaliser import MEMORY


class DEIR(LearnedReward):
    """Discriminative episodic novelty: new observations that a short path accounts for.

    I = min over i <= t of |e_i - e_{t+1}|^2 / (|h_{i-1} - h_t| + 1e-6), with h_t = GRU(e_t, h_{t-1}).
    Both train through a discriminator that tells the true next observation from a queued novel one.
    """

    window: Size = WINDOW
    queue_size: Size = setting("auto", "Novel observations kept as negatives, within 256 MiB", least=2)
    capacity: Size = setting("auto", "Steps remembered in each env's episode", least=2)
    lr = 3e-4

    episodic = True
    _saved = state_keys(
        "encoder", "norm", "gru", "discriminator", "hidden", "bank", "recent", "queue", "bonuses"
    )

    def build(self) -> None:
        size, width = self.latent_dim, self.reader.observations.width
        self.reader.actions.check_size()
        self.encoder = self.make_encoder()
        self.norm = nn.LayerNorm(size)
        self.gru = GRUCell(size, size)
        self.discriminator = head(2 * size + self.reader.actions.features, 1, self.weight_init)
        self.hidden = torch.zeros(0, size)  # each env's latest h
        self.bank = Bank(2 * size, self.capacity, "ratio")
        self.recent = Window(self.window, width)
        self.queue = Ring(partial(store_capacity, self.queue_size, 100_000, width))
        self.bonuses = Moments(memory=MEMORY)

    def bonus(self, batch: Batch) -> Array:
        e = self.norm(self.encoder.whole(batch))
        before, after = (
            e[to_tensor(states.index, self.device)]
            for states in (batch.observations, batch.next_observations)
        )
        incoming, h = self._trajectories(batch, before)
        pairs = torch.cat([torch.cat([before, incoming], 1), torch.cat([after, h], 1)])
        places = arange(len(batch), batch.step)
        bonus = self.bank.nearest(batch, batch.array(pairs), 1, (places, places + len(batch)))[:, 0]
        self.recent.record(batch, hidden=batch.array(incoming))
        self.bonuses.update(bonus, batch.valid)
        novel = bonus >= self.bonuses.mean
        self.queue.add(
            batch, novel if batch.valid is None else novel & batch.valid, rows=batch.next_observations.rows
        )
        return bonus

    def _trajectories(self, batch: Batch, e: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """h_{t-1} and h_t of each transition, for all envs at once."""
        if len(self.hidden) != batch.num_envs:
            self.hidden = e.new_zeros(batch.num_envs, self.latent_dim)
        valid, starts = (
            to_tensor(x[..., None], self.device) for x in (batch.packed.valid, batch.spread(batch.starts))
        )
        incoming, outgoing = [], []
        for e_t, valid_t, starts_t in zip(batch.spread(e), valid, starts, strict=True):
            incoming.append(self.hidden * ~starts_t)
            self.hidden = self.gru(e_t, incoming[-1]).where(valid_t, self.hidden)
            outgoing.append(self.hidden)
        return batch.gather(torch.stack(incoming)), batch.gather(torch.stack(outgoing))

    def experience(self, batch: Batch) -> Batch:
        draws = like(self.rng.random(len(batch)), batch.step)
        if not len(self.recent):  # nothing is known of the order, so each step stands as an episode's first
            negatives = batch.next_observations[cast(draws * len(batch), "int64")]
            hidden = zeros((len(batch), self.latent_dim), draws, "float32")
            return replace(batch, extra={"hidden": hidden, "negatives": negatives})
        slots = self.recent.draw(batch, self.rng)
        before, after, actions, hidden = (
            self.recent[name][slots] for name in ("before", "after", "actions", "hidden")
        )
        self.queue.follow(draws)
        others = self.queue["rows"][cast(draws * self.queue.size, "int64")] if len(self.queue) else after
        left, reached, negatives = States.of(before, after, others)
        return batch.between(left, reached, actions=actions, extra={"hidden": hidden, "negatives": negatives})

    def loss(self, batch: Batch) -> Losses:
        n, negatives = len(batch), batch.extra["negatives"]
        e = self.norm(self.encoder(batch.observations.join(batch.next_observations, negatives)))
        h = self.gru(e[:n], to_tensor(batch.extra["hidden"], self.device)).repeat(2, 1)
        actions = action_features(self.reader.actions, batch.actions, self.device).repeat(2, 1)
        true, false = self.discriminator(torch.cat([h, self.gru(e[n:], h), actions], 1)).view(2, -1)
        differs = batch.next_observations.keys != negatives.keys  # the true observation is no negative
        shares = to_tensor(cast(differs * (n / maximum(total(differs), 1)), "float32"), self.device)
        return {"discriminator": (nn.functional.softplus(-true) + shares * nn.functional.softplus(false)) / 2}
