"""Proximal policy optimisation (Schulman et al. 2017)."""

import numpy as np
import torch

from offtrail.agents.on_policy import OnPolicyAgent, Samples
from offtrail.agents.settings import PPOSettings


class PPO(OnPolicyAgent):
    settings: PPOSettings

    def update(self, samples: Samples, num_envs: int) -> dict[str, float]:
        sequences = self._sequences(samples, num_envs)
        if not sequences.size:
            return {}
        if self.settings.advantage_norm == "rollout":
            samples = _standardised(samples)
        count = min(max(1, round(sequences.size / self.settings.minibatch)), sequences.shape[1])
        terms = []
        for _ in range(self.settings.epochs):
            for chosen in np.array_split(self.rng.permutation(sequences.shape[1]), count):
                terms.append(self._learn(samples.take(self.tensor(sequences[:, chosen].ravel()))))
        return self._finish_update(terms)

    def _learn(self, batch: Samples) -> torch.Tensor:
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


def _standardised(batch: Samples) -> Samples:
    shares = batch.loss_mask / batch.loss_mask.sum()
    centred = batch.advantages - batch.advantages @ shares
    return batch._replace(advantages=centred / ((centred.square() @ shares).sqrt() + 1e-8))
