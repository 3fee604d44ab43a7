"""What the methods of self-imitation share: a store of the agent's own episodes."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch

from offtrail.core.state import state_keys
from offtrail.loops.strategies.imitation_settings import ImitationSettings
from offtrail.loops.strategy import Host, Strategy
from offtrail.poter.curriculum import Curriculum
from offtrail.poter.wrapper import stage_column
from offtrail.replay.columns import Layout
from offtrail.replay.episodes import EpisodeStore
from offtrail.replay.rollout import Rollout

GOAL_NOTES = ("cells", "stages", "exploring")


class Imitation(Strategy):
    """Keeps some of an on-policy agent's episodes, and trains it to repeat them. The bonus plays no part.

    Args:
        goals: If given, an episode is worth what it would earn under their present state.
    """

    name = "imitation"
    noted: tuple[str, ...] = ()  # the notes of a rollout that are stored with its steps
    saved = state_keys("store")

    def __init__(self, settings: ImitationSettings, goals: Curriculum | None = None) -> None:
        self.settings, self.goals = settings, goals

    def attach(self, loop: Host) -> None:
        super().attach(loop)
        self.agent, settings = loop.agent, self.settings
        layout: Layout = {
            "actions": ((self.agent.action_codec.width,), self.agent.action_codec.dtype),
            "hidden_states": ((self.agent.network.state_size,), np.float32),
            "rewards": ((), np.float64),
            **dict.fromkeys(self.noted, ((), bool)),
        }
        longest, num_envs = min(settings.longest, settings.capacity), loop.collector.num_envs
        self.store = EpisodeStore(self.agent.observation_codec, layout, settings.capacity, num_envs, longest)

    def learn(self, rollout: Rollout) -> Mapping[str, float]:
        self.keep(rollout)
        return self.imitate(rollout.scale)

    def keep(self, rollout: Rollout) -> None:
        """Store a rollout's steps, and consider the episodes that it ends."""
        steps, ends = rollout.steps, rollout.steps.ends
        columns = {"actions": steps.actions, "hidden_states": rollout.hidden_states, "rewards": steps.rewards}
        columns |= {name: rollout.notes[name] for name in self.noted}
        if rollout.masks is not None:
            columns["illegal"] = ~rollout.masks
        if self.goals is not None:
            columns |= {name: rollout.notes[name] for name in GOAL_NOTES}
            if (changes := rollout.notes["goal_change"]).any():
                self._goals_changed(dropped=changes.min() < 0)
        for t in range(len(ends)):
            row = {name: column[t] for name, column in columns.items()}
            for episode in self.store.add(steps.observations[t], ends[t], steps.valid[t], **row):
                self._consider(episode)

    def imitate(self, scale: float) -> dict[str, float]:
        """Train the agent, whose values count rewards times `scale`, and return the metrics."""
        raise NotImplementedError

    def end_episodes(self) -> None:
        self.store.drop_open_episodes()

    def _consider(self, episode: np.ndarray) -> None:
        """Keep or release the slots of an episode that has just ended."""
        raise NotImplementedError

    def _goals_changed(self, dropped: bool) -> None:
        raise NotImplementedError

    def _rewards(self, episode: np.ndarray) -> np.ndarray:
        """The rewards that the episode would earn under the present goals. Its stages are set to match."""
        columns = self.store.columns
        if self.goals is None:
            return columns["rewards"][episode]
        stages, rewards = self.goals.relabel(columns["stages"][episode[:1]], columns["cells"][episode, None])
        columns["stages"][episode] = stages[:-1, 0]
        return columns["rewards"][episode] + rewards[:, 0]

    def _clone(self, batches: Iterable[np.ndarray], entropy: float) -> float:
        """A gradient step on the negative log-likelihood of each batch of slots. Returns the mean loss."""
        losses = []
        for slots in batches:
            log_probs, entropies, _ = self._evaluate_actions(slots)
            loss = -self.settings.weight * (log_probs + entropy * entropies).mean()
            self.agent.optimiser.minimise(loss)
            losses.append(loss.detach())
        return torch.stack(losses).mean().item()

    def _observations(self, slots: np.ndarray) -> np.ndarray:
        rows = self.store.observations(slots)
        if self.goals is not None:
            stage_column(rows)[:] = self.store.columns["stages"][slots]
        return rows

    def _evaluate_actions(self, slots: np.ndarray) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The log-probabilities of the stored actions, the entropies and the task's values."""
        columns, rows = self.store.columns, self._observations(slots)
        masks = ~columns["illegal"][slots] if "illegal" in columns else None
        arrays = rows, columns["hidden_states"][slots], columns["actions"][slots], masks
        log_probs, entropy, values = self.agent.evaluate_actions(*map(self.agent.tensor, arrays))
        return log_probs, entropy, values[:, 0]
