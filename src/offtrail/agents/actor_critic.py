"""The network and the acting that PPO and A2C share."""

from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from offtrail.agents.base import Agent
from offtrail.agents.settings import OnPolicySettings
from offtrail.core.actions import ActionCodec
from offtrail.core.seeds import derive_seed
from offtrail.core.spaces import Spaces
from offtrail.core.state import state_keys
from offtrail.nets.cores import Core
from offtrail.nets.dense import through
from offtrail.nets.devices import to_array, to_tensor
from offtrail.nets.distributions import Categorical, Gaussian
from offtrail.nets.encoders import Encoder
from offtrail.nets.init import orthogonal, seeded
from offtrail.nets.inputs import Inputs
from offtrail.nets.optimiser import Optimiser

SETTLING = 0.7  # the share of the learning rate that is gone when every episode succeeds


class Decision(NamedTuple):
    """What the agent made of one vector step, each [env, ...]."""

    actions: np.ndarray
    policies: np.ndarray  # the parameters of the action distributions
    values: np.ndarray  # one for each head
    next_states: np.ndarray


class Rollout(NamedTuple):
    """Experience to learn from, each [time * env, ...], time-major."""

    observations: torch.Tensor
    states: torch.Tensor  # the memory that each step started from
    starts: torch.Tensor  # whether that memory had just been cleared
    actions: torch.Tensor
    log_probs: torch.Tensor
    values: torch.Tensor
    returns: torch.Tensor
    advantages: torch.Tensor
    counted: torch.Tensor  # 1 for the steps to learn from, else 0

    def take(self, indices: torch.Tensor) -> "Rollout":
        return Rollout(*(field.index_select(0, indices) for field in self))


