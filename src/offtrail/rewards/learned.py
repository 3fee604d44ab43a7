"""The bases of rewards with networks: encoders, observation statistics, and the training pass."""

from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import nn

from offtrail.core.errors import RunError
from offtrail.core.settings import setting
from offtrail.nets.devices import to_tensor
from offtrail.nets.init import seeded
from offtrail.nets.inputs import Inputs
from offtrail.nets.optimiser import Optimiser
from offtrail.rewards.base import BaseReward
from offtrail.rewards.batch import Batch, Merge
from offtrail.rewards.minibatches import minibatches, share_of
from offtrail.rewards.networks import StateEncoder, rows_at_once

Losses = dict[str, torch.Tensor]


class EncodedReward(BaseReward):
    """A reward that embeds observations.

    Under obs_norm_type="rms" the moments start from the first vector step and then move only at
    updates, so that the bonus does not depend on how steps are chunked.
    """

    latent_dim: int = setting(128, "The length of an embedding", least=1, most=4096)
    encoder_model: str = setting("auto", "An encoder's name, or a function from a space to a module")
    weight_init: Literal["orthogonal", "default"] = setting("orthogonal", "How weights are initialised")

    def make_encoder(self, features: int | None = None, *, frozen: bool = False) -> StateEncoder:
        """A new encoder of the chosen kind, by default to `latent_dim` numbers. Call it in `build`."""
        return StateEncoder(self.inputs, features or self.latent_dim, self.weight_init, frozen)

    def _build(self) -> None:
        self.inputs = Inputs(self.reader.observations, self.encoder_model, self.obs_norm_type)
        self._started = False
        self.build()
        for module in self._modules():
            module.eval()

    def _modules(self) -> list[nn.Module]:
        return [value for value in vars(self).values() if isinstance(value, nn.Module)]

    def _raw(self, batch: Batch, replayed: bool = False) -> np.ndarray:
        if not replayed and not self._started:
            self._start(batch[batch.step == batch.step[0]])
        return super()._raw(batch, replayed)

    def _start(self, batch: Batch) -> None:
        self._started = True
        if self.inputs.norms:
            self.inputs.update(np.concatenate([batch.observations.rows, batch.next_observations.rows]))

    def _train(self, batch: Batch) -> dict[str, float]:
        if not self._started:
            self._start(batch)
        elif self.inputs.norms:
            self.inputs.update(batch.next_observations.rows)
        return {}


class LearnedReward(EncodedReward):
    """A reward that trains. A method writes `build`, `bonus` and `loss`.

    Attributes:
        merge: What the loss of a sample depends on, if only on the state reached ("states") or on
            (state, action, state reached) ("transitions"). Equal samples then share one pass.
        separable: False if a sample's loss depends on the rest of its minibatch.
    """

    lr: float = setting(1e-3, "Adam's learning rate")
    batch_size: int = setting(256, "Samples for each step of the optimiser", least=1)
    update_proportion: float = setting(1.0, "The share of samples to train on", most=1)

    merge: ClassVar[Merge | None] = None
    separable: ClassVar[bool] = True

    def loss(self, batch: Batch) -> Losses:
        """Named losses [n] of each sample in a minibatch. Their sum is minimised."""
        raise NotImplementedError(f"{type(self).__name__} must define loss(batch).")

    def loss_weights(self) -> dict[str, float]:
        """The weights of those losses that do not weigh 1. They are logged without them."""
        return {}

    def experience(self, batch: Batch) -> Batch:
        """What to train on when given `batch`. A method with a store of its own draws as many from it."""
        return batch

    def _build(self) -> None:
        super()._build()
        loose = [value for value in vars(self).values() if isinstance(value, nn.Parameter)]
        self.optimiser = Optimiser([*nn.ModuleList(self._modules()).parameters(), *loose], self.lr)

    def _train(self, batch: Batch) -> dict[str, float]:
        if fresh := not self._started:
            self._start(batch)
        chosen = share_of(batch, self.update_proportion, self.rng)
        losses = {}
        if len(chosen):
            with torch.inference_mode(False), torch.no_grad():
                losses = self._fit(self.experience(chosen))
        if not fresh:  # last, so that training can reuse what frozen networks gave for the bonus
            super()._train(batch)
        return losses

    def _fit(self, batch: Batch) -> dict[str, float]:
        trained = self._modules()
        at_once = rows_at_once(self.reader.observations.width, self.device) if self.separable else len(batch)
        self.optimiser.lr = self.lr
        means: dict[str, Any] = {}
        steps = 0
        with seeded(int(self.rng.integers(2**62))), torch.enable_grad():
            for module in trained:
                module.train()
            try:
                for places, weights in minibatches(batch, self.batch_size, self.merge, self.rng):
                    pieces = max(1, round(len(places) / at_once))
                    for piece in np.array_split(np.arange(len(places)), pieces):
                        self._descend(batch[places[piece]], to_tensor(weights[piece], self.device), means)
                    self.optimiser.step()
                    steps += 1
            finally:
                for module in trained:
                    module.eval()
        losses = {name: float(total) / steps for name, total in means.items()}
        if not np.isfinite(sum(losses.values())):
            raise RunError(f"The {self.name} loss is not finite. Try obs_norm_type='rms' or a lower lr.")
        return losses

    def _descend(self, batch: Batch, weights: torch.Tensor, means: dict[str, Any]) -> None:
        """Add the gradient of some samples, and their losses to `means`."""
        total, factors = [], self.loss_weights()
        for name, loss in self.loss(batch).items():
            loss = loss @ weights if loss.ndim else loss * weights.sum()
            means[name] = means.get(name, 0) + loss.detach()
            total.append(factors[name] * loss if name in factors else loss)
        sum(total[1:], total[0]).backward()
