"""Deep Q-learning (Mnih et al. 2015) with double Q (van Hasselt et al. 2016)."""

import copy
import math

import numpy as np
import torch
from torch import nn

from offtrail.agents.off_policy import Features, OffPolicyAgent, Replayed
from offtrail.agents.settings import DQNSettings
from offtrail.core.seeds import derive_seed
from offtrail.core.spaces import Spaces
from offtrail.core.state import state_keys
from offtrail.nets.dense import Dense
from offtrail.nets.devices import to_array
from offtrail.nets.init import seeded
from offtrail.nets.optimiser import Optimiser


class DQN(OffPolicyAgent):
    """It has a value for each combination of a MultiDiscrete or MultiBinary action."""

    settings: DQNSettings
    saved = state_keys("inputs", "network", "target", "optimiser", "rng", updates="_updates")

    def __init__(self, spaces: Spaces, settings: DQNSettings, seed: int, device: torch.device) -> None:
        super().__init__(spaces, settings, seed, device)
        sizes = self.action_codec.sizes
        self._actions = self._every_action("dqn")
        self._mask_entries = self.tensor(self._actions + np.cumsum([0, *sizes[:-1]]))
        self._strides = torch.tensor([math.prod(sizes[i + 1 :]) for i in range(len(sizes))], device=device)
        self.inputs = self._inputs(settings).to(device)
        with seeded(derive_seed(seed, "weights")):
            features = Features(self.inputs, settings.features)
            hidden = [settings.hidden] * (2 if features.encoder is None else 1)
            layers = Dense(features.size, *hidden, len(self._actions), bfloat16=settings.bfloat16)
            self.network = nn.Sequential(features, layers).to(device)
        self.target = copy.deepcopy(self.network).requires_grad_(False)
        self.optimiser = Optimiser(
            self.network.parameters(), settings.lr, max_grad_norm=settings.max_grad_norm
        )
        self._updates = 0

    def exploit(
        self,
        observations: np.ndarray,
        hidden_states: np.ndarray,
        rng: np.random.Generator,
        masks: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        with torch.inference_mode():
            best = self._best(self.network(self._read(observations)), self.tensor(masks))
            return self._actions[to_array(best)[:, 0]], hidden_states

    def explore(self, observations: np.ndarray, steps: int, masks: np.ndarray | None = None) -> np.ndarray:
        epsilon = 1 - (1 - self.settings.epsilon) * min(steps / self.settings.epsilon_steps, 1)
        actions, _ = self.exploit(observations, self.first_states(0), self.rng, masks)
        random = self.rng.random(len(actions)) < epsilon
        if count := int(np.count_nonzero(random)):
            actions[random] = self.action_codec.sample(
                count, self.rng, None if masks is None else masks[random]
            )
        return actions

    def _best(self, values: torch.Tensor, masks: torch.Tensor | None) -> torch.Tensor:
        """The index [n, 1] of the legal action with the highest value."""
        if masks is not None:
            values = torch.where(masks[:, self._mask_entries].all(2), values, -math.inf)
        return values.argmax(1, keepdim=True)

    def update(self, batch: Replayed) -> tuple[dict[str, float], torch.Tensor]:
        with torch.no_grad():
            successors = self.inputs(batch.next_observations)
            next_values = self.target(successors)
            best = self._best(
                self.network(successors) if self.settings.double else next_values, batch.next_masks
            )
            targets = torch.addcmul(batch.rewards, batch.discounts, next_values.gather(1, best)[:, 0])

        taken = (batch.actions * self._strides).sum(1, keepdim=True)
        values = self.network(self.inputs(batch.observations)).gather(1, taken)[:, 0]
        loss = nn.functional.smooth_l1_loss(values, targets, reduction="none") @ (
            batch.weights / len(targets)
        )
        self.optimiser.minimise(loss)

        self._updates += 1
        if self._updates % self.settings.target_every == 0:
            self.target.load_state_dict(self.network.state_dict())
        return {"loss/q": loss.item()}, values.detach() - targets
