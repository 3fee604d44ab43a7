"""Starting episodes along routes, and paying for their progress."""

import statistics
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from offtrail.agents.on_policy import OnPolicyAgent
from offtrail.cells.base import Cells, arrays_of
from offtrail.cells.map import ENDING
from offtrail.core.state import Stateful, state_keys
from offtrail.core.transitions import Step
from offtrail.envs.episodes import Outcome
from offtrail.envs.restoring.starts import Starts
from offtrail.envs.task import Task
from offtrail.loops.progress import RARE
from offtrail.loops.strategies.paths.route import Route
from offtrail.loops.strategies.paths.settings import PathSettings
from offtrail.loops.strategy import Host
from offtrail.search.episode import Record
from offtrail.search.paths import Path

SECTIONS = 16  # of a route, each with its own rate of matches
RATE_STEP = 0.2  # how far one episode moves that rate
FLOOR = 0.05  # keeps every section's weight above 0
LAG = 50  # an episode is cut once it has taken this many steps more than twice the path's
TOLERANCE = 0.25  # without a notion of success, a match may fall short by this share of the best path's lead
SHOWN = 0.25  # of an off-policy learner's episodes along a route take the path's own actions to its end
RECENT = 32
NO_TIME_LIMIT = 2**31


@dataclass
class Guided:
    """An open episode along a route. Its steps are counted from the path's first."""

    route: int
    first: int  # the step at which it began
    start: int  # ... and at which the policy takes over
    step: int
    distance: int  # of its last cell that was on the map
    keys: list[int]  # the cells that it has crossed


