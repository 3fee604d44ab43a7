"""The bases of rewards with networks: encoders, observation statistics, and the training pass."""

from collections import deque
from collections.abc import Iterable
from itertools import chain
from typing import Any, ClassVar, Literal

import torch
from torch import nn

from offtrail.core.numeric import Array, Scalar, namespace
from offtrail.core.settings import setting
from offtrail.core.state import state_keys
from offtrail.nets.devices import to_tensor
from offtrail.nets.inputs import Inputs, check_encoder
from offtrail.nets.optimiser import Optimiser
from offtrail.rewards.base import BaseReward
from offtrail.rewards.batch import Batch, Merge, States
from offtrail.rewards.isolation import own_randomness
from offtrail.rewards.minibatches import automatic_size, minibatches, share_of
from offtrail.rewards.networks import StateEncoder, rows_at_once

Losses = dict[str, torch.Tensor]
# Automatic minibatches grow no larger, as more samples would hardly change a gradient. The rest are left out.
LARGEST, LARGEST_INSEPARABLE = 4096, 1024


class EncodedReward(BaseReward):
    """A reward that embeds observations.

    Under obs_norm_type="rms" the moments start from the first vector step and then move only at
    updates, so that the bonus does not depend on how steps are chunked.
    """

    latent_dim: int = setting(128, "The length of an embedding", least=1, most=4096)
    encoder_model: Any = setting(
        "auto", "An encoder's name, or a function from a space to a module", check=check_encoder
    )
    weight_init: Literal["orthogonal", "default"] = setting("orthogonal", "How weights are initialised")
    bfloat16: bool = setting(False, "Run large layers in 16 bits on hardware that has them")

    unsaved: ClassVar[tuple[str, ...]] = ("_contained",)
    _stored = BaseReward._stored | state_keys("inputs", started="_started", num_envs="_num_envs")

    def make_encoder(self, features: int | None = None, *, frozen: bool = False) -> StateEncoder:
        """A new encoder of the chosen kind, by default to `latent_dim` numbers. Call it in `build`."""
        return StateEncoder(self.inputs, features or self.latent_dim, self.weight_init, frozen)

    def _build(self) -> None:
        self.inputs = Inputs(
            self.reader.observations, self.encoder_model, self.obs_norm_type, bfloat16=self.bfloat16
        )
        self._started, self._num_envs = False, 0
        self._contained: list[nn.Module | nn.Parameter] = []
        self.build()
        self._contained = contained(vars(self).values())  # once, as a container may grow long
        for module in self._modules():
            module.eval()

    def _modules(self) -> list[nn.Module]:
        return [value for value in (*vars(self).values(), *self._contained) if isinstance(value, nn.Module)]

    def _raw(self, batch: Batch, replayed: bool = False) -> Array:
        if not replayed:
            self._num_envs = batch.num_envs
            if not self._started:
                self._start(batch, batch.first_step)
        return super()._raw(batch, replayed)

    def _start(self, batch: Batch, mask: Array | None) -> None:
        self._started = True
        both = None if mask is None else namespace(mask).concatenate([mask, mask])
        self._update_moments(batch.observations.join(batch.next_observations), both)

    def _update_moments(self, states: States, mask: Array | None) -> None:
        if self.inputs.norms:
            self.inputs.update(states.rows, mask)

    def _train(self, batch: Batch) -> dict[str, Scalar]:
        if self._started:
            self._update_moments(batch.next_observations, batch.valid)
        else:
            self._start(batch, batch.valid)
        return {}


