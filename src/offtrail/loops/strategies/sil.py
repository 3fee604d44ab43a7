"""Self-imitation learning (Oh et al. 2018), as its reference code computes it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from offtrail.core.returns import returns_to_go
from offtrail.core.state import state_keys
from offtrail.core.transitions import Step
from offtrail.loops.progress import RARE
from offtrail.loops.strategies.imitation import Imitation
from offtrail.loops.strategies.imitation_settings import ImitationSettings
from offtrail.loops.strategy import Effect
from offtrail.nets.devices import to_array
from offtrail.poter.curriculum import Curriculum
from offtrail.replay.priorities import Priorities
from offtrail.replay.rollout import Rollout

FEWEST_STEPS = 100
FEWEST_USEFUL = 64
MOSTLY = 0.6  # where this share of the steps has a cost, a reward of 0 is a prize


def sil_loss(
    log_probs: torch.Tensor,
    entropy: torch.Tensor,
    values: torch.Tensor,
    advantages: torch.Tensor,
    weights: torch.Tensor,
    settings: ImitationSettings,
) -> torch.Tensor:
    """(lambda / Z) sum of w [-A log pi - c_H m H - beta_v A V / 2], for `advantages` A = clip(R - V, 0, 1).

    m is 1 where A > 0, and Z = max(sum of m, 64). All are [batch], and no gradient flows through A.
    """
    useful = advantages > 0
    terms = (
        advantages * (log_probs + 0.5 * settings.value_weight * values) + settings.entropy * useful * entropy
    )
    return -settings.weight * (weights @ terms) / useful.sum().clamp(min=FEWEST_USEFUL)


class SelfImitation(Imitation):
    """Repeats the actions whose return was higher than the value now expects.

    Attributes:
        slots: A ring of the steps kept.
        returns: Theirs, discounted and without a bootstrap from the values.
        penalised: Whether an episode has ended in a penalty.
    """

    noted = ("succeeded", "timed_out")
    saved = Imitation.saved | state_keys(
        "slots",
        "returns",
        "penalised",
        firsts="_firsts",
        priorities="_priorities",
        added="_added",
        peak="_peak",
    )

    def __init__(self, settings: ImitationSettings, goals: Curriculum | None = None) -> None:
        super().__init__(settings, goals)
        self.penalised = self._steps_cost = False
        self.slots, self.returns = np.zeros(settings.capacity, np.int64), np.zeros(settings.capacity)
        self._firsts = np.zeros(settings.capacity, bool)
        self._priorities = Priorities(settings.capacity, settings.priority_alpha)
        self._added, self._peak = 0, 0.0

    def __len__(self) -> int:
        return min(self._added, self.settings.capacity)

    def observe(self, step: Step) -> Effect:
        succeeded = np.zeros_like(step.valid)
        succeeded[[each["env"] for each in self.loop.collector.finished if each["success"]]] = True
        return Effect({"succeeded": succeeded, "timed_out": step.truncateds & ~step.terminateds})

    def keep(self, rollout: Rollout) -> None:
        steps = rollout.steps
        self._steps_cost = bool((steps.rewards < 0).sum() > MOSTLY * steps.valid.sum())
        super().keep(rollout)

    def learn(self, rollout: Rollout) -> Mapping[str, float]:
        self.penalised |= _is_penalised(rollout)
        self.keep(rollout)
        return self.imitate(rollout.scale) if self._is_due() else {}

    def _is_due(self) -> bool:
        """SIL stores only good episodes, so it underestimates risk. With penalties, it is for rare ones."""
        return not self.penalised or self._are_good_episodes_rare()

    def _are_good_episodes_rare(self) -> bool:
        return self.loop.progress.rarely_rewarded and self.loop.collector.solved < RARE

    def imitate(self, scale: float) -> dict[str, float]:
        settings, tensor, losses = self.settings, self.agent.tensor, []
        if len(self) <= min(FEWEST_STEPS, settings.capacity - 1):
            return {"imitation/steps": len(self)}
        unit = max(1.0, scale * self._peak)  # the reference clips at 1, with rewards of at most 1
        for _ in range(settings.updates):
            count = min(settings.batch_size, len(self))
            indices, weights = self._priorities.sample(count, settings.priority_beta, self.agent.rng)
            log_probs, entropy, values = self._evaluate_actions(self.slots[indices])
            returns = tensor((scale * self.returns[indices]).astype(np.float32))
            advantages = (returns - values.detach()).clamp(0, unit)
            self._priorities.update(indices, to_array(advantages) / unit)
            loss = sil_loss(log_probs, entropy, values, advantages, tensor(weights), settings)
            losses.append(loss.item())
            if advantages.any():
                self.agent.optimiser.minimise(loss)
        return {"imitation/steps": len(self), "loss/imitation": float(np.mean(losses))}

    def _consider(self, episode: np.ndarray) -> None:
        rewards, capacity = self._rewards(episode), self.settings.capacity
        may_hold_a_goal = self.goals is not None and self.store.columns["exploring"][episode].any()
        prizes = rewards >= 0 if self._steps_cost else rewards > 0
        good = prizes.any() or self.store.columns["succeeded"][episode[-1]]
        if self.settings.rewarded_only and not (good or may_hold_a_goal):
            self.store.release(episode)
            return
        numbers = self._added + np.arange(len(episode))
        indices = numbers % capacity
        self.store.release(self.slots[indices[numbers >= capacity]])
        self.slots[indices], self._firsts[indices] = episode, numbers == self._added
        self._added += len(episode)
        self._set_returns(indices, rewards)
        self._priorities.add(indices)

    def _goals_changed(self, dropped: bool) -> None:
        """Old returns that are too high would be imitated, and the way to a new goal would be missed."""
        ring = np.arange(self._added - len(self), self._added) % self.settings.capacity
        before = self.returns.copy()
        for indices in np.split(ring, np.flatnonzero(self._firsts[ring])):
            if len(indices):
                self._set_returns(indices, self._rewards(self.slots[indices]))
        self._priorities.add(np.flatnonzero(self.returns != before))

    def _set_returns(self, indices: np.ndarray, rewards: np.ndarray) -> None:
        gamma, timed_out = self.agent.settings.gamma, self.store.columns["timed_out"]
        if timed_out[self.slots[indices[-1]]] and rewards.max() <= 0 and gamma < 1:
            # The values count the costs past a time limit, so without them every late step would look good.
            rewards = np.append(rewards[:-1], rewards[-1] / (1 - gamma))
        self.returns[indices] = returns_to_go(rewards, gamma)
        self._peak = max(self._peak, float(rewards.max()))


class ImitationAfterPenalty(SelfImitation):
    """SIL that stores nothing until an episode has ended in a penalty. It learns from forced actions."""

    def learn(self, rollout: Rollout) -> Mapping[str, float]:
        started = self.penalised or (_is_penalised(rollout) and self._are_good_episodes_rare())
        return super().learn(rollout) if started else {}

    def summary(self) -> dict[str, bool]:
        return {"imitation": self.penalised}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() if self.penalised or len(self) else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:
            super().load_state_dict(state)


def _is_penalised(rollout: Rollout) -> bool:
    """The cost of a successful last step is no penalty."""
    failures = rollout.steps.terminateds & ~rollout.notes["succeeded"]
    return rollout.steps._replace(terminateds=failures).ends_in_penalty
