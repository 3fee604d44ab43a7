"""What the loops share."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from offtrail.core.errors import RunError
from offtrail.core.state import Stateful, state_keys
from offtrail.core.transitions import Step, Transitions
from offtrail.envs.collector import Collector
from offtrail.loops.strategies.visits import VisitMap
from offtrail.nets.devices import to_array
from offtrail.poter.wrapper import PotER

if TYPE_CHECKING:
    from offtrail.rewards import BaseReward


class Loop(Stateful):
    """Collects experience, adds the bonus, and hands both to an agent.

    Args:
        budget: The run's steps, for schedules.
        reward_weight: Multiplies the task's rewards before the agent or the bonus sees them.
        clip_rewards: Whether they are first replaced by their signs.

    Attributes:
        guide: The collector's envs, if they are wrapped in PotER.
    """

    saved = state_keys("agent", "bonus", "visits", "_sums", "_counts")

    def __init__(
        self,
        collector: Collector,
        agent: Any,
        bonus: "BaseReward | None",
        *,
        budget: int,
        reward_weight: float = 1.0,
        clip_rewards: bool = False,
    ) -> None:
        self.collector, self.agent, self.bonus = collector, agent, bonus
        self.budget, self.reward_weight, self.clip_rewards = budget, reward_weight, clip_rewards
        self.guide = collector.envs if isinstance(collector.envs, PotER) else None
        shape = getattr(collector.envs.unwrapped, "grid_shape", None)
        self.visits = VisitMap(shape) if shape else None
        self._sums: dict[str, float] = {}
        self._counts: dict[str, int] = {}

    def advance(self) -> None:
        """Collect some steps and learn from them. Between calls the loop can be saved."""
        raise NotImplementedError

    def may_be_solved(self, training_success: float, target: float) -> bool:
        """Whether an evaluation is worth its cost, given the success rate of recent training episodes."""
        return training_success >= target

    def take_metrics(self) -> dict[str, float]:
        """The means of the losses and bonuses since the last call."""
        means = {name: total / self._counts[name] for name, total in self._sums.items()}
        self._sums, self._counts = {}, {}
        return means | (self.guide.curriculum.metrics() if self.guide else {})

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"collector": self.collector.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if not self.collector.load_state_dict(state["collector"]):
            self._end_episodes()

    def _end_episodes(self) -> None:
        """The envs were reset because their state could not be saved."""
        if self.bonus is not None:
            self.bonus.end_episodes()

    def _step(self, actions: np.ndarray) -> Step:
        step = self.collector.step(actions)
        if self.visits is not None:
            self.visits.watch(step, self.collector.info)
        return step

    def _reward(self, steps: list[Step], *, train_bonus: bool) -> tuple[Step, np.ndarray]:
        """The steps stacked, with the task's rewards as they are learned from, and their bonus."""
        stacked = Step.stack(steps)
        rewards = np.sign(stacked.rewards) if self.clip_rewards else stacked.rewards
        stacked = stacked._replace(rewards=self.reward_weight * rewards + 0.0)
        bonus = np.zeros(rewards.shape, np.float32)
        if self.bonus is not None:
            bonus = to_array(self.bonus.compute(self._samples(stacked), sync=train_bonus))
            self._log(self.bonus.metrics)
        if self.visits is not None:
            self.visits.add(bonus, stacked.valid, self.collector.steps)
        return stacked, bonus

    def _samples(self, steps: Step) -> Transitions:
        """Stacked steps as the bonus sees them: a place is no newer for being reached at another stage."""
        samples = self.collector.maker.transitions(steps)
        if self.guide is None:
            return samples
        before, after = samples.observations["observation"], samples.next_observations["observation"]
        return dataclasses.replace(samples, observations=before, next_observations=after)

    def _force(self, actions: np.ndarray) -> np.ndarray:
        """Make the actions random where PotER explores, and return where that is."""
        forced = self.guide.exploring if self.guide else np.zeros(len(actions), bool)
        if count := np.count_nonzero(forced):
            actions[forced] = self.agent.action_codec.sample(count, self.agent.rng)
        return forced

    def _log(self, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            if not np.isfinite(value):
                raise RunError(
                    f"{name} became {value} by step {self.collector.steps:,}. "
                    "Lower the learning rate, or the scale of the rewards or observations."
                )
            self._sums[name] = self._sums.get(name, 0.0) + float(value)
            self._counts[name] = self._counts.get(name, 0) + 1
