"""What the loops share: stepping the envs, scoring the bonus, and calling the strategies."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from offtrail.cells.base import CellFunction
from offtrail.core.errors import RunError
from offtrail.core.observations import ObservationCodec
from offtrail.core.state import Stateful, state_keys
from offtrail.core.threads import flushing_denormals
from offtrail.core.transitions import Step, Transitions
from offtrail.envs.collector import Collector
from offtrail.loops.coverage import CoverageLog
from offtrail.loops.overlap import Overlap
from offtrail.loops.progress import Progress
from offtrail.loops.strategy import Files, Reporter, Strategy
from offtrail.nets.devices import to_array
from offtrail.replay.rollout import Rollout
from offtrail.rewards import BaseReward
from offtrail.search.steps import Explored

S = TypeVar("S", bound=Strategy)


class Taken(NamedTuple):
    """One vector step, with the fields of the `Rollout` that it will be part of."""

    step: Step
    forced: np.ndarray
    masks: np.ndarray | None
    next_masks: np.ndarray | None
    notes: dict[str, np.ndarray]
    added_rewards: np.ndarray


class Loop(Stateful):
    """Collects a rollout, then has an agent learn from it.

    Args:
        budget: The run's steps, for schedules.
        reward_weight: Multiplies the task's rewards before the agent or the bonus sees them.
        clip_rewards: Whether they are first replaced by their signs.
        overlap: Whether the agent learns from each rollout while the next is collected.
        env_codec: Reads the env's own observations, if a wrapper appends entries that the bonus must not see.
        cell: What coverage counts as one place.

    Attributes:
        actor: The agent that `collect` asks for actions. With `overlap`, it is a copy.
        replays_search: Whether it learns from the steps that `take_steps` is given.
    """

    replays_search = False
    saved = state_keys("agent", "bonus", "progress", "coverage", metric_sums="_sums", metric_counts="_counts")

    def __init__(
        self,
        collector: Collector,
        agent: Any,
        bonus: BaseReward | None,
        strategies: Sequence[Strategy] = (),
        *,
        budget: int,
        reward_weight: float = 1.0,
        clip_rewards: bool = False,
        overlap: bool = False,
        env_codec: ObservationCodec | None = None,
        cell: str | CellFunction = "auto",
    ) -> None:
        self.collector, self.agent, self.bonus, self.strategies = collector, agent, bonus, list(strategies)
        self.budget, self.reward_weight, self.clip_rewards = budget, reward_weight, clip_rewards
        self.env_codec = env_codec or collector.maker.observation_codec
        self.progress, self.coverage = Progress(collector), CoverageLog(collector, self.env_codec, cell)
        self._reporters: list[Reporter] = [self.coverage, *self.strategies]
        self._overlap = Overlap(agent) if overlap else None
        self.actor = agent if self._overlap is None else self._overlap.actor
        self._sums: dict[str, float] = {}
        self._counts: dict[str, int] = {}
        for strategy in self.strategies:
            strategy.attach(self)
        self._check_reading()

    @property
    def solved(self) -> float:
        """The share of recent episodes that succeeded. Reward-free training may not know it, and gets 0."""
        return self.collector.solved if self.reward_weight else 0.0

    def advance(self) -> None:
        """Collect some steps and learn from them. Between calls the loop can be saved."""
        for strategy in self.strategies:
            strategy.prepare()
        self._update_schedule()
        rollout: Rollout | None
        if self._overlap is None:
            self._learn(rollout := self._collect())
        else:
            rollout = self._overlap.advance(self._collect, self._learn)
        self.progress.update()
        if rollout is not None:
            with flushing_denormals():
                for strategy in self.strategies:
                    self._log(strategy.learn(rollout) or {})

    def collect(self) -> Rollout:
        """Step the envs with the `actor`. It must leave the agent and the bonus alone."""
        raise NotImplementedError

    def learn(self, rollout: Any) -> None:
        """Give a rollout its bonus, and train the agent on it. It must leave the collector alone."""
        raise NotImplementedError

    def take_steps(
        self, count: int, explored: Explored | None = None, first_reward: int | None = None
    ) -> None:
        """Count steps that a strategy has taken in envs of its own. `first_reward` is one of them, from 1."""
        if first_reward is not None and (coverage := self.coverage.coverage).steps_to_first_reward is None:
            coverage.steps_to_first_reward = self.collector.steps + first_reward
        self.collector.count(count)

    def may_be_solved(self, training_success: float, target: float) -> bool:
        """Whether an evaluation is worth its cost, given the success rate of recent training episodes."""
        return training_success >= target

    def find(self, kind: type[S]) -> S | None:
        """The strategy of this class, if the loop has one."""
        return next((strategy for strategy in self.strategies if isinstance(strategy, kind)), None)

    def take_metrics(self) -> dict[str, Any]:
        """The means of the losses and bonuses since the last call, and the strategies' present values."""
        means = {name: total / self._counts[name] for name, total in self._sums.items()}
        self._sums, self._counts = {}, {}
        present = {key: value for each in self._reporters for key, value in each.metrics().items()}
        self.progress.note_cells(self.coverage.coverage.counted)
        return means | present

    def summary(self) -> dict[str, Any]:
        facts = {key: value for each in self._reporters for key, value in each.summary().items()}
        return facts | self.progress.summary()

    def files(self) -> Files:
        return {name: write for each in self._reporters for name, write in each.files().items()}

    def close(self) -> None:
        for strategy in self.strategies:
            strategy.close()

    def state_dict(self) -> dict[str, Any]:
        strategies = {strategy.name: strategy.state_dict() for strategy in self.strategies}
        state = {"collector": self.collector.state_dict(), "strategies": strategies}
        return super().state_dict() | state | {"overlap": self._overlap and self._overlap.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A strategy that the run did not have starts afresh."""
        super().load_state_dict(state)
        going_on = self.collector.load_state_dict(state["collector"])
        for strategy in self.strategies:
            if strategy.name in state["strategies"]:
                strategy.load_state_dict(state["strategies"][strategy.name])
        self._check_reading()
        if not going_on:
            self._end_episodes()
        elif self._overlap is not None and state["overlap"]:
            self._overlap.load_state_dict(state["overlap"])

    def _update_schedule(self) -> None:
        """Called before each rollout."""

    def _collect(self) -> Rollout:
        self.coverage.add(rollout := self.collect())
        return rollout

    def _learn(self, rollout: Rollout) -> None:
        with flushing_denormals():
            self.learn(rollout)

    def _check_reading(self) -> None:
        """A bonus that the user built may read the observations in another way than the agent does."""
        self._bonus_reads_rows = self.bonus is None or ObservationCodec.of(self.bonus.spaces).matches(
            self.env_codec
        )

    def _end_episodes(self) -> None:
        """The envs were reset because their state could not be saved."""
        if self.bonus is not None:
            self.bonus.end_episodes()
        for strategy in self.strategies:
            strategy.end_episodes()

    def _step(self, actions: np.ndarray) -> Taken:
        """One vector step. Strategies may write their own actions into `actions` first."""
        collector, forced = self.collector, np.zeros(len(actions), bool)
        for strategy in self.strategies:
            if (where := strategy.override(actions)) is not None:
                forced |= where
        masks = collector.masks
        step = collector.step(actions)
        next_masks, notes, added = (
            collector.next_masks,
            dict(self.coverage.notes(step)),
            np.zeros(len(actions)),
        )
        for strategy in self.strategies:
            if effect := strategy.observe(step):
                notes |= effect.notes
                added += effect.rewards
                if effect.cut is not None:
                    step = step._replace(truncateds=step.truncateds | effect.cut)
                if effect.terminated is not None:
                    step = step._replace(terminateds=step.terminateds | effect.terminated)
        return Taken(step, forced, masks, next_masks, notes, added)

    def _stack(self, taken: Sequence[Taken]) -> Rollout:
        """The steps as a rollout, with the rewards of the task and the strategies but no bonus yet."""
        steps, forced, masks, next_masks, notes, added = zip(*taken, strict=True)
        stacked = Step.stack(steps)
        rollout = Rollout(
            stacked._replace(rewards=self._weighted(stacked.rewards)),
            np.array(forced),
            _stack_masks(masks),
            _stack_masks(next_masks),
            {name: np.array([note[name] for note in notes]) for name in notes[0]},
            total_steps=self.collector.steps,
            solved=self.solved,
        )
        rollout.added_rewards = np.array(added)
        return rollout

    def _weighted(self, rewards: np.ndarray) -> np.ndarray:
        """The task's rewards as they are learned from."""
        return self.reward_weight * (np.sign(rewards) if self.clip_rewards else rewards) + 0.0  # never -0.0

    def _score(self, rollout: Rollout, *, train: bool) -> None:
        """Give a new rollout its bonus."""
        if self.bonus is not None:
            self.bonus.set_solved(rollout.solved >= 0.5)
            rollout.bonus = to_array(self.bonus.compute(self._to_score(rollout), sync=train))
            rollout.earned = rollout.bonus if train else to_array(self.bonus.earned)
            self._log(
                {name: value for name, value in self.bonus.metrics.items() if train or not _is_loss(name)}
            )

    def _train_bonus(self, steps: Step) -> None:
        assert self.bonus is not None
        self.bonus.update(self._for_bonus(steps))
        self._log({name: value for name, value in self.bonus.metrics.items() if _is_loss(name)})

    def _to_score(self, rollout: Rollout) -> Step | Transitions:
        return self._for_bonus(rollout.steps)

    def _for_bonus(self, steps: Step) -> Step | Transitions:
        """Stacked steps as the env knew them: its own observations, and actions within its bounds."""
        codec, actions = self.env_codec, self.collector.maker.action_codec
        before, after = steps.observations[..., : codec.width], steps.next_observations[..., : codec.width]
        if not self._bonus_reads_rows:
            rest = steps.rewards, steps.terminateds, steps.truncateds
            return Transitions(
                codec.unpack(before), actions.unpack(steps.actions), *rest, codec.unpack(after), steps.valid
            )
        if actions.continuous:
            steps = steps._replace(actions=actions.pack(actions.unpack(steps.actions), steps.valid.shape))
        return steps._replace(observations=before, next_observations=after)

    def _log(self, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            if not np.isfinite(value):
                raise RunError(
                    f"{name} became {value} by step {self.collector.steps:,}. "
                    "Lower the learning rate, or the scale of the rewards or observations."
                )
            self._sums[name] = self._sums.get(name, 0.0) + float(value)
            self._counts[name] = self._counts.get(name, 0) + 1


def _is_loss(metric: str) -> bool:
    return metric.startswith("loss/")


def _stack_masks(masks: Sequence[np.ndarray | None]) -> np.ndarray | None:
    """Where the env gave none, every action is legal."""
    known = next((mask for mask in masks if mask is not None), None)
    return None if known is None else np.array([np.ones_like(known) if m is None else m for m in masks])
