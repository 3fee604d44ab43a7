"""Synchronous advantage actor-critic (Mnih et al. 2016)."""

from offtrail.agents.on_policy import OnPolicyAgent, Samples


class A2C(OnPolicyAgent):
    def update(self, samples: Samples, num_envs: int) -> dict[str, float]:
        rows = self._sequences(samples, num_envs).ravel()
        if not len(rows):
            return {}
        batch = samples.take(self.tensor(rows))
        log_probs, entropy, values = self._evaluate(batch)
        terms = self._minimise(
            -batch.advantages * log_probs, (values - batch.returns).square(), entropy, batch
        )
        return self._finish_update([terms])
