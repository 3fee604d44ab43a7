"""The off-policy loop: a few steps into replay, then a few updates from it."""

from typing import Any

import numpy as np

from offtrail.agents.behaviour import Behaviour
from offtrail.agents.off_policy import OffPolicyAgent, Replayed
from offtrail.core.errors import InputError
from offtrail.core.state import state_keys
from offtrail.core.transitions import Step
from offtrail.loops.base import Loop, Taken
from offtrail.loops.scale import BONUS
from offtrail.nets.devices import to_array
from offtrail.replay.buffer import ReplayBuffer
from offtrail.replay.columns import Layout
from offtrail.replay.priorities import Priorities
from offtrail.replay.rollout import Rollout
from offtrail.search.steps import Explored

STEPS_PER_ROLLOUT = 64  # the bonus costs little more for this many steps than for one
BATCHES_AT_ONCE, BYTES_AT_ONCE = 8, 2**21  # the most that are drawn together, and of their observations
MOST_BONUS = 0.3  # of the largest reward, for an automatic weight. Replay would keep a larger one alive
_STORED = ("actions", "rewards", "terminateds", "truncateds")


class OffPolicyLoop(Loop):
    """Replay keeps the task's reward and the episodic bonus. The lifelong bonus is scored anew.

    A *turn* is the `repeat` steps for which the policy holds an action. Values are those of whole turns.
    """

    agent: OffPolicyAgent
    actor: OffPolicyAgent
    replays_search = True
    saved = Loop.saved | state_keys(
        "buffer", priorities="_priorities", vector_steps="_vector_steps", behaviour="_behaviour",
        largest_reward="_largest_reward", turns="_turns", owed="_owed",
    )  # fmt: skip

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        settings, actions, num_envs = self.agent.settings, self.agent.action_codec, self.collector.num_envs
        if settings.buffer_size < num_envs:
            raise InputError(f"buffer_size must be at least the number of envs, {num_envs}.")
        layout: Layout = {
            "actions": ((actions.width,), actions.dtype),
            "rewards": ((), np.float32),
            "earned": ((), np.float32),
            "bonus_weight": ((), np.float32),  # at which it was earned
            "terminateds": ((), bool),
            "truncateds": ((), bool),
            "random": ((), bool),  # whether its action is a held random one
            "turn": ((), np.int64),  # the index of the turn's first step
        }
        self.buffer = ReplayBuffer(self.agent.observation_codec, layout, settings.buffer_size, num_envs)
        self._priorities = None
        if settings.prioritised:
            self._priorities = Priorities(settings.buffer_size, settings.priority_alpha)
        self._behaviour = Behaviour(settings, actions, num_envs)
        self._turns = np.zeros(num_envs, np.int64)
        self._vector_steps, self._largest_reward = 0, 0.0
        self._owed = 0  # steps of a search, for which updates are still due

    def collect(self) -> Rollout:
        count = max(1, STEPS_PER_ROLLOUT // self.collector.num_envs)
        return self._stack([self._explore() for _ in range(count)])

    def learn(self, rollout: Rollout) -> None:
        """Store the rollout, then take the gradient steps that its vector steps are due."""
        self._score(rollout, train=False)
        self._store(rollout, self._columns(rollout))
        settings, before = self.agent.settings, self._vector_steps
        owed, self._owed = divmod(self._owed, self.collector.num_envs)
        self._vector_steps += len(rollout.forced) + owed
        if len(self.buffer) and rollout.total_steps > settings.learning_starts:
            rounds = self._vector_steps // settings.train_every - before // settings.train_every
            due = rounds * settings.updates
            fitting = BYTES_AT_ONCE // (settings.batch_size * self.agent.observation_codec.width)
            most = min(max(fitting, 1), BATCHES_AT_ONCE)
            for done in range(0, due, most):
                self._update(min(most, due - done), rollout.total_steps)

    def take_steps(
        self, count: int, explored: Explored | None = None, first_reward: int | None = None
    ) -> None:
        """A search's steps go into replay, and earn updates. Its actions are random, so turns stand alone."""
        super().take_steps(count, None, first_reward)
        if explored is None:
            return
        last = slice(-self.buffer.capacity, None)
        steps = Step._make(field[last] for field in explored.steps)
        numbers = np.arange(len(steps.rewards))
        firsts = np.maximum.accumulate(numbers * ~explored.repeats[last])
        firsts = numbers - (numbers - firsts) % self.agent.settings.repeat
        columns = {name: getattr(steps, name) for name in _STORED} | {
            "rewards": self._weighted(steps.rewards)
        }
        if explored.next_masks is not None:
            columns["next_illegal"] = ~explored.next_masks[last]
        indices = self.buffer.extend(steps.observations, steps.next_observations, firsts < numbers, **columns)
        self.buffer.columns["turn"][indices] = indices[firsts]
        if self._priorities is not None:
            self._priorities.add(indices)
        self._note_rewards(columns["rewards"])
        self.agent.inputs.update(steps.observations)
        self._owed += len(indices)

    def may_be_solved(self, training_success: float, target: float) -> bool:
        return training_success >= target / 4  # the noise of training is absent from evaluation

    def replay(self, indices: np.ndarray, weights: np.ndarray) -> Replayed:
        """The n-step transitions that start at `indices`, with the bonus and the strategies' rewards."""
        settings, columns = self.agent.settings, self.buffer.columns
        chain, exists = self._follow(indices)
        before = self.buffer.observations(indices)
        after, rewards, terminateds = self._outcomes(before, chain, exists)
        if self.bonus is not None:
            rewards += self._replayed_bonus(chain, exists)
        for strategy in self.strategies:
            notes = {name: columns[name][chain] for name in strategy.replayed}
            if (added := strategy.relabel(before, after, notes, exists)) is not None:
                rewards += added
        gamma = settings.gamma ** (1 / settings.repeat)
        returns = self._scale / settings.repeat * gamma ** np.arange(len(chain)) @ (rewards * exists)
        discounts = (gamma ** np.arange(len(chain) + 1))[exists.sum(0)] * ~(terminateds & exists).any(0)
        fields = (
            before,
            columns["actions"][indices],
            returns.astype(np.float32),
            discounts.astype(np.float32),
            after,
            weights,
            ~columns["next_illegal"][_lasts(chain, exists)] if "next_illegal" in columns else None,
        )
        return Replayed(*map(self.agent.tensor, fields))

    @property
    def _bonus_weight(self) -> float:
        """With a path to learn from, an automatic bonus would only blur the values that lead along it."""
        if self.bonus is None or (self.bonus.beta == "auto" and any(each.guides for each in self.strategies)):
            return 0.0
        most = MOST_BONUS * self._largest_reward if self.bonus.beta == "auto" else 0
        return min(self.bonus.weight, most or np.inf)

    @property
    def _scale(self) -> float:
        """Before the first reward the bonus is kept small, so that its values will not dwarf that reward."""
        if (scale := self.agent.settings.reward_scale) != "auto":
            return float(scale)
        weight, largest = self._bonus_weight, self._largest_reward
        return 1 / (max(largest, weight) if largest else weight / BONUS or 1.0)

    def _replayed_bonus(self, chain: np.ndarray, exists: np.ndarray) -> np.ndarray:
        """At the bonus's present weight."""
        assert self.bonus is not None
        weight, columns = self.bonus.weight, self.buffer.columns
        then = columns["bonus_weight"][chain]
        bonus = columns["earned"][chain] * np.divide(weight, then, np.ones_like(then), where=then > 0)
        if not self.bonus.episodic:
            bonus += to_array(self.bonus.refresh(self._for_bonus(self._steps(chain, exists))))
        return bonus * (self._bonus_weight / weight if weight else 1)

    def _explore(self) -> Taken:
        collector, behaviour = self.collector, self._behaviour
        taken = self._step(behaviour.act(self._choose, collector.steps, collector.masks, self.actor.rng))
        taken.notes.update(turning=behaviour.turning | taken.forced, random=behaviour.random & ~taken.forced)
        behaviour.release(taken.step.ends | ~taken.step.valid | taken.forced)
        return taken

    def _choose(self) -> np.ndarray:
        return self.actor.choose(self.collector.maker.observations, self.collector.masks, self.actor.rng)

    def _columns(self, rollout: Rollout) -> dict[str, np.ndarray]:
        """What the buffer keeps of each step beside its observations."""
        columns = {name: getattr(rollout.steps, name) for name in _STORED} | {"earned": rollout.earned}
        columns |= {name: rollout.notes[name] for each in self.strategies for name in each.replayed}
        if self.agent.settings.hold > 1:
            columns["random"] = rollout.notes["random"]
        if self.bonus is not None:
            columns["bonus_weight"] = np.full(rollout.forced.shape, self.bonus.weight)
        if rollout.next_masks is not None:
            columns["next_illegal"] = ~rollout.next_masks
        return columns

    def _store(self, rollout: Rollout, columns: dict[str, np.ndarray]) -> None:
        steps, ends = rollout.steps, rollout.steps.ends
        for t, valid in enumerate(steps.valid):
            row = {name: column[t] for name, column in columns.items()}
            indices = self.buffer.add(
                steps.observations[t], steps.next_observations[t], ends[t], valid, **row
            )
            self._added(rollout, t, indices)
        self._note_rewards(steps.rewards + rollout.added_rewards)
        self.agent.inputs.update(steps.observations[steps.valid])

    def _added(self, rollout: Rollout, t: int, indices: np.ndarray) -> None:
        """The buffer has stored the rollout's vector step t at `indices`."""
        turns, valid = indices, rollout.steps.valid[t]
        if self.agent.settings.repeat > 1:
            self._turns[valid] = turns = np.where(
                rollout.notes["turning"][t][valid], indices, self._turns[valid]
            )
        self.buffer.columns["turn"][indices] = turns
        if self._priorities is not None:
            self._priorities.add(indices)

    def _note_rewards(self, rewards: np.ndarray) -> None:
        self._largest_reward = max(self._largest_reward, float(abs(rewards).max()))

    def _sample(self, count: int) -> np.ndarray:
        return self.agent.rng.integers(len(self.buffer), size=count)

    def _follow(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`n_step` turns from each index. They stop before a held random action, which would bias them."""
        settings, columns = self.agent.settings, self.buffer.columns
        chain, exists = self.buffer.follow(indices, settings.n_step * settings.repeat)
        if len(chain) > 1 and (settings.repeat > 1 or settings.hold > 1):
            turning = columns["turn"][chain[1:]] == chain[1:]
            random = turning & columns["random"][chain[1:]]
            exists[1:] &= np.logical_and.accumulate((turning.cumsum(0) < settings.n_step) & ~random)
        return chain, exists

    def _outcomes(
        self, before: np.ndarray, chain: np.ndarray, exists: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The observations that sequences reach, and their steps' rewards and terminations."""
        after, columns = self.buffer.next_observations(_lasts(chain, exists)), self.buffer.columns
        return after, columns["rewards"][chain], columns["terminateds"][chain]

    def _update(self, count: int, total_steps: int) -> None:
        """Take `count` gradient steps."""
        settings, turns = self.agent.settings, self.buffer.columns["turn"]
        if self._priorities is None:
            indices = self._sample(count * settings.batch_size)
            weights = np.ones(len(indices), np.float32)
        else:
            beta = float(np.interp(total_steps, [0, self.budget], [settings.priority_beta, 1]))
            indices, weights = self._priorities.sample(count * settings.batch_size, beta, self.agent.rng)
        # The first step of the oldest turn may have been overwritten by any step of a new one.
        firsts = turns[turns[indices]] if settings.repeat > 1 else indices
        losses, errors = self.agent.update(self.replay(firsts, weights))
        self._log(losses)
        if self._priorities is not None:
            self._priorities.update(indices, to_array(errors.abs()))
        for number, batch in enumerate(indices.reshape(count, 1, -1), self.agent.updates - count + 1):
            if self.bonus is not None and number % settings.bonus_every == 0:
                self._train_bonus(self._steps(batch, np.ones(batch.shape, bool)))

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
        self._behaviour.release(slice(None))


def _lasts(chain: np.ndarray, exists: np.ndarray) -> np.ndarray:
    return chain[exists.sum(0) - 1, np.arange(chain.shape[1])]
