"""One round of collected experience."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from offtrail.core.state import snapshot
from offtrail.core.transitions import Step


class Acting(NamedTuple):
    """What an on-policy agent made of each step, [time, env, ...]."""

    observations: torch.Tensor  # kept on the agent's device
    starts: np.ndarray  # where the hidden state had just been cleared
    policies: np.ndarray  # the parameters of the action distributions
    values: np.ndarray  # one for each head
    next_values: np.ndarray  # those to bootstrap from


@dataclass
class Rollout:
    """All that learning needs of some vector steps. Arrays are [time, env, ...].

    Attributes:
        steps: The transitions, with the task's rewards clipped and weighted as they are learned from.
        total_steps: The run's env steps at its end.
        solved: The share of recent episodes that had succeeded by then.
        forced: Where a strategy, and not the agent, chose the action.
        masks: The legal actions, if the env names them.
        next_masks: Those of the states reached.
        notes: What the strategies noted of each step, by name.
        bonus: The weighted intrinsic reward.
        earned: The part of it that cannot be scored again on replay.
        added_rewards: What the strategies pay.
        scale: The factor by which the agent's values count rewards.
        hidden_states: The agent's before each step and after the last, [time + 1, env, size].
        acting: Only an on-policy loop sets it.
    """

    steps: Step
    forced: np.ndarray
    masks: np.ndarray | None = None
    next_masks: np.ndarray | None = None
    notes: dict[str, np.ndarray] = field(default_factory=dict)
    bonus: np.ndarray = field(init=False)
    earned: np.ndarray = field(init=False)
    added_rewards: np.ndarray = field(init=False)
    hidden_states: np.ndarray = field(init=False)
    acting: Acting = field(init=False)
    scale: float = 1.0
    total_steps: int = 0
    solved: float = 0.0

    def __post_init__(self) -> None:
        time, envs = self.forced.shape
        self.bonus = self.earned = np.zeros((time, envs), np.float32)
        self.added_rewards = np.zeros((time, envs))
        self.hidden_states = np.zeros((time + 1, envs, 0), np.float32)

    def to_state(self) -> dict[str, Any]:
        """Each observation is kept once: a successor only where the next step did not start from it."""
        before, after = self.steps.observations, self.steps.next_observations
        own = (np.roll(before, -1, 0) != after).any(2)
        state = vars(self) | {"steps": self.steps._replace(next_observations=after[own]), "own": own}
        if "acting" in state:
            state["acting"] = self.acting[1:]
        return snapshot(state, "Rollout")

    @classmethod
    def from_state(cls, state: dict[str, Any], device: torch.device) -> "Rollout":
        state = snapshot(state)
        steps = Step(*state.pop("steps"))
        after = np.roll(steps.observations, -1, 0)
        after[state.pop("own")] = steps.next_observations
        if "acting" in state:
            state["acting"] = Acting(torch.from_numpy(steps.observations).to(device), *state["acting"])
        rollout = cls(steps._replace(next_observations=after), state["forced"])
        vars(rollout).update(state)
        return rollout
