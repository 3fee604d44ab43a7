"""What DQN and SAC share: they fit values to targets from a network that follows their own."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from offtrail.agents.base import Agent
from offtrail.agents.settings import OffPolicySettings
from offtrail.nets.centring import Centring
from offtrail.nets.encoders import Encoder
from offtrail.nets.inputs import Inputs
from offtrail.nets.optimiser import Optimiser
from offtrail.nets.perceptron import Perceptron

ANNEALED = 0.2
Tensor = torch.Tensor


class Replayed(NamedTuple):
    """n-step transitions, each [batch, ...]. The target is rewards + discounts * V(next_observations)."""

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    discounts: Tensor
    next_observations: Tensor
    weights: Tensor
    next_masks: Tensor | None = None  # the legal actions in the next states


class Features(nn.Module):
    """The output of `Inputs` -> [n, size]. Vectors pass as they are, and all else through an encoder."""

    def __init__(self, inputs: Inputs, features: int) -> None:
        super().__init__()
        parts = inputs.codec.parts
        plain = inputs.flat
        self.size = sum(part.shape[0] for part in parts) + inputs.heading_size if plain else features
        self.encoder = None if plain else Encoder(inputs, features, weight_init="default", hidden=features)
        self.centring = Centring(features) if {"grid", "sprites"} & {*inputs.models} else nn.Identity()
        self.norm = nn.LayerNorm(features) if "sprites" in inputs.models else nn.Identity()

    def forward(self, parts: list[Tensor]) -> Tensor:
        if self.encoder is not None:
            return self.norm(self.centring(self.encoder(parts))).relu()
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


class OffPolicyAgent(Agent):
    """An agent that learns from replay.

    With `repeat` above 1, its hidden state holds the steps that an action has left, and then that action.

    Attributes:
        updates: The gradient steps so far.
    """

    settings: OffPolicySettings
    inputs: Inputs
    updates = 0
    _rates: list[tuple[Optimiser, float]]  # each with its first learning rate
    _followers: tuple[list[Tensor], list[Tensor]]  # the target's weights, and those that they follow

    def choose(
        self, observations: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator | None
    ) -> np.ndarray:
        """Packed actions: those that the policy draws with `rng`, or without it the best ones."""
        raise NotImplementedError

    def first_states(self, count: int) -> np.ndarray:
        return np.zeros((count, (self.settings.repeat > 1) * (1 + self.action_codec.width)), np.float32)

    def exploit(
        self,
        observations: np.ndarray,
        hidden_states: np.ndarray,
        rng: np.random.Generator,
        masks: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        draws = not (deterministic or self.action_codec.continuous)
        choose = partial(self.choose, observations, masks, rng if draws else None)
        if self.settings.repeat == 1:
            return choose(), hidden_states
        left = hidden_states[:, 0] - 1
        actions: np.ndarray = hidden_states[:, 1:].astype(self.action_codec.dtype)
        due = left < 0 if masks is None else (left < 0) | ~self.action_codec.allows(actions, masks)
        if due.any():
            actions[due], left[due] = choose()[due], self.settings.repeat - 1
        return actions, np.column_stack([left, actions]).astype(np.float32)

    def update(self, batch: Replayed) -> tuple[dict[str, float], Tensor]:
        """A gradient step for each `batch_size` transitions. Returns the losses and each transition's error.

        The targets of the steps between two moves of the target network are computed together.
        """
        settings, size, count = self.settings, self.settings.batch_size, len(batch.rewards)
        with torch.no_grad():
            states, successors = self._parts(batch.observations), self._parts(batch.next_observations)
        actions, weights = self._encode(batch.actions), batch.weights / min(size, count)
        for optimiser, lr in self._rates:
            optimiser.lr = lr * ANNEALED ** min(self.updates / (settings.anneal or math.inf), 1)
        errors, targets = [], torch.empty_like(batch.rewards)
        for first in range(0, count, size):
            if not first or self.updates % settings.target_every == 0:
                ahead = slice(
                    first, first + size * (settings.target_every - self.updates % settings.target_every)
                )
                masks = None if batch.next_masks is None else batch.next_masks[ahead]
                with torch.no_grad():
                    values = self._next_values([part[ahead] for part in successors], masks)
                torch.addcmul(batch.rewards[ahead], batch.discounts[ahead], values, out=targets[ahead])
            own = slice(first, first + size)
            self.updates += 1
            errors.append(
                self._descend([part[own] for part in states], actions[own], targets[own], weights[own])
            )
            if self.updates % settings.target_every == 0:
                with torch.no_grad():
                    torch._foreach_lerp_(*self._followers, settings.tau)
        joined = torch.cat(errors)
        return self._losses(joined), joined

    def _next_values(self, parts: list[Tensor], masks: Tensor | None) -> Tensor:
        raise NotImplementedError

    def _encode(self, actions: Tensor) -> Tensor:
        """Packed actions as `_descend` takes them."""
        raise NotImplementedError

    def _descend(self, parts: list[Tensor], actions: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """One gradient step on the weighted sum of the losses. Returns the errors."""
        raise NotImplementedError

    def _losses(self, errors: Tensor) -> dict[str, float]:
        return {"loss/q": errors.square().mean().item()}

    def _parts(self, rows: Tensor) -> list[Tensor]:
        parts = self.inputs(rows)
        return [torch.cat(parts, 1)] if len(parts) > 1 and self.inputs.flat else parts

    def _perceptron(self, inputs: int, layers: int, outputs: int) -> Perceptron:
        settings = self.settings
        sizes = inputs, *[settings.hidden] * layers, outputs
        return Perceptron(*sizes, layer_norm=settings.layer_norm, bfloat16=settings.bfloat16)

    def _follow(self, target: nn.Module, network: nn.Module) -> None:
        self._followers = list(target.requires_grad_(False).parameters()), list(network.parameters())
