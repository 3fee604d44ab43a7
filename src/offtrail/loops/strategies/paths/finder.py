"""Spending a share of a run's steps on search, and giving the paths that it finds to the guide."""

import statistics
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from offtrail.core.errors import InputError, Notice, describe_error
from offtrail.core.seeds import derive_seed
from offtrail.core.state import state_keys
from offtrail.core.transitions import Step
from offtrail.envs.generators import keeping_global_generators
from offtrail.envs.restoring.faults import EnvCrash
from offtrail.envs.task import Task
from offtrail.loops.strategies.paths.demos import read_demo
from offtrail.loops.strategies.paths.follower import Follower
from offtrail.loops.strategies.paths.guide import Guide
from offtrail.loops.strategies.paths.route import Route
from offtrail.loops.strategies.paths.settings import PathSettings
from offtrail.loops.strategy import Effect, Files, Host, Notes, Strategy
from offtrail.replay.rollout import Rollout
from offtrail.search import Path, Search
from offtrail.search.calibration import hides_luck
from offtrail.search.records import crash_json
from offtrail.search.steps import StepLog

ENOUGH = 0.5  # the rate of successes or matches from true starts at which search is not worth its steps
IMPROVING = 50  # a path that is new or long gets up to this many times its length in steps, to become better
LONG = 1.25  # beside the median path
KNOWN_PATHS = 2  # that are tried first under a new seed
PLANNED = 10  # cells are sized for a search of this many times `after` steps
MEMORY_SHARE = 0.5  # of max_megabytes, for the states along routes. Any others are replayed


