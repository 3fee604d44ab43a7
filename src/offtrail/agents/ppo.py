"""Proximal policy optimisation (Schulman et al. 2017)."""

import numpy as np
import torch

from offtrail.agents.actor_critic import OnPolicyAgent, Rollout
from offtrail.agents.settings import PPOSettings
from offtrail.nets.devices import to_tensor


class PPO(OnPolicyAgent):
    settings: PPOSettings

    def update(self, rollout: Rollout, num_envs: int) -> dict[str, float]:
        sequences = self._sequences(rollout, num_envs)
        if not sequences.size:
            return {}
        if self.settings.advantage_norm == "rollout":
            rollout = _standardised(rollout)
        count = min(max(1, round(sequences.size / self.settings.minibatch)), sequences.shape[1])
        terms = []
        for _ in range(self.settings.epochs):
            for chosen in np.array_split(self.rng.permutation(sequences.shape[1]), count):
                terms.append(self._learn(rollout.take(to_tensor(sequences[:, chosen].ravel(), self.device))))
        return self._conclude(terms)

    def _learn(self, batch: Rollout) -> torch.Tensor:
        clip, value_clip = self.settings.clip, self.settings.value_clip
        if self.settings.advantage_norm == "minibatch":
            batch = _standardised(batch)
        log_probs, entropy, values = self._evaluate(batch)

        ratio = (log_probs - batch.log_probs).exp()
        costs = -batch.advantages
        policy_loss = torch.maximum(costs * ratio, costs * ratio.clamp(1 - clip, 1 + clip))

        squared_errors = (values - batch.returns).square()
        if value_clip is not None:
            clipped = values.clamp(batch.values - value_clip, batch.values + value_clip)
            squared_errors = torch.maximum(squared_errors, (clipped - batch.returns).square())

        return self._minimise(policy_loss, squared_errors, entropy, batch)


def _standardised(batch: Rollout) -> Rollout:
    shares = batch.counted / batch.counted.sum()
    centred = batch.advantages - batch.advantages @ shares
    return batch._replace(advantages=centred / ((centred.square() @ shares).sqrt() + 1e-8))
