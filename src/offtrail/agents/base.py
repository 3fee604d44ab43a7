"""What every agent offers."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from offtrail.agents.settings import MOST_ACTIONS, NetworkSettings
from offtrail.core.actions import ActionCodec
from offtrail.core.errors import InputError
from offtrail.core.observations import ObservationCodec
from offtrail.core.seeds import derive_seed
from offtrail.core.spaces import Spaces
from offtrail.core.state import Stateful
from offtrail.nets.devices import to_tensor
from offtrail.nets.inputs import Inputs


class Agent(Stateful):
    """Acts on packed observations and updates from batches. It never steps an env or sees a bonus."""

    def __init__(self, spaces: Spaces, settings: Any, seed: int, device: torch.device) -> None:
        self.settings, self.device = settings, device
        self.observation_codec = ObservationCodec.of(spaces)
        self.action_codec = ActionCodec(spaces.action_space)
        self.rng = np.random.default_rng(derive_seed(seed, "agent"))

    def first_states(self, count: int) -> np.ndarray:
        """The hidden states [count, size] with which episodes start: zeros, of size 0 without a memory."""
        return np.zeros((count, 0), np.float32)

    def exploit(
        self,
        observations: np.ndarray,
        hidden_states: np.ndarray,
        rng: np.random.Generator,
        masks: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The packed actions with which the agent is evaluated, and its next hidden states.

        `masks` [n, action features] is true for legal actions. If `deterministic`, a policy that would
        sample takes its most likely action. The agent does not change.
        """
        raise NotImplementedError

    def load_weights(self, state: Mapping[str, Any]) -> None:
        """Take the networks and observation statistics from another agent's state, and nothing else."""
        for key, name in self.saved.items():
            if isinstance(module := getattr(self, name), torch.nn.Module):
                module.load_state_dict(state[key])

    def weights(self) -> dict[str, Any]:
        """What `load_weights` takes, without a copy."""
        modules = {key: getattr(self, name) for key, name in self.saved.items()}
        return {key: each.state_dict() for key, each in modules.items() if isinstance(each, torch.nn.Module)}

    def tensor(self, array: Any) -> Any:
        """An array as a tensor on the agent's device. Tensors and None pass unchanged."""
        return to_tensor(array, self.device) if isinstance(array, np.ndarray) else array

    def _every_action(self, name: str) -> np.ndarray:
        """Each combination of a discrete action, packed, for the agent `name`, which values them all."""
        codec = self.action_codec
        if codec.continuous:
            raise InputError(f"{name} needs discrete actions, not {codec.space}. Use sac or ppo.")
        if (count := math.prod(codec.sizes)) > MOST_ACTIONS:
            raise InputError(f"{name} takes up to {MOST_ACTIONS} actions, not {count:,}. Use ppo.")
        return np.indices(codec.sizes).reshape(codec.width, -1).T

    def _inputs(self, settings: NetworkSettings) -> Inputs:
        self.action_codec.check_size()
        codec, heading = self.observation_codec, getattr(settings, "heading", ()) or ()
        return Inputs(codec, settings.encoder, settings.obs_norm, bfloat16=settings.bfloat16, heading=heading)
