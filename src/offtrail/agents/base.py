"""What every agent offers."""

import math
from typing import Any

import numpy as np
import torch

from offtrail.agents.settings import NetworkSettings
from offtrail.core.actions import ActionCodec
from offtrail.core.errors import InputError
from offtrail.core.observations import ObservationCodec
from offtrail.core.seeds import derive_seed
from offtrail.core.spaces import Spaces
from offtrail.core.state import Stateful
from offtrail.nets.inputs import Inputs

MOST_ACTIONS = 4096


class Agent(Stateful):
    """Acts on packed observations and updates from batches. It never steps an env or sees a bonus."""

    def __init__(self, spaces: Spaces, settings: Any, seed: int, device: torch.device) -> None:
        self.settings, self.device = settings, device
        self.observation_codec = ObservationCodec(spaces.observation_space, spaces.symbolic)
        self.action_codec = ActionCodec(spaces.action_space)
        self.rng = np.random.default_rng(derive_seed(seed, "agent"))

    def first_states(self, count: int) -> np.ndarray:
        """The memory [count, size] with which episodes start: zeros, and of size 0 if there is none."""
        return np.zeros((count, 0), np.float32)

    def exploit(
        self, observations: np.ndarray, states: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The packed actions with which the agent is evaluated, and its next memory. Nothing changes."""
        raise NotImplementedError

    def _every_action(self, name: str) -> np.ndarray:
        """Each combination of a discrete action, packed, for the agent `name`, which values them all."""
        codec = self.action_codec
        if codec.continuous:
            raise InputError(f"{name} needs discrete actions, not {codec.space}. Use sac or ppo.")
        if (count := math.prod(codec.sizes)) > MOST_ACTIONS:
            raise InputError(f"{name} takes up to {MOST_ACTIONS} actions, not {count:,}. Use ppo.")
        return np.indices(codec.sizes).reshape(codec.width, -1).T

    def _inputs(self, settings: NetworkSettings) -> Inputs:
        automatic = "rms" if self.observation_codec.kind == "vector" else "none"
        norm = automatic if settings.obs_norm == "auto" else settings.obs_norm
        return Inputs(self.observation_codec, settings.encoder, norm)
