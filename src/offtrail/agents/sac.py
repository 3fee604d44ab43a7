"""Soft actor-critic with a tuned entropy coefficient (Haarnoja et al. 2018)."""

import copy
import math

import numpy as np
import torch
from torch import nn

from offtrail.agents.off_policy import Features, OffPolicyAgent, Replayed
from offtrail.agents.settings import SACSettings
from offtrail.core.errors import InputError
from offtrail.core.seeds import derive_seed
from offtrail.core.spaces import Spaces
from offtrail.core.state import state_keys
from offtrail.nets.dense import Dense
from offtrail.nets.devices import to_array, to_tensor
from offtrail.nets.distributions import box_frame
from offtrail.nets.init import seeded
from offtrail.nets.optimiser import Optimiser

LOG_STD_RANGE = (-5.0, 2.0)


def squashed_sample(outputs: torch.Tensor, noise: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """tanh(mean + std * noise) and its log-density, from `outputs` = [means, log-deviations]."""
    mean, log_std = outputs.chunk(2, 1)
    log_std = log_std.clamp(*LOG_STD_RANGE)
    raw = torch.addcmul(mean, log_std.exp(), noise)
    # log(1 - tanh(x)^2) = 2 (log 2 - x - softplus(-2x)), which does not overflow.
    constant = -0.5 * noise.square() - math.log(4 * math.sqrt(2 * math.pi))
    return raw.tanh(), (constant - log_std + 2 * (raw + nn.functional.softplus(-2 * raw))).sum(1)


class Critics(nn.Module):
    """Two Q-networks on shared features. Returns [2, n]."""

    def __init__(self, features: Features, actions: int, hidden: int, bfloat16: bool) -> None:
        super().__init__()
        self.features = features
        self.heads = nn.ModuleList(
            Dense(features.size + actions, hidden, hidden, 1, bfloat16=bfloat16) for _ in range(2)
        )

    def forward(self, parts: list[torch.Tensor], actions: torch.Tensor, frozen: bool = False) -> torch.Tensor:
        x = torch.cat([self.features(parts), actions], 1)
        return torch.stack([head(x, frozen)[:, 0] for head in self.heads])


class SAC(OffPolicyAgent):
    settings: SACSettings
    saved = state_keys(
        "inputs", "actor", "critics", "targets", "log_alpha", "rng", updates="_updates",
        actor_optimiser="_actor_optimiser", critic_optimiser="_critic_optimiser",
        alpha_optimiser="_alpha_optimiser",
    )  # fmt: skip

    def __init__(self, spaces: Spaces, settings: SACSettings, seed: int, device: torch.device) -> None:
        super().__init__(spaces, settings, seed, device)
        if not (self.action_codec.continuous and spaces.action_space.is_bounded()):  # type: ignore[attr-defined]
            others = "ppo" if self.action_codec.continuous else "dqn or ppo"
            raise InputError(f"sac needs Box actions with bounds, not {spaces.action_space}. Use {others}.")
        self._centre, self._radius = box_frame(self.action_codec)
        self._frame = [to_tensor(array, device) for array in (self._centre, self._radius)]
        self.inputs = self._inputs(settings).to(device)
        width, hidden = self.action_codec.width, settings.hidden
        with seeded(derive_seed(seed, "weights")):
            features = Features(self.inputs, settings.features)
            layers = Dense(features.size, hidden, hidden, 2 * width, bfloat16=settings.bfloat16)
            self.actor = nn.Sequential(features, layers).to(device)
            features = Features(self.inputs, settings.features)
            self.critics = Critics(features, width, hidden, settings.bfloat16).to(device)
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self._pairs = list(self.targets.parameters()), list(self.critics.parameters())
        self.log_alpha = nn.ParameterList([torch.tensor(math.log(settings.alpha), device=device)])
        self._actor_optimiser = Optimiser(self.actor.parameters(), settings.policy_lr)
        self._critic_optimiser = Optimiser(self.critics.parameters(), settings.q_lr)
        self._alpha_optimiser = Optimiser(self.log_alpha.parameters(), settings.q_lr)
        self._updates = 0

    def exploit(
        self,
        observations: np.ndarray,
        hidden_states: np.ndarray,
        rng: np.random.Generator,
        masks: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        mean, _ = self._policy(observations)
        return self._centre + self._radius * np.tanh(mean), hidden_states

    def explore(self, observations: np.ndarray, steps: int, masks: np.ndarray | None = None) -> np.ndarray:
        mean, log_std = self._policy(observations)
        noise = np.exp(log_std.clip(*LOG_STD_RANGE)) * self.rng.standard_normal(mean.shape, np.float32)
        return self._centre + self._radius * np.tanh(mean + noise)

    def _policy(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with torch.inference_mode():
            outputs = to_array(self.actor(self._read(observations)))
        return outputs[:, : self.action_codec.width], outputs[:, self.action_codec.width :]

    def _sample(self, parts: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        noise = self.rng.standard_normal((len(parts[0]), self.action_codec.width), np.float32)
        return squashed_sample(self.actor(parts), to_tensor(noise, self.device))

    def update(self, batch: Replayed) -> tuple[dict[str, float], torch.Tensor]:
        with torch.no_grad():
            alpha = self.log_alpha[0].exp()
            states, successors = self.inputs(batch.observations), self.inputs(batch.next_observations)
            actions, log_probs = self._sample(successors)
            next_values = self.targets(successors, actions).amin(0) - alpha * log_probs
            targets = torch.addcmul(batch.rewards, batch.discounts, next_values)

        errors = self.critics(states, (batch.actions - self._frame[0]) / self._frame[1]) - targets
        critic_loss = (errors.square() @ (batch.weights / len(targets))).sum()
        self._critic_optimiser.minimise(critic_loss)
        losses = {"loss/q": critic_loss.item()}

        self._updates += 1
        if self._updates % self.settings.policy_every == 0:
            actions, log_probs = self._sample(states)
            actor_loss = (alpha * log_probs - self.critics(states, actions, frozen=True).amin(0)).mean()
            self._actor_optimiser.minimise(actor_loss)
            if self.settings.tune_alpha:
                excess_entropy = self.action_codec.width - log_probs.detach().mean()
                self._alpha_optimiser.minimise(self.log_alpha[0] * excess_entropy)
            losses |= {"loss/policy": actor_loss.item(), "loss/alpha": alpha.item()}

        with torch.no_grad():
            torch._foreach_lerp_(*self._pairs, self.settings.tau)  # type: ignore[arg-type]
        return losses, errors.detach().abs().mean(0)