class Guide(Stateful):
    """Search decides where episodes start, and which way is forward. They have fresh randomness.

    Such episodes are learned from, and count towards no return or success rate. An episode *matches* if it
    succeeds or, where nothing defines success, if its return is near the best path's.

    Attributes:
        routes: By a number that is never used again.
        cells: Those of the search.
        return_threshold: The return that a match must exceed, where nothing defines success.
        most_states: That are copied along a path.
        failed: The envs whose last step is to be learned from as a termination.
    """

    most_states = 48
    failed: np.ndarray | None = None
    saved = state_keys("return_threshold", added="_added", rates="_rates", matches="_matches", rng="_rng")

    def __init__(self, task: Task, loop: Host, settings: PathSettings, seed: int) -> None:
        self._task, self._loop, self._settings, self._rng = task, loop, settings, np.random.default_rng(seed)
        self._collector, self.starts = loop.collector, Starts(task, loop.collector.envs)
        self._on_policy = isinstance(loop.agent, OnPolicyAgent)
        self.routes: dict[int, Route] = {}
        self.cells, self.return_threshold, self._added = Cells(), -np.inf, 0
        self._episodes: dict[int, Guided] = {}  # by env
        self._cut = np.zeros(loop.collector.num_envs, bool)  # the episodes to restart after this step
        self._rates = np.zeros(SECTIONS)
        self._matches: deque[bool] = deque(maxlen=RECENT)  # of episodes from true starts

    @property
    def paths(self) -> list[Path]:
        return [route.path for route in self.routes.values()]

    @property
    def match_rate(self) -> float:
        """The share of recent episodes from true starts that match."""
        return sum(self._matches) / RECENT

    @property
    def pay_share(self) -> float:
        """How much of the pay still counts in replay."""
        return 1 - self.match_rate

    @property
    def reach(self) -> float:
        """The same for starts along the paths, with each section counted alike."""
        return float(self._rates.mean())

    def wants(self, path: Path | Record) -> bool:
        """Whether a path succeeds, or else beats nearly all recent episodes and rivals earlier paths."""
        if path.success is not None:
            return path.success
        returns = sorted(each["score"] for each in self._collector.recent) or [0.0]
        return path.score > max(returns[int((1 - RARE) * (len(returns) - 1))], self.return_threshold)

    def add(self, route: Route) -> None:
        """It takes the place of an earlier search of its seed, and of paths with much lower returns."""
        path = route.path
        if path.success is None:
            usual = statistics.median([each["score"] for each in self._collector.recent] or [0.0])
            if (threshold := path.score - TOLERANCE * abs(path.score - usual)) > self.return_threshold:
                self.return_threshold = threshold
                self._matches.clear()
        self.drop(
            lambda old: old.seed == path.seed or (not old.success and old.score < self.return_threshold)
        )
        surplus = self.paths[: max(0, len(self.routes) + 1 - self._settings.max_paths)]
        self.drop(lambda old: old in surplus)
        self.routes[self._added], self._added = route, self._added + 1

    def drop(self, chosen: Callable[[Path], bool] = lambda path: True) -> None:
        """Give up paths that the search found. An episode along one of them goes on under the policy."""
        self.routes = {key: each for key, each in self.routes.items() if each.given or not chosen(each.path)}
        self._episodes = {env: each for env, each in self._episodes.items() if each.route in self.routes}

    def hardest(self) -> tuple[Path, int]:
        """A path, and the step of it from which episodes now start most often."""
        path = self.paths[self._rng.integers(len(self.routes))]
        return path, int(self._weights().argmax()) * len(path) // SECTIONS

    def override(self, actions: np.ndarray) -> np.ndarray | None:
        """Take the path's actions until the policy takes over."""
        if not (replaying := self._planned()):
            return None
        planned, forced, masks = actions.copy(), np.zeros(len(actions), bool), self._collector.masks
        for env, action in replaying.items():
            planned[env], forced[env] = action, True
        if masks is not None:  # with fresh randomness the path may have become illegal
            forced &= self._loop.agent.action_codec.allows(planned, masks)
        actions[forced] = planned[forced]
        return forced

    def observe(self, step: Step) -> np.ndarray:
        """Follow the episodes on their maps, and give what each env's step earns by its progress."""
        collector, pay = self._collector, np.zeros(len(step.valid), np.float32)
        self._cut[:] = False
        if not self.routes:
            return pay
        ended = {outcome["env"]: outcome for outcome in collector.finished}
        self._matches.extend(self._is_match(each, 0.0) for each in ended.values() if each["counted"])
        keys = self._keys(step)
        for env, episode in list(self._episodes.items()):
            route, outcome = self.routes[episode.route], ended.get(env)
            episode.step += 1
            if episode.step == episode.start and self._on_policy:
                self.starts.refresh(env)
            if keys and not step.terminateds[env]:
                pay[env] = self._move(episode, route, keys[route.level][env])
            lag = 0 if episode.start == len(route.path) else LAG
            if outcome is None and episode.step + episode.start >= 2 * len(route.path) + lag:
                self._cut[env], outcome = True, collector.tally.outcome(env, step, collector.info)
            if outcome is not None:
                self._finish(env, outcome)
        return pay

    def choose_starts(self, step: Step) -> np.ndarray | None:
        """Fewer envs start along a route as more episodes from true starts match."""
        if not self.routes:
            return None
        wanted = self._settings.start_share * len(self._cut) * (1 - self.match_rate)
        due = self._spread(wanted)
        if 0 < wanted < 1 and step.ends[0]:  # too few envs to set one aside
            due[0] = self._rng.random() < wanted
        due[list(self._episodes)] = False
        for env in np.flatnonzero(due).tolist():
            self._start(env)
        if (freed := self._cut & ~due).any():
            self._collector.restart(freed)
        return (due | self._cut) & ~step.ends

    def end_episodes(self) -> None:
        self._episodes = {}

    def state_dict(self) -> dict[str, Any]:
        routes = {key: route.to_state() for key, route in self.routes.items()}
        episodes = {env: asdict(episode) for env, episode in self._episodes.items()}
        return super().state_dict() | {"routes": routes, "episodes": episodes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.routes = {key: Route.from_state(route) for key, route in state["routes"].items()}
        self._episodes = {env: Guided(**episode) for env, episode in state["episodes"].items()}

    def _planned(self) -> dict[int, np.ndarray]:
        """The paths' next actions, for the envs that are to take them."""
        replaying = ((env, each) for env, each in self._episodes.items() if each.step < each.start)
        return {env: self.routes[each.route].path.actions[each.step] for env, each in replaying}

    def _spread(self, wanted: float) -> np.ndarray:
        """A mask of that many envs. They lie apart, as envs differ in their noise."""
        return np.diff(np.arange(len(self._cut) + 1) * int(wanted) // len(self._cut)) > 0

    def _place(self, env: int, state: Any, row: np.ndarray) -> None:
        self._collector.go_on_from(env, row, self.starts.place(env, state, NO_TIME_LIMIT))

    def _prize(self, route: Route) -> float:
        """The route's largest reward, as it is learned from."""
        return self._loop.reward_weight * (1.0 if self._loop.clip_rewards else route.prize)

    def _weights(self) -> np.ndarray:
        """Of the sections: high where episodes fail, and highest if those from the next section match."""
        return (1 + FLOOR - self._rates) * (FLOOR + np.append(self._rates[1:], 1.0))

    def _start(self, env: int) -> None:
        number, weights = int(self._rng.choice(list(self.routes))), self._weights()
        route, shown = self.routes[number], not self._on_policy and self._rng.random() < SHOWN
        section = self._rng.choice(SECTIONS, p=None if shown else weights / weights.sum())
        index = int((section + self._rng.random()) / SECTIONS * len(route.path)) // route.stride
        start, copied = index * route.stride, len(route.states) > 0
        if copied:
            self._place(env, route.states[index], route.rows[index])
        else:
            self._collector.adopt(*self.starts.begin(env, route.path.seed), counted=False)
            if not (start and self._on_policy):  # any other agent learns from the replayed steps too
                self.starts.refresh(env)
        first, start = start * copied, len(route.path) if shown else start
        keys = [int(route.keys[first])]
        self._episodes[env] = Guided(number, first, start, first, route.distance(first), keys)

    def _keys(self, step: Step) -> dict[int, list[int]]:
        """The cells that a step has reached, at each level that a map has. Only the pay needs them."""
        if not (self._settings.pay and self._episodes):
            return {}
        info = arrays_of(self._collector.info, step.ends)
        levels = {route.level for route in self.routes.values()}
        return {level: self.cells.map_keys(step.next_observations, info, level).tolist() for level in levels}

    def _move(self, episode: Guided, route: Route, key: int) -> float:
        """Enter a cell, and give the pay for it. A higher return that the search came upon may be luck."""
        before, episode.distance = episode.distance, route.map.distances.get(key, episode.distance)
        if key != episode.keys[-1]:
            episode.keys.append(key)
        if not (route.given or route.path.success or self._settings.enabled is True):
            return 0.0
        return self._settings.pay * self._prize(route) * (before - episode.distance) / route.distance(0)

    def _finish(self, env: int, outcome: Outcome) -> None:
        episode = self._episodes.pop(env)
        route = self.routes[episode.route]
        if episode.start == len(route.path):  # it says nothing of the policy
            return
        matched = self._is_match(outcome, route.path.rewards[: episode.first].sum())
        if matched and self._settings.pay:
            route.map.add([*episode.keys, ENDING])
        steps = episode.start, min(episode.start + route.stride, len(route.path))
        first, last = (SECTIONS * each // len(route.path) for each in steps)  # a short path has few starts
        sections = slice(first, max(last, first + 1))
        self._rates[sections] += RATE_STEP * (matched - self._rates[sections])

    def _is_match(self, outcome: Outcome, skipped_return: float) -> bool:
        score = outcome["score"] + skipped_return
        if self._task.success_return is not None:
            return bool(score >= self._task.success_return)
        return bool(score > self.return_threshold if outcome["success"] is None else outcome["success"])
