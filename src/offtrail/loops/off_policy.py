"""The off-policy loop: a few steps into replay, then a few updates from it."""

from typing import Any

import numpy as np

from offtrail.agents.off_policy import OffPolicyAgent, Replayed
from offtrail.core.errors import InputError
from offtrail.core.state import state_keys
from offtrail.core.transitions import Step
from offtrail.loops.base import Loop
from offtrail.nets.devices import to_array
from offtrail.replay.buffer import ReplayBuffer
from offtrail.replay.columns import Layout
from offtrail.replay.priorities import Priorities
from offtrail.replay.rollout import Rollout

STEPS_PER_ROLLOUT = 64  # the bonus costs little more for this many steps than for one
_STORED = ("actions", "rewards", "terminateds", "truncateds")


class OffPolicyLoop(Loop):
    """Replay keeps the task's reward and the episodic bonus as earned; the lifelong bonus is scored anew."""

    agent: OffPolicyAgent
    actor: OffPolicyAgent
    saved = Loop.saved | state_keys(
        "buffer", priorities="_priorities", vector_steps="_vector_steps", updates="_updates"
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        settings, actions, num_envs = self.agent.settings, self.agent.action_codec, self.collector.num_envs
        if settings.buffer_size < num_envs:
            raise InputError(f"buffer_size must be at least the number of envs, {num_envs}.")
        layout: Layout = {
            "actions": ((actions.width,), actions.dtype),
            "rewards": ((), np.float32),
            "earned": ((), np.float32),
            "terminateds": ((), bool),
            "truncateds": ((), bool),
        }
        self.buffer = ReplayBuffer(self.agent.observation_codec, layout, settings.buffer_size, num_envs)
        self._priorities = None
        if settings.prioritised:
            self._priorities = Priorities(settings.buffer_size, settings.priority_alpha)
        self._vector_steps = self._updates = 0

    def collect(self) -> Rollout:
        agent, collector, taken = self.actor, self.collector, []
        for _ in range(max(1, STEPS_PER_ROLLOUT // collector.num_envs)):
            if collector.steps >= agent.settings.learning_starts:
                actions = agent.explore(collector.maker.observations, collector.steps, collector.masks)
            else:
                actions = agent.action_codec.sample(collector.num_envs, agent.rng, collector.masks)
            taken.append(self._step(actions))
        return self._stack(taken)

    def learn(self, rollout: Rollout) -> None:
        """Store the rollout, then take the gradient steps that its vector steps are due."""
        self._score(rollout, train=False)
        self._store(rollout)
        settings, before = self.agent.settings, self._vector_steps
        self._vector_steps += len(rollout.forced)
        if len(self.buffer) and rollout.total_steps > settings.learning_starts:
            rounds = self._vector_steps // settings.train_every - before // settings.train_every
            for _ in range(rounds * settings.updates):
                self._update(rollout.total_steps)

    def may_be_solved(self, training_success: float, target: float) -> bool:
        return training_success >= target / 4  # the noise of training is absent from evaluation

    def replay(self, indices: np.ndarray, weights: np.ndarray) -> Replayed:
        """The n-step transitions that start at `indices`, with the bonus and the strategies' rewards."""
        settings, columns = self.agent.settings, self.buffer.columns
        chain, exists = self.buffer.follow(indices, settings.n_step)
        rewards = columns["rewards"][chain] + columns["earned"][chain]
        if self.bonus is not None:
            rewards += to_array(self.bonus.refresh(self._for_bonus(self._steps(chain, exists))))
        before, after = self.buffer.observations(indices), self.buffer.next_observations(chain[-1])
        for strategy in self.strategies:
            notes = {name: columns[name][chain] for name in strategy.replayed}
            if (added := strategy.relabel(before, after, notes, exists)) is not None:
                rewards += added
        returns = settings.reward_scale * settings.gamma ** np.arange(len(chain)) @ (rewards * exists)
        discounts = settings.gamma ** exists.sum(0) * ~columns["terminateds"][chain[-1]]
        fields = (
            before,
            columns["actions"][indices],
            returns.astype(np.float32),
            discounts.astype(np.float32),
            after,
            weights,
            ~columns["next_illegal"][chain[-1]] if "next_illegal" in columns else None,
        )
        return Replayed(*map(self.agent.tensor, fields))

    def _store(self, rollout: Rollout) -> None:
        steps, ends = rollout.steps, rollout.steps.ends
        columns = {name: getattr(steps, name) for name in _STORED} | {"earned": rollout.earned}
        columns |= {name: rollout.notes[name] for each in self.strategies for name in each.replayed}
        if rollout.next_masks is not None:
            columns["next_illegal"] = ~rollout.next_masks
        for t in range(len(ends)):
            row = {name: column[t] for name, column in columns.items()}
            indices = self.buffer.add(
                steps.observations[t], steps.next_observations[t], ends[t], steps.valid[t], **row
            )
            if self._priorities is not None:
                self._priorities.add(indices)
        self.agent.inputs.update(steps.observations[steps.valid])

    def _update(self, total_steps: int) -> None:
        settings, rng = self.agent.settings, self.agent.rng
        if self._priorities is None:
            indices = rng.integers(len(self.buffer), size=settings.batch_size)
            weights = np.ones(len(indices), np.float32)
        else:
            beta = float(np.interp(total_steps, [0, self.budget], [settings.priority_beta, 1]))
            indices, weights = self._priorities.sample(settings.batch_size, beta, rng)
        losses, errors = self.agent.update(self.replay(indices, weights))
        self._log(losses)
        if self._priorities is not None:
            self._priorities.update(indices, to_array(errors.abs()))
        self._updates += 1
        if self.bonus is not None and self._updates % settings.bonus_every == 0:
            self._train_bonus(self._steps(indices[None], np.ones((1, len(indices)), bool)))

    def _steps(self, indices: np.ndarray, valid: np.ndarray) -> Step:
        return Step(
            observations=self.buffer.observations(indices),
            next_observations=self.buffer.next_observations(indices),
            valid=valid,
            **{name: self.buffer.columns[name][indices] for name in _STORED},
        )

    def _end_episodes(self) -> None:
        super()._end_episodes()
        self.buffer.end_episodes()
