"""Soft actor-critic with a tuned entropy coefficient (Haarnoja et al. 2018)."""

import copy
import functools
import math
from typing import Any

import numpy as np
import torch
from torch import nn

from offtrail.agents.off_policy import Features, OffPolicyAgent, Replayed, Tensor
from offtrail.agents.settings import SACSettings
from offtrail.core.errors import InputError
from offtrail.core.seeds import derive_seed
from offtrail.core.spaces import Spaces
from offtrail.core.state import state_keys
from offtrail.nets.devices import to_array, to_tensor
from offtrail.nets.distributions import box_frame
from offtrail.nets.init import seeded
from offtrail.nets.optimiser import Optimiser

LOG_STD_RANGE = (-5.0, 2.0)


def squashed_sample(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """tanh(mean + std * noise) and its log-density, from `outputs` = [means, log-deviations]."""
    mean, log_std = outputs.chunk(2, 1)
    log_std = log_std.clamp(*LOG_STD_RANGE)
    raw = torch.addcmul(mean, log_std.exp(), noise)
    # log(1 - tanh(x)^2) = 2 (log 2 - x - softplus(-2x)), which does not overflow.
    constant = -0.5 * noise.square() - math.log(4 * math.sqrt(2 * math.pi))
    return raw.tanh(), (constant - log_std + 2 * (raw + nn.functional.softplus(-2 * raw))).sum(1)


def actor_gradient(outputs: Tensor, noise: Tensor, actions: Tensor, slopes: Tensor, alpha: Tensor) -> Tensor:
    """The gradient of alpha log pi(a) - Q(a) by `outputs`, where a is their sample and `slopes` is dQ/da."""
    log_std = outputs[:, actions.shape[1] :]
    clamped = log_std.clamp(*LOG_STD_RANGE)
    by_mean = 2 * alpha * actions + slopes * (actions.square() - 1)
    return torch.cat([by_mean, (by_mean * clamped.exp() * noise - alpha) * (clamped == log_std)], 1)


class Critics(nn.Module):
    """Q-networks on shared features."""

    def __init__(self, features: Features, heads: list[nn.Module]) -> None:
        super().__init__()
        self.features = features
        self.heads: Any = nn.ModuleList(heads)

    def joined(self, parts: list[Tensor], actions: Tensor) -> Tensor:
        """What the heads read."""
        return torch.cat([self.features.forward(parts), actions], 1)


class SAC(OffPolicyAgent):
    """One critic overestimates. That shifts all values alike, and misleads only where episodes can end."""

    settings: SACSettings
    saved = state_keys(
        "inputs", "actor", "critics", "targets", "log_alpha", "rng", "updates", lazy="_lazy",
        actor_optimiser="_actor_optimiser", critic_optimiser="_critic_optimiser",
        alpha_optimiser="_alpha_optimiser",
    )  # fmt: skip

    def __init__(self, spaces: Spaces, settings: SACSettings, seed: int, device: torch.device) -> None:
        super().__init__(spaces, settings, seed, device)
        if not (self.action_codec.continuous and spaces.action_space.is_bounded()):  # type: ignore[attr-defined]
            others = "ppo" if self.action_codec.continuous else "dqn or ppo"
            raise InputError(f"sac needs Box actions with bounds, not {spaces.action_space}. Use {others}.")
        self._centre, self._radius = box_frame(self.action_codec, settings.action_scale)
        self._frame = [to_tensor(array, device) for array in (self._centre, self._radius)]
        self.inputs = self._inputs(settings).to(device)
        width, layers = self.action_codec.width, settings.layers
        with seeded(derive_seed(seed, "weights")):
            features = Features(self.inputs, settings.features)
            self.actor: Any = nn.Sequential(features, self._perceptron(features.size, layers, 2 * width))
            heads = [self._perceptron(features.size + width, layers, 1) for _ in range(settings.critics)]
            self.critics = Critics(Features(self.inputs, settings.features), [*heads]).to(device)
        self.actor.to(device)
        self.targets = copy.deepcopy(self.critics)
        self._follow(self.targets, self.critics)
        self.log_alpha = nn.ParameterList([torch.tensor(math.log(settings.alpha), device=device)])
        self._actor_optimiser = Optimiser(self.actor.parameters(), settings.policy_lr)
        self._critic_optimiser = Optimiser(self.critics.parameters(), settings.q_lr)
        self._alpha_optimiser = Optimiser(self.log_alpha.parameters(), settings.q_lr)
        self._lazy = settings.lazy_critics
        self._rates = [(self._actor_optimiser, settings.policy_lr), (self._critic_optimiser, settings.q_lr)]

    @property
    def _alpha(self) -> Tensor:
        return self.log_alpha[0].detach().exp()

    def choose(
        self, observations: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator | None
    ) -> np.ndarray:
        with torch.no_grad():
            outputs = to_array(self._policy(self.inputs(self.tensor(observations))))
        raw, log_std = outputs[:, : self.action_codec.width], outputs[:, self.action_codec.width :]
        if rng is not None:
            raw = raw + np.exp(log_std.clip(*LOG_STD_RANGE)) * rng.standard_normal(raw.shape, np.float32)
        return self._centre + self._radius * np.tanh(raw)

    def update(self, batch: Replayed) -> tuple[dict[str, float], Tensor]:
        self._lazy = self._lazy and bool(batch.discounts.all())
        return super().update(batch)

    def _heads(self, critics: Critics) -> list[Any]:
        return list(critics.heads)[: 1 if self._lazy else None]

    def _policy(self, parts: list[Tensor]) -> Tensor:
        features, head = self.actor
        return head.infer(features.forward(parts))

    def _noise(self, count: int) -> Tensor:
        return to_tensor(self.rng.standard_normal((count, self.action_codec.width), np.float32), self.device)

    def _encode(self, actions: Tensor) -> Tensor:
        return (actions - self._frame[0]) / self._frame[1]

    def _next_values(self, parts: list[Tensor], masks: Tensor | None) -> Tensor:
        actions, log_probs = squashed_sample(self._policy(parts), self._noise(len(parts[0])))
        x = self.targets.joined(parts, actions)
        values = functools.reduce(torch.minimum, (head.infer(x)[:, 0] for head in self._heads(self.targets)))
        return values - self._alpha * log_probs if self.settings.soft_values else values

    def _descend(self, parts: list[Tensor], actions: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        x, grads = self.critics.joined(parts, actions), []
        for head in self._heads(self.critics):
            values, pull_back = head.vjp(x)
            errors = values[:, 0] - targets
            grads.append(pull_back((errors * weights).unsqueeze_(1)))
        if x.requires_grad:
            x.backward(sum(grads))
        self._critic_optimiser.step()
        if self.updates % self.settings.policy_every == 0:
            self._improve_actor(parts)
        return errors

    def _improve_actor(self, parts: list[Tensor]) -> None:
        (features, head), width = self.actor, self.action_codec.width
        outputs, pull_back = head.vjp(x := features.forward(parts))
        actions, log_probs = squashed_sample(outputs, noise := self._noise(len(x)))
        grad = actor_gradient(outputs, noise, actions, self._slopes(parts, actions), self._alpha)
        if (grad := pull_back(grad.div_(len(x)))) is not None:
            x.backward(grad)
        self._actor_optimiser.step()
        if self.settings.tune_alpha:
            self.log_alpha[0].grad = -self.settings.target_entropy * width - log_probs.mean()
            self._alpha_optimiser.step()

    @torch.no_grad()
    def _slopes(self, parts: list[Tensor], actions: Tensor) -> Tensor:
        """dQ/da, where Q is the lowest of the critics' values."""
        x = self.critics.joined(parts, actions)
        heads = self._heads(self.critics)
        values, pull_backs = zip(*(head.vjp(x, frozen=True) for head in heads), strict=True)
        lowest = torch.cat(values, 1).min(1, keepdim=True).indices
        slopes = [pull_back((lowest == i).float()) for i, pull_back in enumerate(pull_backs)]
        return sum(slopes[1:], slopes[0])[:, -actions.shape[1] :]

    def _losses(self, errors: Tensor) -> dict[str, float]:
        return super()._losses(errors) | {"loss/alpha": self._alpha.item()}
