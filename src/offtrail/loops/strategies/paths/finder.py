"""Spending a share of a run's steps on search, under one reset seed after another."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from offtrail.core.errors import InputError
from offtrail.core.state import state_keys
from offtrail.core.transitions import Step
from offtrail.envs.task import Task
from offtrail.loops.strategies.coverage import CoverageLog
from offtrail.loops.strategies.paths.backward import BackwardCurriculum
from offtrail.loops.strategies.paths.settings import PathSettings
from offtrail.loops.strategies.paths.trigger import Trigger
from offtrail.loops.strategy import Host, Strategy
from offtrail.replay.rollout import Rollout
from offtrail.search import Search

ENOUGH = 0.5  # the rate of matches from true starts at which further paths are not worth their steps
SHORTENING = 100  # a path that is new or long gets this many times its length in steps, to become shorter
LONG = 1.25  # beside the median path
LEAST_ATTEMPT = 200_000  # an automatic search may take this many steps to find a path, or as the run has had
KNOWN_PATHS = 2  # that are tried first under a new seed


class PathFinder(Strategy):
    """Searches between rollouts, and offers the best path of each seed to the curriculum.

    An automatic search that finds nothing rests for as long as the run has lasted, then may go on.
    """

    name = "search"
    saved = state_keys(
        trigger="_trigger", credit="_credit", solved_at="_solved_at", stop_at="_stop_at",
        rest_until="_rest_until", refusal="_refusal", seeds="_seeds",
    )  # fmt: skip

    def __init__(
        self,
        task: Task,
        settings: PathSettings,
        curriculum: BackwardCurriculum,
        seed: int,
        threads: int,
        log: CoverageLog,
    ) -> None:
        self._task, self._settings, self._curriculum = task, settings, curriculum
        self._seed, self._threads, self._log = seed, threads, log
        self._trigger = Trigger(task, settings.after // 3)
        self._search: Search | None = None
        self._credit = 0.0  # the steps that search may still take
        self._solved_at: int | None = None  # the present seed's steps at its first success
        self._stop_at, self._rest_until, self._seeds = 0, settings.after, 0
        self._refusal = ""  # why an automatic search is impossible

    def attach(self, loop: Host) -> None:
        super().attach(loop)
        if self._settings.enabled is True:  # an env that cannot be searched is refused before the run starts
            self._begin()
            self._stop_at = loop.budget // 2

    def observe(self, step: Step) -> None:
        self._trigger.observe(self.loop.collector)

    def learn(self, rollout: Rollout) -> None:
        steps = rollout.steps
        self._trigger.observe_rewards(steps.rewards[~steps.ends])
        if share := self._share():
            self._credit += share / (1 - share) * steps.valid.size

    def prepare(self) -> None:
        self._credit = min(self._credit, self.loop.budget - self.loop.collector.steps - 1)
        try:
            if self._credit > 0 and self._search is None:
                self._begin()
            while self._credit > 0 and self._search is not None:
                self._advance(self._search)
        except InputError as error:
            if self._settings.enabled is True:
                raise
            self._refusal, self._credit = str(error), 0
            self.close()
            self._search = self._search if self._seeds else None

    def nuisance_bytes(self) -> np.ndarray:
        """Where a packed observation holds what the search found to be clocks or noise."""
        return np.zeros(0, np.int64) if self._search is None else self._search.cells.nuisance_bytes()

    def metrics(self) -> Mapping[str, Any]:
        return {} if self._search is None else {"search/steps": self._search.steps}

    def summary(self) -> Mapping[str, Any]:
        refusal = {"search_refusal": self._refusal or None}
        if (search := self._search) is None:
            return {"search": None} | refusal
        facts = {
            "restoring": search.restoring,
            "cell": search.cells.name,
            "privileged": search.cells.privileged,
        }
        counts = {"steps": search.steps, "seeds": self._seeds, "paths": len(self._curriculum.paths)}
        return {"search": facts | counts} | refusal

    def close(self) -> None:
        if self._search is not None:
            self._search.close()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"search": self._search and self._search.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if state["search"] is not None:
            self._search = self._search or self._new_search()
            self._search.load_state_dict(state["search"])

    def _share(self) -> float:
        """The share of the next steps that goes to search."""
        settings, collector, paths = self._settings, self.loop.collector, self._curriculum.paths
        if self._refusal:
            return 0.0
        if paths and self._curriculum.match_rate < ENOUGH:
            return settings.later_share * (1 - self._curriculum.transfer)
        if paths and paths[0].success:
            return 0.0
        if collector.steps < self._stop_at:
            return settings.share if settings.enabled is True or collector.solved < ENOUGH else 0.0
        if collector.steps >= self._rest_until and self._trigger.is_due(collector):
            self._stop_at = collector.steps + max(LEAST_ATTEMPT, collector.steps)
            self._rest_until = 2 * self._stop_at
            return settings.share
        return 0.0

    def _new_search(self) -> Search:
        readings = self.loop.collector.maker.observation_codec.readings
        return Search(self._task, self._seed, self._settings, threads=self._threads, readings=readings)

    def _begin(self) -> None:
        """Start on a new seed, with the shortest paths so far to try first."""
        search = self._search = self._search or self._new_search()
        before = search.steps
        try:
            search.begin(known=sorted(self._curriculum.paths, key=len)[:KNOWN_PATHS])
        finally:
            self._count(search.steps - before)
        self._solved_at, self._seeds = None, self._seeds + 1

    def _advance(self, search: Search) -> None:
        before, had_paths = search.steps, bool(self._curriculum.paths)
        search.policy = self._act if had_paths and not self.loop.agent.first_states(1).size else None
        try:
            search.advance(int(np.ceil(self._credit)), lambda: self._is_done(search))
        finally:
            self._count(search.steps - before)
        if (first := search.steps_to_first_reward) is not None and (coverage := self._log.coverage):
            step = self.loop.collector.steps - search.steps + first
            coverage.steps_to_first_reward = coverage.steps_to_first_reward or step
        done = self._is_done(search)
        last_chance = self.loop.collector.steps >= self._stop_at and not had_paths
        if search.best and (done or last_chance) and self._curriculum.offer(search.best) and not had_paths:
            self._credit = 0  # it was earned at the larger share
        if done:
            self._begin()

    def _is_done(self, search: Search) -> bool:
        """Whether the present seed has had its steps."""
        if search.solved:
            self._solved_at = self._solved_at or search.seed_steps
            length, paths = len(search.best or ()), self._curriculum.paths
            if paths and length <= LONG * self._curriculum.typical_length:
                return True
            return search.seed_steps >= self._solved_at + SHORTENING * length / (1 + len(paths))
        return search.dry or search.seed_steps >= (self._settings.seed_steps or np.inf)

    def _act(self, observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        agent = self.loop.agent
        return agent.exploit(observations, agent.first_states(len(observations)), agent.rng, masks)[0]

    def _count(self, steps: int) -> None:
        self.loop.collector.steps += steps
        self._credit -= steps
