"""The on-policy loop: a rollout, its bonus, its advantages, one update."""

from typing import Any

import numpy as np
import torch

from offtrail.agents.on_policy import Decision, OnPolicyAgent, Samples
from offtrail.core.memory import check_fits
from offtrail.core.returns import advantages
from offtrail.core.state import state_keys
from offtrail.core.transitions import Step, Transitions
from offtrail.loops.base import Loop
from offtrail.loops.scale import RewardScale
from offtrail.replay.rollout import Acting, Rollout


class OnPolicyLoop(Loop):
    """Forced actions are not the policy's, so the policy gradient leaves them out."""

    agent: OnPolicyAgent
    actor: OnPolicyAgent
    saved = Loop.saved | state_keys(hidden_states="_hidden_states", starts="_starts", reward_scale="_scale")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        agent, settings, num_envs = self.agent, self.agent.settings, self.collector.num_envs
        size = settings.rollout * num_envs
        per_step = 5 * agent.observation_codec.width + 16 * agent.network.state_size + 300
        per_step += 32 * agent.action_codec.features
        check_fits(size * per_step, f"A rollout of {size:,} steps", "Lower task.num_envs or rollout.")
        self.scores_on_device = (
            agent.device.type != "cpu" and getattr(self.bonus, "device", None) == agent.device
        )
        self._hidden_states = agent.first_states(num_envs)
        self._starts = np.ones(num_envs, bool)
        self._scale = RewardScale(num_envs, settings.gamma)
        heads = slice(settings.value_heads)
        self._gammas = np.array([settings.gamma, settings.bonus_gamma])[heads]
        self._weights = np.array([settings.task_weight, settings.bonus_weight])[heads]
        self._episodic = np.array([settings.task_episodic, settings.bonus_episodic])[heads]

    def collect(self) -> Rollout:
        agent, collector = self.actor, self.collector
        taken, decisions, observations, hidden_states, starts = [], [], [], [self._hidden_states], []
        for _ in range(agent.settings.rollout):
            observations.append(agent.tensor(collector.maker.observations))
            starts.append(self._starts)
            decisions.append(agent.act(observations[-1], self._hidden_states, collector.masks))
            taken.append(self._step(decisions[-1].actions))
            step = taken[-1].step
            self._starts = step.ends | ~step.valid
            self._hidden_states = agent.next_hidden_states(decisions[-1].cores, step.actions).copy()
            self._hidden_states[self._starts] = 0
            hidden_states.append(self._hidden_states)
        rollout, decided = self._stack(taken), Decision(*map(np.array, zip(*decisions, strict=True)))
        rollout.hidden_states = np.array(hidden_states)
        on_cpu = agent.device.type == "cpu"  # where the rollout's own array serves, with no copy
        rollout.acting = Acting(
            torch.from_numpy(rollout.steps.observations) if on_cpu else torch.stack(observations),
            np.array(starts),
            decided.policies,
            decided.values,
            self._next_values(rollout.steps, decided),
        )
        return rollout

    def learn(self, rollout: Rollout) -> None:
        self._score(rollout, train=True)
        agent, steps, acting = self.agent, rollout.steps, rollout.acting
        rewards = steps.rewards + rollout.added_rewards
        if (scale := agent.settings.reward_scale) == "auto":
            weight = 0.0 if self.bonus is None else self.bonus.weight
            scale = self._scale.update(steps._replace(rewards=rewards), weight)
        rollout.scale = scale
        heads = [rewards, rollout.bonus] if agent.settings.value_heads == 2 else [rewards + rollout.bonus]
        estimates = self._advantages(rollout, scale * np.stack(heads, -1))

        def flat(array: Any) -> Any:
            return None if array is None else agent.tensor(array).flatten(0, 1)

        with torch.no_grad():
            log_probs, _ = agent.network.distribution.log_prob_and_entropy(
                flat(acting.policies), flat(steps.actions)
            )
        samples = Samples(
            observations=flat(acting.observations),
            hidden_states=flat(rollout.hidden_states[:-1]),
            starts=flat(acting.starts),
            actions=flat(steps.actions),
            log_probs=log_probs,
            values=flat(acting.values),
            returns=flat(estimates + acting.values).float(),
            advantages=flat(estimates @ self._weights).float(),
            loss_mask=flat(steps.valid & ~rollout.forced).float(),
            masks=flat(rollout.masks),
        )
        if self.actor is not agent:
            samples = agent.correct_lag(samples)
        self._log(agent.update(samples, steps.valid.shape[1]))
        if agent.network.inputs.norms:
            agent.network.inputs.update(steps.observations[steps.valid])

    def may_be_solved(self, training_success: float, target: float) -> bool:
        noisy = self.agent.action_codec.continuous  # evaluation takes the mean action, and training samples
        return training_success >= (target / 4 if noisy else target)

    def _update_schedule(self) -> None:
        self.agent.update_schedule(spent=self.collector.steps / self.budget, solved=self.solved)

    def _to_score(self, rollout: Rollout) -> Step | Transitions:
        """On a GPU the bonus reads the observations that crossed for acting. Only last ones cross again."""
        steps, tensor = super()._to_score(rollout), self.agent.tensor
        if not self.scores_on_device or not isinstance(steps, Step):
            return steps
        width = self.env_codec.width
        before = rollout.acting.observations[..., :width]
        after = torch.cat([before[1:], tensor(steps.next_observations[-1:])])
        after[tuple(map(tensor, steps.ends.nonzero()))] = tensor(steps.next_observations[steps.ends])
        fields = steps._asdict() | {"observations": before, "next_observations": after}
        return Step(**{name: tensor(field) for name, field in fields.items()})

    def _next_values(self, steps: Step, decided: Decision) -> np.ndarray:
        """The values [time, env, head] to bootstrap from. A time limit uses the true last observation."""
        _, last, _ = self.actor.forward(self.collector.maker.observations, self._hidden_states)
        next_values = np.concatenate([decided.values[1:], last[None]])
        if not steps.valid.all():  # after a filler step comes the next episode's first value
            next_values[:-1] = np.where(steps.valid[1:, :, None], next_values[:-1], next_values[1:])
        if (cut_off := steps.truncateds & ~steps.terminateds).any():
            hidden_states = self.actor.next_hidden_states(decided.cores[cut_off], steps.actions[cut_off])
            _, final, _ = self.actor.forward(steps.next_observations[cut_off], hidden_states)
            next_values[cut_off] = np.where(self._episodic, final, next_values[cut_off])
        return next_values

    def _advantages(self, rollout: Rollout, rewards: np.ndarray) -> np.ndarray:
        """GAE for rewards [time, env, head]. The step before a forced one bootstraps."""
        steps = rollout.steps
        cuts = steps.ends[..., None] & self._episodic
        cuts[:-1] |= rollout.forced[1:, :, None]
        return advantages(
            rewards,
            rollout.acting.values,
            rollout.acting.next_values,
            terminateds=steps.terminateds[..., None] & self._episodic,
            cuts=cuts,
            valid=steps.valid[..., None],
            gamma=self._gammas,
            gae_lambda=self.agent.settings.gae_lambda,
        )

    def _end_episodes(self) -> None:
        super()._end_episodes()
        self._hidden_states[:] = 0
        self._starts[:] = True
