"""Synchronous advantage actor-critic (Mnih et al. 2016)."""

from offtrail.agents.actor_critic import OnPolicyAgent, Rollout
from offtrail.nets.devices import to_tensor


class A2C(OnPolicyAgent):
    def update(self, rollout: Rollout, num_envs: int) -> dict[str, float]:
        rows = self._sequences(rollout, num_envs).ravel()
        if not len(rows):
            return {}
        batch = rollout.take(to_tensor(rows, self.device))
        log_probs, entropy, values = self._evaluate(batch)
        terms = self._minimise(
            -batch.advantages * log_probs, (values - batch.returns).square(), entropy, batch
        )
        return self._conclude([terms])