class LearnedReward(EncodedReward):
    """A reward that trains. A method writes `build`, `bonus` and `loss`.

    Attributes:
        merge: What the loss of a sample depends on, if only on the state reached ("states") or on
            (state, action, state reached) ("transitions"). Equal samples then share one pass on the CPU.
        separable: False if a sample's loss depends on the rest of its minibatch.
        least_batch_size: What batch_size="auto" is for up to 128 envs.
    """

    lr: float = setting(1e-3, "Adam's learning rate")
    batch_size: int | Literal["auto"] = setting("auto", "Samples for each step of the optimiser", least=1)
    update_proportion: float = setting(1.0, "The share of samples to train on", most=1)

    merge: ClassVar[Merge | None] = None
    separable: ClassVar[bool] = True
    least_batch_size: ClassVar[int] = 256

    unsaved: ClassVar[tuple[str, ...]] = ("_automatic",)
    _stored = EncodedReward._stored | state_keys("optimiser")
    _automatic: int | None = None  # the value of `batch_size` that stands for "auto"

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
        if self.batch_size == "auto":  # subclasses read it as a number
            self.batch_size = self._automatic = self.least_batch_size
        super()._build()
        self._make_optimiser()

    def _make_optimiser(self) -> None:
        """The order of the parameters is that of their saved moments."""
        own = [x for kind in (nn.Module, nn.Parameter) for x in vars(self).values() if isinstance(x, kind)]
        groups = (x.parameters() if isinstance(x, nn.Module) else [x] for x in (*own, *self._contained))
        self.optimiser = Optimiser(dict.fromkeys(chain.from_iterable(groups)), self.lr)

    def _move(self) -> None:
        super()._move()
        if self.device.type == "meta":  # where PyTorch replaces the parameters, and does not move them
            self._make_optimiser()

    def _train(self, batch: Batch) -> dict[str, Scalar]:
        if fresh := not self._started:
            self._start(batch, batch.valid)
        size, proportion, losses = int(self.batch_size), self.update_proportion, {}
        if size == self._automatic:
            wanted = automatic_size(size, self._num_envs, len(batch))
            size = min(wanted, max(size, LARGEST if self.separable else LARGEST_INSEPARABLE))
            proportion *= size / wanted
        if len(chosen := share_of(batch, proportion, self.rng)):
            with torch.no_grad():
                losses = self._fit(self.experience(chosen), size)
        if not fresh:  # last, so that training can reuse what frozen networks gave for the bonus
            super()._train(batch)
        return losses

    def _fit(self, batch: Batch, size: int) -> dict[str, Scalar]:
        trained = self._modules()
        at_once = rows_at_once(self.reader.observations.width, self.device) if self.separable else len(batch)
        self.optimiser.lr = self.lr
        sums: Losses = {}
        steps = 0
        with own_randomness(int(self.rng.integers(2**62)), self.device), torch.enable_grad():
            for module in trained:
                module.train()
            try:
                for places, weights in minibatches(batch, size, self.merge, self.rng):
                    length = -(-len(places) // max(1, round(len(places) / at_once)))
                    for piece in (slice(i, i + length) for i in range(0, len(places), length)):
                        self._descend(batch[places[piece]], to_tensor(weights[piece], self.device), sums)
                    self.optimiser.step()
                    steps += 1
            finally:
                for module in trained:
                    module.eval()
        means = batch.array(torch.stack(list(sums.values())).double() / steps)
        self._finite(means, "loss")
        return dict(zip(sums, means if batch.on_device else means.tolist(), strict=True))

    def _descend(self, batch: Batch, weights: torch.Tensor, sums: Losses) -> None:
        """Add the gradient of some samples, and their losses to `sums`."""
        total, factors = [], self.loss_weights()
        for name, loss in self.loss(batch).items():
            loss = loss.float() @ weights if loss.ndim else loss * weights.sum()
            sums[name] = sums[name] + loss.detach() if name in sums else loss.detach()
            total.append(factors[name] * loss if name in factors else loss)
        sum(total[1:], total[0]).backward()


def contained(values: Iterable[Any]) -> list[nn.Module | nn.Parameter]:
    """The modules and parameters inside the containers among `values`, at any depth."""
    found = []
    for value in values:
        if isinstance(value, dict | list | tuple | deque):
            children = value.values() if isinstance(value, dict) else value
            found += [x for x in children if isinstance(x, nn.Module | nn.Parameter)] + contained(children)
    return found
