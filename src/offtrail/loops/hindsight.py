"""Hindsight experience replay (Andrychowicz et al. 2017): steps are replayed with goals that they reached."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from offtrail.core.errors import InputError
from offtrail.core.state import Stateful, state_keys
from offtrail.core.statistics import Moments
from offtrail.core.transitions import Step
from offtrail.core.values import from_bytes, to_bytes
from offtrail.envs.goals import GoalRewards, Goals
from offtrail.loops.hindsight_settings import HindsightSettings
from offtrail.replay.buffer import ReplayBuffer


class Relabelled(NamedTuple):
    """Sequences of steps under their new goals. `rewards` and `terminateds` are [length, n]."""

    changed: np.ndarray
    goals: np.ndarray
    rewards: np.ndarray
    terminateds: np.ndarray


class Hindsight(Stateful):
    """Follows the episodes in a replay buffer, and gives their steps other goals.

    A step's reward changes by as much as `compute_reward` does, so whatever else the env or a wrapper
    adds to it stays. Once an episode has been seen to terminate at its goal, so do relabelled ones.

    Args:
        reward_weight: What the buffer's rewards have been multiplied by.
    """

    saved = state_keys(
        counts="_counts", firsts="_firsts", moved="_moved", tolerance="_tolerance", pairs="_pairs"
    )

    def __init__(
        self,
        settings: HindsightSettings,
        goals: Goals,
        rewards: GoalRewards,
        buffer: ReplayBuffer,
        num_envs: int,
        reward_weight: float = 1.0,
    ) -> None:
        self.settings, self.goals, self.rewards, self._buffer = settings, goals, rewards, buffer
        self._reward_weight = reward_weight
        # Each env's steps in order, as indices of the buffer. Filler steps can halve another env's share.
        self._order = np.zeros((2 * buffer.capacity // num_envs + 2, num_envs), np.int32)
        self._counts = np.zeros(num_envs, np.int64)  # of each env's steps
        self._firsts = np.zeros(num_envs, np.int64)  # of those before its open episode
        self._moving, self._moved = np.zeros(buffer.capacity, np.int32), 0
        self._infos = np.empty(buffer.capacity, object)
        self._tolerance = -np.inf  # how far a reward may fall short of the goal's own, and end the episode
        self._pairs = Moments((3,))  # of compute_reward, the stored reward, and their product

    @property
    def goals_end(self) -> bool:
        """Whether an episode has been seen to terminate at its goal."""
        return self._tolerance >= 0

    def columns(self, steps: Step, infos: np.ndarray) -> dict[str, np.ndarray]:
        """What the buffer must keep of stacked steps. `infos` [time, env] holds their dicts, or None."""
        achieved, valid = self.goals.achieved(steps.next_observations), steps.valid
        paid = np.zeros(valid.shape)
        paid[valid] = self.rewards(
            achieved[valid], self.goals.desired(steps.observations)[valid], infos[valid]
        )
        self._pairs.update(np.stack([paid, steps.rewards, paid * steps.rewards], -1), valid & ~np.isnan(paid))
        return {
            "achieved": achieved,
            "paid": paid,
            "env": np.broadcast_to(np.arange(valid.shape[1], dtype=np.int32), valid.shape),
            "number": self._counts + valid.cumsum(0) - 1,
            "last": np.full(valid.shape, -1),  # the number of the episode's last step, once it has one
            "ends_at_goal": np.zeros(valid.shape, bool),
        }

    def add(self, indices: np.ndarray, ends: np.ndarray, infos: np.ndarray, successes: np.ndarray) -> None:
        """Take in the steps that the buffer has just stored, at most one of each env."""
        envs = self._buffer.columns["env"][indices]
        self._order[self._counts[envs] % len(self._order), envs] = indices
        self._infos[indices] = infos[envs]
        self._counts[envs] += 1
        for env in np.flatnonzero(ends).tolist():
            self._close(env, successes[env])

    def end_episodes(self) -> None:
        for env in np.flatnonzero(self._counts > self._firsts).tolist():
            self._close(env, False)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Indices of the buffer. Steps after which the achieved goal still moved come more often."""
        size, moving = len(self._buffer), min(self._moved, len(self._moving))
        draws = rng.integers(size + round((self.settings.moving - 1) * moving), size=count)
        return np.where(draws < size, draws, self._moving[(draws - size) % max(moving, 1)])

    def relabel(self, chain: np.ndarray, exists: np.ndarray, rng: np.random.Generator) -> Relabelled:
        """New goals for the sequences of `ReplayBuffer.follow`."""
        settings, columns, count = self.settings, self._buffer.columns, chain.shape[1]
        envs, numbers, lasts = (columns[name][chain[0]] for name in ("env", "number", "last"))
        later = rng.integers(numbers, np.where(lasts < 0, self._counts[envs], lasts + 1))
        kinds = rng.random(count)
        own = self._order[later % len(self._order), envs]
        goals = columns["achieved"][np.where(kinds < settings.future, own, self.sample(count, rng))]
        changed = kinds < settings.future + settings.others

        where = np.nonzero(exists & changed)
        steps, wanted = chain[where], goals[where[1]]
        paid = self.rewards(columns["achieved"][steps], wanted, self._infos[steps])
        rewards, terminateds = columns["rewards"][chain], columns["terminateds"][chain]
        new_rewards, new_terminateds = rewards.copy(), terminateds & ~columns["ends_at_goal"][chain]
        new_rewards[where] += self._slope * (paid - columns["paid"][steps])
        if self.goals_end:
            new_terminateds[where] |= (
                self.rewards(wanted, wanted, self._infos[steps]) - paid <= self._tolerance
            )
        changed &= ~np.isnan(new_rewards).any(0)
        return Relabelled(
            changed,
            goals,
            np.where(changed, new_rewards, rewards),
            np.where(changed, new_terminateds, terminateds),
        )

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict() | {"reads_info": self.rewards.reads_info, "infos": None}
        if self.rewards.reads_info:
            with suppress(InputError):  # the steps so far then keep their own goals
                state["infos"] = to_bytes(self._infos[: len(self._buffer)].tolist())
        return state | {"order": self._order[: self._counts.max()], "moving": self._moving[: self._moved]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.rewards.reads_info = state["reads_info"]
        infos = from_bytes(state["infos"]) if state["infos"] else []
        for array, saved in (
            (self._order, state["order"]),
            (self._moving, state["moving"]),
            (self._infos, infos),
        ):
            array[: len(saved)] = saved

    @property
    def _slope(self) -> float:
        """How the stored reward follows `compute_reward`, by least squares. A wrapper may scale it."""
        (paid, stored, both), variance = self._pairs.mean, self._pairs.var[0]
        return (both - paid * stored) / variance if variance > 1e-9 * paid**2 else self._reward_weight

    def _close(self, env: int, success: bool) -> None:
        columns, count = self._buffer.columns, self._counts[env]
        numbers = np.arange(max(self._firsts[env], count - len(self._order)), count)
        episode = self._order[numbers % len(self._order), env]
        episode = episode[(columns["env"][episode] == env) & (columns["number"][episode] == numbers)]
        self._firsts[env] = count
        if not len(episode):
            return
        columns["last"][episode], last = count - 1, episode[-1]
        achieved, infos = columns["achieved"][episode], self._infos[episode]
        final = np.broadcast_to(achieved[-1], achieved.shape)
        at_goal = self.rewards(final, final, infos)
        moving = episode[self.rewards(achieved, final, infos) < at_goal]
        self._moving.put(self._moved + np.arange(len(moving)), moving, mode="wrap")
        self._moved += len(moving)
        shortfalls = at_goal - columns["paid"][episode]
        # An episode that had come as near before, and gone on, ended for another reason.
        nearest = (shortfalls[-1] < shortfalls[:-1]).all()
        if columns["terminateds"][last] and nearest and (success or shortfalls[-1] <= 0):
            self._tolerance, columns["ends_at_goal"][last] = max(self._tolerance, shortfalls[-1], 0.0), True