class ActorCritic(nn.Module):
    """Encoder, optional recurrent core, one hidden layer, then the policy and the values.

    A state is the core's own, followed by the previous action if the core reads it.
    """

    def __init__(self, inputs: Inputs, actions: ActionCodec, settings: OnPolicySettings) -> None:
        super().__init__()
        self.inputs = inputs
        self.encoder = Encoder(inputs, settings.features, hidden=settings.features)
        self.norm = nn.LayerNorm(settings.features) if settings.layer_norm else nn.Identity()
        self.core, self.state_size, width = None, 0, settings.features
        if settings.memory != "none":
            recalled = actions.features if settings.previous_action else 0
            self.core = Core(settings.memory, width + recalled, settings.memory_size)
            self.state_size = self.core.state_size + recalled
            width += settings.memory_size
        self.hidden = orthogonal(nn.Linear(width, settings.hidden)) if settings.hidden else None
        self._outputs = [actions.features, settings.value_heads]
        self.heads = orthogonal(nn.Linear(settings.hidden or width, sum(self._outputs)), gain=1)
        with torch.no_grad():
            self.heads.weight[: actions.features] *= 0.01
            self.heads.weight[actions.features :] *= 0.1
        self._top = [self.heads] if self.hidden is None else [self.hidden, self.heads]
        self.distribution = Gaussian(actions) if actions.continuous else Categorical(actions.sizes)

    def forward(
        self, observations: torch.Tensor, states: torch.Tensor, starts: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The policies, the values [n, heads] and the core's next states.

        With `starts` [length, sequences], the rows are time-major sequences, and the core runs along
        each from its first state.
        """
        x = self.norm.forward(self.encoder.forward(self.inputs.forward(observations))).relu_()
        if self.core is not None:
            size = self.core.state_size
            seen = x if size == self.state_size else torch.cat([x, states[:, size:]], 1)
            states = self.core.forward(
                seen, states[: None if starts is None else starts.shape[1], :size], starts
            )
            x = torch.cat([x, states if size == self.core.size else states[:, : self.core.size]], 1)
        outputs, values = through(self._top, x).split_with_sizes(self._outputs, 1)
        return self.distribution.forward(outputs), values, states

    def matrices(self) -> list[nn.Parameter]:
        """The weights that suit Muon: those of the hidden layers, and no embedding or head."""
        return [
            parameter
            for name, parameter in self.named_parameters()
            if "weight" in name and parameter.ndim > 1 and parameter is not self.heads.weight
        ]


class OnPolicyAgent(Agent):
    """An agent with an `ActorCritic`. Subclasses give `update`."""

    saved = state_keys("network", "optimiser", "rng", "_boost")

    def __init__(self, spaces: Spaces, settings: OnPolicySettings, seed: int, device: torch.device) -> None:
        super().__init__(spaces, settings, seed, device)
        with seeded(derive_seed(seed, "weights")):
            self.network = ActorCritic(self._inputs(settings), self.action_codec, settings).to(device)
        self.optimiser = Optimiser(
            self.network.parameters(),
            settings.lr,
            eps=1e-5,
            max_grad_norm=settings.max_grad_norm,
            kind="rmsprop" if settings.optimiser == "rmsprop" else "adam",
            matrices=self.network.matrices() if settings.optimiser == "muon" else (),
        )
        self._boost = 1.0  # of the entropy's weight
        self._floor = settings.entropy_floor

    def follow(self, spent: float, solved: float) -> None:
        """Move the schedule on, given the shares of the run's steps `spent` and of its episodes `solved`."""
        settings = self.settings
        if settings.lr_schedule == "linear":
            self.optimiser.lr = settings.lr * max(0.0, 1 - spent)
        elif settings.lr_schedule == "success":
            self.optimiser.lr = settings.lr * (1 - SETTLING * solved**2)
            self._floor = settings.entropy_floor * (1 - solved)

    def update(self, rollout: Rollout, num_envs: int) -> dict[str, float]:
        """Learn from a rollout, and return the losses."""
        raise NotImplementedError

    def first_states(self, count: int) -> np.ndarray:
        return np.zeros((count, self.network.state_size), np.float32)

    def act(self, observations: np.ndarray, states: np.ndarray) -> Decision:
        policies, values, cores = self.look(observations, states)
        actions = self.network.distribution.sample(policies, self.rng)
        return Decision(actions, policies, values, self.remember(cores, actions))

    def exploit(
        self, observations: np.ndarray, states: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        policies, _, cores = self.look(observations, states)
        actions = self.network.distribution.exploit(policies, rng)
        return actions, self.remember(cores, actions)

    def look(self, observations: np.ndarray, states: np.ndarray) -> list[np.ndarray]:
        """The network's outputs as arrays."""
        with torch.inference_mode():
            outputs = self.network.forward(
                to_tensor(observations, self.device), to_tensor(states, self.device)
            )
            return [to_array(output) for output in outputs]

    def remember(self, cores: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The next states, from the core's and the actions taken."""
        if cores.shape[1] == self.network.state_size:
            return cores
        return np.concatenate([cores, self.network.distribution.features(actions)], 1)

    def _sequences(self, rollout: Rollout, num_envs: int) -> np.ndarray:
        """The rows [length, sequence] of the stretches that are trained on whole."""
        length = self.settings.sequence_length
        rows = (
            np.arange(len(rollout.counted)).reshape(-1, length, num_envs).swapaxes(0, 1).reshape(length, -1)
        )
        return rows[:, to_array(rollout.counted)[rows].any(0)]

    def _evaluate(self, batch: Rollout) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Log-probabilities, entropies and values under the current weights, for rows from `_sequences`."""
        length = self.settings.sequence_length
        starts = batch.starts.view(length, -1) if length > 1 else None
        policies, values, _ = self.network(batch.observations, batch.states, starts)
        return *self.network.distribution.measure(policies, batch.actions), values

    def _minimise(
        self, policy_loss: torch.Tensor, squared_errors: torch.Tensor, entropy: torch.Tensor, batch: Rollout
    ) -> torch.Tensor:
        """One gradient step on the mean of the terms over the counted rows; returns the three means."""
        terms = torch.stack([policy_loss, squared_errors.sum(1), entropy]) @ (
            batch.counted / batch.counted.sum()
        )
        weights = np.array(
            [1, 0.5 * self.settings.value_weight, -self._boost * self.settings.entropy], np.float32
        )
        self.optimiser.minimise(terms @ to_tensor(weights, self.device))
        return terms.detach()

    def _conclude(self, terms: list[torch.Tensor]) -> dict[str, float]:
        """An update's mean losses. A policy that has settled on milking the bonus is loosened again."""
        policy, value, entropy = torch.stack(terms).mean(0).tolist()
        if self.settings.entropy_floor and not self.action_codec.continuous:
            stuck = entropy < self._floor * np.log(self.action_codec.sizes).sum()
            self._boost = float(np.clip(self._boost * (1.1 if stuck else 1 / 1.1), 1, 10))
        return {"loss/policy": policy, "loss/value": value, "loss/entropy": entropy}
