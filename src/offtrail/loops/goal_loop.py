"""The off-policy loop for tasks with goals."""

from contextlib import ExitStack
from typing import Any

import numpy as np

from offtrail.core.errors import InputError
from offtrail.core.state import state_keys
from offtrail.envs.goals import NO_GOALS, GoalRewards, Goals, compute_reward_of, own_infos
from offtrail.envs.task import Task
from offtrail.loops.base import Taken
from offtrail.loops.hindsight import Hindsight
from offtrail.loops.hindsight_settings import HindsightSettings
from offtrail.loops.off_policy import OffPolicyLoop
from offtrail.loops.own_goals import OwnGoals
from offtrail.loops.waypoints import SAMPLE, Waypoints
from offtrail.replay.rollout import Rollout

SHOWN_TO_MOMENTS = 32  # of the replayed observations in each draw, as new goals may lie outside the task's


class GoalLoop(OffPolicyLoop):
    """It replays steps with goals that were achieved, and sets goals of its own where the task's are far."""

    replays_search = False  # hindsight needs whole episodes
    saved = OffPolicyLoop.saved | state_keys("hindsight", own_goals="_own_goals", cost="_cost")

    def __init__(self, *args: Any, settings: HindsightSettings, task: Task, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        collector, self._opened = self.collector, ExitStack()
        compute_reward = self._opened.enter_context(compute_reward_of(collector.envs))
        if task.goal_places is None or compute_reward is None:
            self.close()
            raise InputError(NO_GOALS)
        self._cost = 0.0  # the largest of a step
        goals, rewards = Goals(self.env_codec, task.goal_places), GoalRewards(compute_reward)
        self.hindsight = Hindsight(
            settings, goals, rewards, self.buffer, collector.num_envs, self.reward_weight
        )
        self._own_goals = OwnGoals(settings.own_goals, goals, rewards, collector.maker.observations)
        self._waypoints = Waypoints() if settings.progress else None
        if self._waypoints is not None:
            self.saved = self.saved | state_keys(waypoints="_waypoints")  # type: ignore[misc]

    def close(self) -> None:
        with self._opened:
            super().close()

    @property
    def _bonus_weight(self) -> float:
        """A fixed weight is a share of what the goal is worth for each step.

        A prize that ends the episode is spread over the horizon, or the agent would rather go on exploring.
        """
        share = 1 - self.agent.settings.gamma if self.hindsight.goals_end else 1
        worth = max(self._cost, share * self._largest_reward) or 1
        return super()._bonus_weight * (worth if self.bonus and self.bonus.beta != "auto" else 1)

    def _note_rewards(self, rewards: np.ndarray) -> None:
        super()._note_rewards(rewards)
        self._cost = max(self._cost, -float(rewards.min()))

    def _explore(self) -> Taken:
        collector, taken = self.collector, super()._explore()
        step, successes = taken.step, np.zeros(collector.num_envs, bool)
        kept = self.hindsight.rewards.reads_info or not len(self.buffer)
        infos = own_infos(collector.info, step.ends) if kept else np.empty(collector.num_envs, object)
        for outcome in collector.finished:
            successes[outcome["env"]] = outcome["success"]
        taken.notes.update(infos=infos, successes=successes)
        self._own_goals.follow(step.next_observations, infos)
        if (starting := (step.ends | ~step.valid) & ~collector.maker.filler).any() and len(self.buffer):
            achieved = self.buffer.columns["achieved"][: len(self.buffer)]
            collector.leave_out(
                self._own_goals.begin(starting, collector.maker.observations, achieved, self.agent.rng)
            )
        return taken

    def _choose(self) -> np.ndarray:
        rows = self._own_goals.shown(self.collector.maker.observations)
        return self.actor.choose(rows, self.collector.masks, self.actor.rng)

    def _columns(self, rollout: Rollout) -> dict[str, np.ndarray]:
        return super()._columns(rollout) | self.hindsight.columns(rollout.steps, rollout.notes["infos"])

    def _added(self, rollout: Rollout, t: int, indices: np.ndarray) -> None:
        super()._added(rollout, t, indices)
        ends = rollout.steps.terminateds[t] | rollout.steps.truncateds[t]
        self.hindsight.add(indices, ends, rollout.notes["infos"][t], rollout.notes["successes"][t])

    def _sample(self, count: int) -> np.ndarray:
        return self.hindsight.sample(count, self.agent.rng)

    def _outcomes(
        self, before: np.ndarray, chain: np.ndarray, exists: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """It gives `before` the new goals, and shortens `exists` where one of them ends the episode."""
        changed, goals, rewards, terminateds = self.hindsight.relabel(chain, exists, self.agent.rng)
        exists[1:] &= ~np.logical_or.accumulate(terminateds[:-1])
        after = super()._outcomes(before, chain, exists)[0]
        for rows in (before, after):
            self.hindsight.goals.write(rows, changed, goals)
        self._note_rewards(rewards)
        if self._waypoints is not None:
            rewards[0] += self.hindsight.settings.progress * self._gains(self._waypoints, before, after)
        self.agent.inputs.update(before[:SHOWN_TO_MOMENTS])
        return after, rewards, terminateds

    def _gains(self, waypoints: Waypoints, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """The distance that each of these moves gained on the way to its goal."""
        goals, buffer = self.hindsight.goals, self.buffer
        if buffer.added >= waypoints.due:
            sample = self.agent.rng.integers(len(buffer), size=min(len(buffer), SAMPLE))
            left, reached = goals.achieved(buffer.observations(sample)), buffer.columns["achieved"][sample]
            waypoints.draw(_vectors(left), _vectors(reached), buffer.added)
        return waypoints.gain(
            *map(_vectors, (goals.achieved(before), goals.achieved(after), goals.desired(before)))
        )

    def _end_episodes(self) -> None:
        super()._end_episodes()
        self.hindsight.end_episodes()
        self._own_goals.end_episodes()


def _vectors(goals: np.ndarray) -> np.ndarray:
    return goals.reshape(len(goals), -1).astype(float)