class PathFinder(Strategy):
    """Searches between rollouts. Once the run has started, a fault in that ends only the search."""

    name = "search"
    replayed = ("progress",)
    saved = state_keys(
        "guide", credit="_credit", due_at="_due_at", offered="_offered", found_at="_found_at", seeds="_seeds",
        began="_began", lucky="_lucky", refusal="_refusal", facts="_facts", crash="_crash",
    )  # fmt: skip

    def __init__(self, task: Task, settings: PathSettings, seed: int, threads: int) -> None:
        self._task, self._settings, self._seed, self._threads = task, settings, seed, threads
        self._asked = settings.enabled is True
        self._route_bytes = int(MEMORY_SHARE * settings.max_megabytes * 1e6)
        self._search: Search | None = None
        self._pending: list[Path] = []  # paths that are not routes yet
        self._credit = 0.0  # the steps that search may still take
        self._due_at: int | None = None  # the present seed's steps at which its best path goes to the guide
        self._offered = -np.inf  # the return of the last path that did
        self._seeds = self._found_at = 0
        self._lucky = False  # whether a search's steps repeat the luck of its seed
        self._began: dict[str, Any] = {}  # when the run turned to search, and why
        # Of a search that could not go on: why, its summary, and the text of crash.json.
        self._refusal, self._facts, self._crash = "", dict[str, Any](), ""

    def attach(self, loop: Host) -> None:
        super().attach(loop)
        kind = Follower if self._settings.stall else Guide
        self.guide = kind(self._task, loop, self._settings, derive_seed(self._seed, "starts"))

    def open(self, demos: Sequence[str]) -> None:
        """Before a new run starts, take its demonstrations, and refuse what the user asked for in vain."""
        if not (self._asked or demos):
            return
        try:
            with keeping_global_generators():
                search = self._begin()
                search.stop_attempts()
                with self._counting(search):
                    for name in demos:
                        self._add(search, read_demo(name, self._task, search.restorer), given=True)
        except BaseException as error:
            if isinstance(error, EnvCrash) and not demos:
                self._give_up(error)
                return
            self.close()
            if isinstance(error, InputError) and not demos:
                error.add_note("To train without a search, leave out --search.")
            raise

    def prepare(self) -> None:
        self._credit = min(self._credit, self.loop.budget - self.loop.collector.steps - 1)
        if self._credit > 0 or self._pending:
            with self._guarded():
                while self._credit > 0 or self._pending:
                    self._advance(self._search if self._search and self._search.started else self._begin())
        self.guides = bool(self.guide.routes)

    def override(self, actions: np.ndarray) -> np.ndarray | None:
        return self.guide.override(actions)

    def observe(self, step: Step) -> Effect:
        pay = self.guide.observe(step)
        return Effect({"progress": pay}, pay, self.guide.choose_starts(step), self.guide.failed)

    def relabel(
        self, observations: np.ndarray, next_observations: np.ndarray, notes: Notes, exists: np.ndarray
    ) -> np.ndarray | None:
        """The pay fades in replay too. Under hindsight's other goals it would mislead."""
        paid = self.guide.routes and self.loop.replays_search
        return notes["progress"] * self.guide.pay_share if paid else None

    def learn(self, rollout: Rollout) -> None:
        if self.guide.routes and not self._asked and self._is_stuck:
            self.guide.drop(lambda path: not path.success)  # its return may have been luck
        if share := self._share():
            self._credit += share / (1 - share) * rollout.steps.valid.size
            if not (self._began or self._asked):
                reason = self.loop.progress.failure or "the return had stopped rising"
                self._began = {"began_at": self.loop.collector.steps, "reason": reason}

    def end_episodes(self) -> None:
        self.guide.end_episodes()

    def metrics(self) -> Mapping[str, Any]:
        facts = self._describe()
        along = (
            {"search/paths": facts["paths"], "search/reach": self.guide.reach} if self.guide.routes else {}
        )
        if best := self._search and self._search.record:
            along["search/best_return"] = best.score
        return {"search/steps": facts["steps"]} | along if facts else {}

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
        return super().state_dict() | {
            "search": search,
            "pending": [path.to_state() for path in self._pending],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._pending = [Path(**path) for path in state["pending"]]
        if state["search"] is not None:
            with self._guarded():
                self._search = self._search or self._new_search()
                self._search.load_state_dict(state["search"])

    @property
    def _is_stuck(self) -> bool:
        """The first route has as long to show its worth as the run took to find it."""
        after = 0 if self._asked else self._settings.after
        return self.loop.progress.is_stuck(max(after, 2 * self._found_at))

    def _share(self) -> float:
        """The share of the next steps that goes to search."""
        settings, collector, guide = self._settings, self.loop.collector, self.guide
        returns, goal = [each["score"] for each in collector.recent], self._task.reward_threshold
        done = collector.solved >= ENOUGH or (
            goal is not None and returns and statistics.fmean(returns) >= goal
        )
        if self._refusal or not settings.enabled or done:
            return 0.0
        if guide.routes and guide.match_rate < ENOUGH:
            one_will_do = guide.paths[0].success and self._search and not self._search.starts_vary
            return settings.later_share if self._is_stuck or not one_will_do else 0.0
        if self._asked and not guide.routes:
            return settings.share
        if not self._is_stuck:
            return 0.0
        if self.loop.progress.failure:
            return settings.share
        return 0.0 if self._lucky and not self._asked else settings.later_share

    def _new_search(self) -> Search:
        self.guide.starts.check()
        settings, readings = self._settings, self.loop.collector.maker.observation_codec.readings
        search = Search(
            self._task, derive_seed(self._seed, "search"), settings, threads=self._threads, readings=readings,
            alone=False, budget=PLANNED * settings.after,
        )  # fmt: skip
        search.log = (
            StepLog() if self.loop.replays_search and not settings.stall else None
        )  # they lack the pay
        self.guide.cells = search.cells
        return search

    def _begin(self) -> Search:
        """Start on a new seed with the shortest paths so far. If stuck, start where episodes now fail."""
        search = self._search = self._search or self._new_search()
        guide, search.reserved_bytes = self.guide, self._route_bytes
        with self._counting(search):
            if guide.routes and self._is_stuck and (self._seeds % 2 or not search.starts_vary):
                path, step = guide.hardest()
                search.begin(path.seed, [path.actions[step:]], path.beginning(step))
                self._due_at = IMPROVING * len(path)
            else:
                self._due_at = None
                search.begin(known=sorted(guide.paths, key=len)[:KNOWN_PATHS])
            if not (self._seeds or search.starts_vary):
                search.stop_attempts()
                self._lucky = hides_luck(search.restorer, derive_seed(self._seed, "luck"))
        self._seeds += 1
        return search

    def _advance(self, search: Search) -> None:
        remembers = getattr(self.loop.agent.settings, "memory", "none") != "none"
        search.policy = self._act if self.guide.routes and not remembers else None
        with self._counting(search):
            while self._pending:
                self._add(search, self._pending.pop(0))
            search.advance(int(np.ceil(self._credit)), lambda: self._is_due(search) or self._is_spent(search))
        spent = self._is_spent(search)
        if (spent or self._is_due(search)) and self._is_good(search) and (best := search.best):
            if not self.guide.routes:
                self._credit = 0  # it was earned at the larger share
            with self._counting(search):
                self._add(search, best)
            spent |= bool(best.success)
        if spent:
            search.end()

    def _add(self, search: Search, path: Path, given: bool = False) -> None:
        if not self.guide.routes:
            self._found_at = self.loop.collector.steps
        search.stop_attempts()
        room = self._route_bytes - sum(route.nbytes for route in self.guide.routes.values())
        self.guide.add(Route.along(path, given, search.restorer, search.cells, self.guide.most_states, room))
        self._due_at, self._offered = None, path.score

    def _is_good(self, search: Search) -> bool:
        best = search.record
        return bool(best and self.guide.wants(best) and (best.success or best.score > self._offered))

    def _is_due(self, search: Search) -> bool:
        """Whether there is a good path, and it has had its steps to become better."""
        if not ((best := search.record) and self._is_good(search)):
            return False
        if self._settings.stall:  # one path is learned, so it had better be good
            return bool(best.success or best.score >= (self._task.success_return or np.inf))
        if self._due_at is None:
            paths = self.guide.paths
            usual = best.success and paths and best.length <= LONG * statistics.median(map(len, paths))
            steps = min(IMPROVING * best.length, search.seed_steps) // (1 + len(paths))
            self._due_at = search.seed_steps + (0 if usual else steps)
        return search.seed_steps >= self._due_at

    def _is_spent(self, search: Search) -> bool:
        """Whether the seed has had its steps. A stall at what the policy gets may be one at a lure."""
        known = next(iter(self.guide.routes.values()), None)  # with one success, easier seeds are worth more
        most = IMPROVING * len(known.path) if known and known.path.success else np.inf
        if search.seed_steps >= (self._settings.seed_steps or most):
            return True
        if self._settings.stall and self._settings.seed_steps:
            return False
        best = search.record
        return search.exhausted and not (best and best.success is None and not self.guide.wants(best))

    def _act(self, observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        agent = self.loop.agent
        return agent.exploit(observations, agent.first_states(len(observations)), agent.rng, masks)[0]

    @contextmanager
    def _counting(self, search: Search) -> Iterator[None]:
        """Give the loop the search's steps. What came of copies that prove wrong is not used."""
        before, copied = search.steps, search.restorer.copies
        try:
            yield
        finally:
            explored = None if search.log is None else search.log.take()
            if copied and not search.restorer.copies:
                self.guide.drop()
                for route in self.guide.routes.values():
                    route.states = route.rows = np.zeros(0)
                explored = None
            first = search.steps_to_first_reward and search.steps_to_first_reward - before
            self.loop.take_steps(search.steps - before, None if self._lucky else explored, first)
            self._credit -= search.steps - before

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with keeping_global_generators():
                yield
        except Exception as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        search, self._refusal, self._credit, self._pending = self._search, describe_error(error), 0, []
        self.guide.drop()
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
        cells, paths = search.cells, len(self.guide.routes) + len(self._pending)
        facts = {"restoring": search.restoring, "cell": cells.name, "privileged": cells.privileged}
        return facts | {"steps": search.steps, "seeds": self._seeds, "paths": paths} | self._began
