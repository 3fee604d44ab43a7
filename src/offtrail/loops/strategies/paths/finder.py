"""Spending a share of a run's steps on search, under one reset seed after another."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from offtrail.core.errors import InputError, Notice, describe_error
from offtrail.core.state import state_keys
from offtrail.core.transitions import Step
from offtrail.envs.restoring.faults import EnvCrash
from offtrail.envs.restoring.generators import keeping_global_generators
from offtrail.envs.task import Task
from offtrail.loops.strategies.coverage import CoverageLog
from offtrail.loops.strategies.paths.backward import BackwardCurriculum
from offtrail.loops.strategies.paths.settings import PathSettings
from offtrail.loops.strategies.paths.trigger import STANDARD_ERRORS, Trigger
from offtrail.loops.strategies.rarity import rarely_rewarded
from offtrail.loops.strategy import Files, Host, Strategy
from offtrail.replay.rollout import Rollout
from offtrail.search import Path, Search
from offtrail.search.episode import Record
from offtrail.search.records import crash_json

ENOUGH = 0.5  # the rate of matches from true starts at which further paths are not worth their steps
SHORTENING = 100  # a path that is new or long gets this many times its length in steps, to become shorter
LONG = 1.25  # beside the median path
KNOWN_PATHS = 2  # that are tried first under a new seed
TRIALS = 8  # other seeds, under which a path has to beat the policy to be proven


class PathFinder(Strategy):
    """Searches between rollouts, and gives the best path of each seed to the curriculum.

    An automatic search comes in short attempts with long rests. Whatever goes wrong in a search once the run
    has started ends only the search.
    """

    name = "search"
    saved = state_keys(
        trigger="_trigger", credit="_credit", solved_at="_solved_at", stop_at="_stop_at",
        rest_until="_rest_until", refusal="_refusal", seeds="_seeds", facts="_facts", crash="_crash",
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
        self._asked = settings.enabled is True
        self._trigger = Trigger(task, settings.after // 3)
        self._search: Search | None = None
        self._credit = 0.0  # the steps that search may still take
        self._solved_at: int | None = None  # the present seed's steps at its first success
        self._stop_at, self._rest_until, self._seeds = 0, settings.after, 0
        # Of a search that could not go on: why, its summary, and the text of crash.json.
        self._refusal, self._facts, self._crash = "", dict[str, Any](), ""

    def attach(self, loop: Host) -> None:
        super().attach(loop)
        if self._asked:  # an env that cannot be searched is refused before the run starts
            try:
                with keeping_global_generators():
                    self._begin()
            except EnvCrash as crash:
                self._give_up(crash)
            except BaseException as error:
                self.close()
                if isinstance(error, InputError):
                    error.add_note("To train without a search, leave out --search.")
                raise
            self._stop_at = loop.budget // 2

    def observe(self, step: Step) -> None:
        self._trigger.observe(self.loop.collector)

    def learn(self, rollout: Rollout) -> None:
        steps, curriculum = rollout.steps, self._curriculum
        self._trigger.observe_rewards(steps.rewards[~steps.ends])
        if curriculum.paths and not curriculum.proven and not self._is_worth_starts(curriculum.paths[0]):
            curriculum.forget()
        if share := self._share():
            self._credit += share / (1 - share) * steps.valid.size
            left = self._stop_at - self.loop.collector.steps
            if not curriculum.paths and self._credit + steps.valid.size >= left:  # it ends within the search
                self._credit = min(self._credit, left)
                self._stop_at -= left - int(self._credit)

    def prepare(self) -> None:
        self._credit = min(self._credit, self.loop.budget - self.loop.collector.steps - 1)
        if self._credit > 0 or self._curriculum.lacks_states:
            with self._guarded():
                self._curriculum.copy_states()
                if self._search is None and self._credit > 0:
                    self._begin()
                while self._credit > 0 and self._search is not None:
                    self._advance(self._search)

    def nuisance_bytes(self) -> np.ndarray:
        """Where a packed observation holds what the search found to be clocks or noise."""
        return np.zeros(0, np.int64) if self._search is None else self._search.cells.nuisance_bytes()

    def metrics(self) -> Mapping[str, Any]:
        facts = self._describe()
        return {"search/steps": facts["steps"]} if facts else {}

    def summary(self) -> Mapping[str, Any]:
        return {"search": self._describe() or None, "search_refusal": self._refusal or None}

    def files(self) -> Files:
        return {"crash.json": lambda file: file.write(self._crash.encode())} if self._crash else {}

    def close(self) -> None:
        if self._search is not None:
            self._search.close()

    def state_dict(self) -> dict[str, Any]:
        search = None
        with self._guarded():
            search = self._search and self._search.state_dict()
        return super().state_dict() | {"search": search}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict({"facts": {}, "crash": ""} | state)
        if state["search"] is None:
            self.close()
            self._search, self._curriculum.copies = None, False
            return
        with self._guarded():
            self._search = self._search or self._new_search()
            self._search.load_state_dict(state["search"])
            self._curriculum.copies = self._search.restorer.copies

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with keeping_global_generators():
                yield
        except Exception as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        search, self._refusal, self._credit = self._search, describe_error(error), 0
        self._curriculum.copies = False
        if not self._curriculum.proven:
            self._curriculum.forget()
        self._facts, self._search = self._describe() if self._seeds else {}, None
        if search is not None:
            with suppress(Exception):
                search.close()
            if isinstance(error, EnvCrash):
                with keeping_global_generators():
                    self._crash = crash_json(self._task, search.restorer.action_codec, error)
                self._refusal = f"The env crashed, and crash.json has the way there. {error}"
        if self._asked:
            warnings.warn(f"Training goes on without search. {self._refusal}", Notice, stacklevel=2)

    def _describe(self) -> dict[str, Any]:
        if (search := self._search) is None:
            return dict(self._facts)
        cells, paths = search.cells, len(self._curriculum.paths)
        facts = {"restoring": search.restoring, "cell": cells.name, "privileged": cells.privileged}
        return facts | {"steps": search.steps, "seeds": self._seeds, "paths": paths}

    def _share(self) -> float:
        """The share of the next steps that goes to search."""
        settings, collector, curriculum = self._settings, self.loop.collector, self._curriculum
        if self._refusal:
            return 0.0
        if curriculum.paths and curriculum.match_rate < ENOUGH:
            useful = self._asked or curriculum.beats_policy or (self._search and self._search.starts_vary)
            return settings.later_share * (1 - curriculum.transfer) if useful else 0.0
        if curriculum.paths and curriculum.paths[0].success:
            return 0.0
        if collector.steps < self._stop_at:
            return settings.share if self._asked or collector.solved < ENOUGH else 0.0
        if collector.steps >= self._rest_until and self._trigger.is_due(collector):
            steps = collector.steps
            self._stop_after(
                max(settings.after, steps // 4) if self._is_failing else max(settings.after // 2, steps // 10)
            )
            return settings.share
        return 0.0

    @property
    def _is_failing(self) -> bool:
        """Any other learner may have finished, so it gets shorter attempts and longer rests."""
        recent = self.loop.collector.recent
        return self._has_learned_nothing or any(each["success"] is False for each in recent)

    @property
    def _has_learned_nothing(self) -> bool:
        return not self._trigger.improved_at and rarely_rewarded(self.loop.collector)

    def _stop_after(self, steps: int) -> None:
        self._stop_at = self.loop.collector.steps + steps
        self._rest_until = (2 if self._is_failing else 4) * self._stop_at

    def _is_worth_starts(self, path: Path) -> bool:
        """Whether to start along a path that may owe all to its seed: only if there is nothing to lose."""
        return bool(path.success) or (
            not self._curriculum.proven and (self._asked or self._has_learned_nothing)
        )

    def _new_search(self) -> Search:
        self._curriculum.starts.check()
        readings = self.loop.collector.maker.observation_codec.readings
        return Search(
            self._task, self._seed, self._settings, threads=self._threads, readings=readings, alone=False
        )

    def _begin(self) -> None:
        """Start on a new seed, with the shortest paths so far to try first."""
        search = self._search = self._search or self._new_search()
        search.end()
        search.reserved_bytes = self._curriculum.copy_states()
        with self._counting(search):
            search.begin(known=sorted(self._curriculum.paths, key=len)[:KNOWN_PATHS])
        self._solved_at, self._seeds = None, self._seeds + 1

    def _advance(self, search: Search) -> None:
        had_paths = bool(self._curriculum.paths)
        search.policy = self._act if had_paths and not self.loop.agent.first_states(1).size else None
        with self._counting(search):
            search.advance(int(np.ceil(self._credit)), lambda: self._is_done(search))
        if (first := search.steps_to_first_reward) is not None and (coverage := self._log.coverage):
            step = self.loop.collector.steps - search.steps + first
            coverage.steps_to_first_reward = coverage.steps_to_first_reward or step
        done = self._is_done(search)
        last_chance = self.loop.collector.steps >= self._stop_at and not had_paths
        if (done or last_chance) and (best := search.best):
            added = self._offer(search, best)
            if added and not had_paths:
                self._credit = 0  # it was earned at the larger share
            elif done and not (self._asked or had_paths or best.success is False):
                self._credit = 0  # the best that this seed has is no better than the policy
                self._stop_after(0)
            done |= added
        if done:
            self._begin()

    def _offer(self, search: Search, path: Path) -> bool:
        """Give the curriculum a path, if it beats the policy. Returns whether it does."""
        if not self._curriculum.wants(path):
            return False
        proven = None
        if self._settings.clone_updates or not path.success:  # else a trial would change nothing
            with self._counting(search):
                results = search.try_out(path, TRIALS)
            recent = self.loop.collector.recent
            policy = (
                self.loop.collector.solved if path.success else np.mean([each["score"] for each in recent])
            )
            if results.mean() - STANDARD_ERRORS * results.std(ddof=1) / TRIALS**0.5 > policy:
                proven = float(results.mean())
        if proven is None and not self._is_worth_starts(path):
            return False
        self._curriculum.add(path, proven)
        return True

    def _is_done(self, search: Search) -> bool:
        """Whether the present seed has had its steps."""
        if search.record and search.solved:
            self._solved_at = self._solved_at or search.seed_steps
            length, paths = search.record.length, self._curriculum.paths
            if paths and length <= LONG * self._curriculum.typical_length:
                return True
            return search.seed_steps >= self._solved_at + SHORTENING * length / (1 + len(paths))
        if search.seed_steps >= (self._settings.seed_steps or np.inf):
            return True
        # What the policy already gets may be a lure, so a stall there does not end the seed.
        best = search.record
        return search.dry and not (best and best.success is None and self._is_lure(best))

    def _is_lure(self, best: Record) -> bool:
        return not (self._asked or self._curriculum.paths or self._curriculum.wants(best))

    def _act(self, observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        agent = self.loop.agent
        return agent.exploit(observations, agent.first_states(len(observations)), agent.rng, masks)[0]

    @contextmanager
    def _counting(self, search: Search) -> Iterator[None]:
        """Count the search's steps, and have the curriculum restore as it does."""
        before = search.steps
        try:
            yield
        finally:
            self.loop.collector.steps += search.steps - before
            self._credit -= search.steps - before
            if self._curriculum.copies != search.restorer.copies:
                self._curriculum.forget()  # paths that were found through wrong copies may be wrong
                self._curriculum.copies = search.restorer.copies
