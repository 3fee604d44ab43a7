"""What DQN and SAC share: the batch that they learn from, and how they read observations."""

from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from offtrail.agents.base import Agent
from offtrail.nets.encoders import Encoder
from offtrail.nets.inputs import Inputs


class Replayed(NamedTuple):
    """n-step transitions, each [batch, ...]. The target is rewards + discounts * V(next_observations)."""

    observations: torch.Tensor
    actions: torch.Tensor
    rewards: torch.Tensor
    discounts: torch.Tensor
    next_observations: torch.Tensor
    weights: torch.Tensor
    next_masks: torch.Tensor | None = None  # the legal actions in the next states


class Features(nn.Module):
    """The output of `Inputs` -> [n, size]. Vectors pass as they are, and all else through an encoder."""

    def __init__(self, inputs: Inputs, features: int) -> None:
        super().__init__()
        parts = inputs.codec.parts
        plain = inputs.flat
        self.size = sum(part.shape[0] for part in parts) if plain else features
        self.encoder = None if plain else Encoder(inputs, features, weight_init="default", hidden=features)

    def forward(self, parts: list[torch.Tensor]) -> torch.Tensor:
        if self.encoder is not None:
            return self.encoder(parts).relu()
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


class OffPolicyAgent(Agent):
    """An agent that learns from replay."""

    inputs: Inputs

    def explore(self, observations: np.ndarray, steps: int, masks: np.ndarray | None = None) -> np.ndarray:
        """Packed actions for training, after `steps` env steps."""
        raise NotImplementedError

    def update(self, batch: Replayed) -> tuple[dict[str, float], torch.Tensor]:
        """One gradient step. Returns the losses and each transition's error."""
        raise NotImplementedError

    def _read(self, observations: np.ndarray) -> list[torch.Tensor]:
        return self.inputs(self.tensor(observations))
