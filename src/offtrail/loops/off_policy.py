"""The off-policy loop: a few steps into replay, then a few updates from it."""

from typing import Any

import numpy as np

from offtrail.agents.replayed import OffPolicyAgent, Replayed
from offtrail.core.errors import InputError
from offtrail.core.state import state_keys
from offtrail.core.transitions import Step, Transitions
from offtrail.envs.collector import Collector
from offtrail.loops.base import Loop
from offtrail.nets.devices import to_array, to_tensor
from offtrail.poter.wrapper import stage_column
from offtrail.replay.buffer import ReplayBuffer
from offtrail.replay.columns import Layout
from offtrail.replay.priorities import Priorities

STEPS_PER_CHUNK = 64  # steps wait for this many others, as the bonus costs little more for all than for one


class OffPolicyLoop(Loop):
    """Replay keeps the task's reward and the episodic bonus as earned; the lifelong bonus is scored anew.

    Under PotER it keeps the cell entered, which gives stages and goal rewards for the present goals.
    """

    agent: OffPolicyAgent
    saved = Loop.saved | state_keys("buffer", "_priorities", "_rounds", "_updates")

    def __init__(self, collector: Collector, agent: OffPolicyAgent, *args: Any, **kwargs: Any) -> None:
        super().__init__(collector, agent, *args, **kwargs)
        settings, actions = agent.settings, agent.action_codec
        if settings.buffer_size < collector.num_envs:
            raise InputError(f"buffer_size must be at least the number of envs, {collector.num_envs}.")
        layout: Layout = {
            "actions": ((actions.width,), actions.dtype),
            "rewards": ((), np.float32),
            "earned": ((), np.float32),
            "terminateds": ((), bool),
            "truncateds": ((), bool),
        }
        if self.guide is not None:
            layout["cells"] = ((), np.int64)
        self.buffer = ReplayBuffer(agent.observation_codec, layout, settings.buffer_size, collector.num_envs)
        self._priorities = None
        if settings.prioritised:
            self._priorities = Priorities(settings.buffer_size, settings.priority_alpha)
        self._rounds = self._updates = 0  # of vector steps, and of gradient steps

    def advance(self) -> None:
        settings, collector = self.agent.settings, self.collector
        steps, goal_columns = [], []
        for _ in range(max(1, STEPS_PER_CHUNK // collector.num_envs)):
            learning = len(self.buffer) and collector.steps >= settings.learning_starts
            if learning:
                actions = self.agent.explore(collector.maker.observations, collector.steps)
            else:
                actions = self.agent.action_codec.sample(collector.num_envs, self.agent.rng)
            self._force(actions)
            steps.append(self._step(actions))
            goal_columns.append({"cells": self.guide.progress.cells} if self.guide else {})
            self._rounds += 1
            if learning and self._rounds % settings.train_every == 0:
                for _ in range(settings.updates):
                    self._learn()
        self._store(*self._reward(steps, train_bonus=False), goal_columns)

    def may_be_solved(self, training_success: float, target: float) -> bool:
        return training_success >= target / 4  # the noise of training is absent from evaluation

    def _store(self, steps: Step, bonus: np.ndarray, goal_columns: list[dict[str, np.ndarray]]) -> None:
        earned = bonus if self.bonus is None else to_array(self.bonus.earned)
        ends = steps.ends
        for t in range(len(ends)):
            indices = self.buffer.add(
                steps.observations[t],
                steps.next_observations[t],
                ends[t],
                steps.valid[t],
                actions=steps.actions[t],
                rewards=steps.rewards[t],
                earned=earned[t],
                terminateds=steps.terminateds[t],
                truncateds=steps.truncateds[t],
                **goal_columns[t],
            )
            if self._priorities is not None:
                self._priorities.add(indices)
        self.agent.inputs.update(steps.observations[steps.valid])

    def _learn(self) -> None:
        settings, rng = self.agent.settings, self.agent.rng
        if self._priorities is None:
            indices = rng.integers(len(self.buffer), size=settings.batch_size)
            weights = np.ones(len(indices), np.float32)
        else:
            indices, weights = self._priorities.sample(settings.batch_size, settings.priority_beta, rng)
        losses, errors = self.agent.update(self.replay(indices, weights))
        self._log(losses)
        if self._priorities is not None:
            self._priorities.update(indices, to_array(errors.abs()))
        self._updates += 1
        if self.bonus is not None and self._updates % settings.bonus_every == 0:
            self.bonus.update(self._transitions(indices[None], np.ones((1, len(indices)), bool)))

    def replay(self, indices: np.ndarray, weights: np.ndarray) -> Replayed:
        """The n-step transitions that start at `indices`, with the bonus added."""
        settings, columns = self.agent.settings, self.buffer.columns
        chain, exists = self.buffer.follow(indices, settings.n_step)
        rewards = columns["rewards"][chain] + columns["earned"][chain]
        if self.bonus is not None:
            rewards += to_array(self.bonus.refresh(self._transitions(chain, exists)))
        before, after = self.buffer.observations(indices), self.buffer.next_observations(chain[-1])
        if self.guide is not None:
            stages, paid = self.guide.curriculum.relabel(stage_column(before), columns["cells"][chain])
            stage_column(before)[:] = stages[0]
            stage_column(after)[:] = stages[exists.sum(0), np.arange(len(indices))]
            rewards += paid
        returns = settings.reward_scale * settings.gamma ** np.arange(len(chain)) @ (rewards * exists)
        discounts = settings.gamma ** exists.sum(0) * ~columns["terminateds"][chain[-1]]
        fields = (
            before,
            columns["actions"][indices],
            returns.astype(np.float32),
            discounts.astype(np.float32),
            after,
            weights,
        )
        return Replayed(*(to_tensor(field, self.agent.device) for field in fields))

    def _transitions(self, indices: np.ndarray, valid: np.ndarray) -> Transitions:
        names = ("actions", "rewards", "terminateds", "truncateds")
        steps = Step(
            observations=self.buffer.observations(indices),
            next_observations=self.buffer.next_observations(indices),
            valid=valid,
            **{name: self.buffer.columns[name][indices] for name in names},
        )
        return self._samples(steps)

    def _end_episodes(self) -> None:
        super()._end_episodes()
        self.buffer.end_episodes()
