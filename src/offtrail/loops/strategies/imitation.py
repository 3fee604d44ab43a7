"""Self-imitation learning (Oh et al. 2018), as its reference code computes it."""

import numpy as np
import torch

from offtrail.agents.actor_critic import OnPolicyAgent
from offtrail.core.returns import returns_to_go
from offtrail.core.state import Stateful, state_keys
from offtrail.core.transitions import Step
from offtrail.loops.strategies.imitation_settings import ImitationSettings
from offtrail.nets.devices import to_array, to_tensor
from offtrail.poter.curriculum import Curriculum, Progress
from offtrail.poter.wrapper import stage_column
from offtrail.replay.columns import Layout
from offtrail.replay.episodes import EpisodeStore
from offtrail.replay.priorities import Priorities

FEWEST_STEPS = 100
FEWEST_USEFUL = 64


def sil_loss(
    log_probs: torch.Tensor,
    entropy: torch.Tensor,
    values: torch.Tensor,
    gains: torch.Tensor,
    weights: torch.Tensor,
    settings: ImitationSettings,
) -> torch.Tensor:
    """(lambda / Z) sum of w [-A log pi - c_H m H - beta_v A V / 2], for `gains` A = clip(R - V, 0, 1).

    m is 1 where A > 0, and Z = max(sum of m, 64). All are [batch], and no gradient flows through A.
    """
    useful = gains > 0
    terms = gains * (log_probs + 0.5 * settings.value_weight * values) + settings.entropy * useful * entropy
    return -settings.weight * (weights @ terms) / useful.sum().clamp(min=FEWEST_USEFUL)


class Imitation(Stateful):
    """Keeps some of an agent's own episodes, and trains it to repeat them. The bonus plays no part.

    Under PotER a step keeps the cell that it entered, from which its stage and goal reward follow.
    """

    saved = state_keys(
        "store",
    )

    def __init__(
        self, agent: OnPolicyAgent, settings: ImitationSettings, num_envs: int, curriculum: Curriculum | None
    ) -> None:
        self.agent, self.settings, self.curriculum = agent, settings, curriculum
        layout: Layout = {
            "actions": ((agent.action_codec.width,), agent.action_codec.dtype),
            "states": ((agent.network.state_size,), np.float32),
            "rewards": ((), np.float64),
            "cells": ((), np.int64),
            "stages": ((), np.int64),
            "exploring": ((), bool),
        }
        longest = min(settings.longest, settings.capacity)
        self.store = EpisodeStore(agent.observation_codec, layout, settings.capacity, num_envs, longest)

    def watch(self, steps: Step, states: np.ndarray, progress: list[Progress]) -> None:
        """Take in a rollout with the task's rewards, the memories it acted from, and any goals reached."""
        if changes := [step.change for step in progress if step.change is not None]:
            self._goals_changed(dropped=not all(change.added for change in changes))
        ends = steps.ends
        for t in range(len(ends)):
            columns = {"actions": steps.actions[t], "states": states[t], "rewards": steps.rewards[t]}
            if progress:
                step = progress[t]
                columns |= {"cells": step.cells, "stages": step.stages, "exploring": step.since >= 0}
            for episode in self.store.add(steps.observations[t], ends[t], steps.valid[t], **columns):
                self._consider(episode)

    def learn(self, scale: float) -> dict[str, float]:
        """Train the agent, whose values count in rewards times `scale`, and return the metrics."""
        raise NotImplementedError

    def _consider(self, episode: np.ndarray) -> None:
        """Keep or release the slots of an episode that has just ended."""
        raise NotImplementedError

    def _goals_changed(self, dropped: bool) -> None:
        raise NotImplementedError

    def _rewards(self, episode: np.ndarray) -> np.ndarray:
        """The rewards that the episode would earn under the present goals. Its stages are set to match."""
        columns = self.store.columns
        if self.curriculum is None:
            return columns["rewards"][episode]
        stages, paid = self.curriculum.relabel(
            columns["stages"][episode[:1]], columns["cells"][episode, None]
        )
        columns["stages"][episode] = stages[:-1, 0]
        return columns["rewards"][episode] + paid[:, 0]

    def _judge(self, slots: np.ndarray) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The log-probabilities of the stored actions, the entropies and the values, as they are now."""
        network, columns, rows = self.agent.network, self.store.columns, self.store.observations(slots)
        if self.curriculum is not None:
            stage_column(rows)[:] = columns["stages"][slots]
        observations, states, actions = (
            to_tensor(array, self.agent.device)
            for array in (rows, columns["states"][slots], columns["actions"][slots])
        )
        policies, values, _ = network(observations, states)
        return *network.distribution.measure(policies, actions), values[:, 0]


class SelfImitation(Imitation):
    """Repeats the actions whose return was higher than the value now expects.

    Attributes:
        slots: A ring of the steps kept.
        returns: Theirs, discounted and without a bootstrap.
    """

    saved = Imitation.saved | state_keys("slots", "returns", "_firsts", "_priorities", "_added", "_peak")

    def __init__(
        self, agent: OnPolicyAgent, settings: ImitationSettings, num_envs: int, curriculum: Curriculum | None
    ) -> None:
        super().__init__(agent, settings, num_envs, curriculum)
        self.slots, self.returns = np.zeros(settings.capacity, np.int64), np.zeros(settings.capacity)
        self._firsts = np.zeros(settings.capacity, bool)
        self._priorities = Priorities(settings.capacity, settings.priority_alpha)
        self._added, self._peak = 0, 0.0

    def __len__(self) -> int:
        return min(self._added, self.settings.capacity)

    def learn(self, scale: float) -> dict[str, float]:
        settings, device, losses = self.settings, self.agent.device, []
        if len(self) <= min(FEWEST_STEPS, settings.capacity - 1):
            return {"imitation/steps": len(self)}
        unit = max(1.0, scale * self._peak)  # the reference clips at 1, with rewards of at most 1
        for _ in range(settings.updates):
            count = min(settings.batch_size, len(self))
            indices, weights = self._priorities.sample(count, settings.priority_beta, self.agent.rng)
            log_probs, entropy, values = self._judge(self.slots[indices])
            returns = to_tensor((scale * self.returns[indices]).astype(np.float32), device)
            gains = (returns - values.detach()).clamp(0, unit)
            self._priorities.update(indices, to_array(gains) / unit)
            loss = sil_loss(log_probs, entropy, values, gains, to_tensor(weights, device), settings)
            losses.append(loss.item())
            if gains.any():
                self.agent.optimiser.minimise(loss)
        return {"imitation/steps": len(self), "loss/imitation": float(np.mean(losses))}

    def _consider(self, episode: np.ndarray) -> None:
        rewards, capacity = self._rewards(episode), self.settings.capacity
        may_hold_a_goal = self.store.columns["exploring"][episode].any()
        if self.settings.rewarded_only and not ((rewards > 0).any() or may_hold_a_goal):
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
        self.returns[indices] = returns_to_go(rewards, self.agent.settings.gamma)
        self._peak = max(self._peak, float(rewards.max()))
