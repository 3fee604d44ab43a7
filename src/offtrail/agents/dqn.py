"""Deep Q-learning (Mnih et al. 2015), double (van Hasselt et al. 2016) and dueling (Wang et al. 2016)."""

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import nn

from offtrail.agents.off_policy import Features, OffPolicyAgent, Replayed, Tensor
from offtrail.agents.settings import DQNSettings
from offtrail.core.seeds import derive_seed
from offtrail.core.spaces import Spaces
from offtrail.core.state import state_keys
from offtrail.nets.devices import to_array
from offtrail.nets.init import seeded
from offtrail.nets.optimiser import Optimiser


class DQN(OffPolicyAgent):
    """It has a value for each combination of a MultiDiscrete or MultiBinary action.

    A dueling network's last output is V, and Q = V + A - mean(A). Otherwise its outputs are Q.

    Advantage learning (Bellemare et al. 2016) lowers each target by gap (max Q - Q). That keeps the best
    action and widens its lead, so that the network's errors less often change which action looks best.
    """

    settings: DQNSettings
    saved = state_keys("inputs", "network", "target", "optimiser", "rng", "updates")

    def __init__(self, spaces: Spaces, settings: DQNSettings, seed: int, device: torch.device) -> None:
        super().__init__(spaces, settings, seed, device)
        sizes = self.action_codec.sizes
        self._actions = self._every_action("dqn")
        self._mask_entries = self.tensor(self._actions + np.cumsum([0, *sizes[:-1]]))
        self._strides = torch.tensor([math.prod(sizes[i + 1 :]) for i in range(len(sizes))], device=device)
        self.inputs = self._inputs(settings).to(device)
        with seeded(derive_seed(seed, "weights")):
            features = Features(self.inputs, settings.features)
            layers = settings.layers - (features.encoder is not None)
            head = self._perceptron(features.size, layers, len(self._actions) + settings.dueling)
            self.network: Any = nn.Sequential(features, head).to(device)
        self.target = copy.deepcopy(self.network)
        self._follow(self.target, self.network)
        self.optimiser = Optimiser(
            self.network.parameters(), settings.lr, max_grad_norm=settings.max_grad_norm
        )
        self._rates = [(self.optimiser, settings.lr)]

    def choose(
        self, observations: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator | None
    ) -> np.ndarray:
        with torch.no_grad():
            outputs = _infer(self.network, self.inputs(self.tensor(observations)))
        if rng is not None and (temperature := self.settings.temperature):  # the Gumbel-max trick
            outputs = outputs + self.tensor(rng.gumbel(0, temperature, outputs.shape).astype(np.float32))
        return self._actions[to_array(self._best(outputs, self.tensor(masks)))]

    def update(self, batch: Replayed) -> tuple[dict[str, float], Tensor]:
        self._gap = self.settings.gap if batch.next_masks is None else 0.0  # illegal actions have no values
        return super().update(batch)

    def _best(self, outputs: Tensor, masks: Tensor | None) -> Tensor:
        """The index [n] of the legal action with the highest value."""
        values = outputs[:, : len(self._actions)]
        if masks is not None:
            values = torch.where(masks[:, self._mask_entries].all(2), values, -math.inf)
        return values.max(1).indices

    def _encode(self, actions: Tensor) -> Tensor:
        return self._readers((actions * self._strides).sum(1))

    def _readers(self, indices: Tensor) -> Tensor:
        """The rows [n, outputs] whose products with the network's outputs are the values of these actions."""
        count, dueling = len(self._actions), self.settings.dueling
        rows = torch.zeros(len(indices), count + dueling, device=self.device).scatter_(
            1, indices[:, None], 1.0
        )
        if dueling:
            rows.sub_(1 / count)[:, count] = 1
        return rows

    def _next_values(self, parts: list[Tensor], masks: Tensor | None) -> Tensor:
        outputs = _infer(self.target, parts)
        best = self._best(_infer(self.network, parts) if self.settings.double else outputs, masks)
        return torch.linalg.vecdot(outputs, self._readers(best))

    def _descend(self, parts: list[Tensor], actions: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        features, head = self.network
        outputs, pull_back = head.vjp(x := features.forward(parts))
        errors = torch.linalg.vecdot(outputs, actions).sub_(targets)
        if self._gap:
            own = outputs[:, : len(self._actions)]
            taken = own.gather(1, actions[:, : len(self._actions)].argmax(1, keepdim=True))
            errors.add_(own.amax(1) - taken[:, 0], alpha=self._gap)
        slopes = errors.clamp(-1, 1) if self.settings.huber else errors
        if (grad := pull_back((slopes * weights).unsqueeze_(1) * actions)) is not None:
            x.backward(grad)
        self.optimiser.step()
        return errors


def _infer(network: Any, parts: list[Tensor]) -> Tensor:
    features, head = network
    return head.infer(features.forward(parts))
