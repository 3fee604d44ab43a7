"""Learning a path that is too long to be matched whole, a few moves at a time."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from offtrail.cells.base import NOWHERE, arrays_of
from offtrail.cells.map import ENDING, Map
from offtrail.core.errors import InputError
from offtrail.core.transitions import Step
from offtrail.loops.strategies.paths.guide import SHOWN, Guide
from offtrail.loops.strategies.paths.places import Places, Start
from offtrail.loops.strategies.paths.route import Route
from offtrail.search.paths import Path

MOVE_PAY, DEATH_COST = 0.05, 2.0  # in the path's largest rewards
CARE = 4  # the power of the reach by which that cost grows
MOST_MOVES = 12  # that one step is paid or charged for
SIGHTINGS = 3  # after which a move is on the map
OWN_SHARE, NEXT_LIFE = 0.7, 0.25  # of starts, those at the policy's states; of deaths, those played on from
KEEP, SURVIVAL = 0.25, 15  # the share of new places at which the state is copied, and the steps it must live
SHOWN_STEPS = 24


@dataclass
class Attempt:
    """An open episode. One from a true start begins on no cell, and is `whole`."""

    whole: bool = True
    skipped: float = 0.0  # the return before its start
    revived: bool = False  # its moves are not for the map, which would take the revival for a shortcut
    died_at: int | None = None  # the distance at which an earlier life ended
    key: int = NOWHERE  # its last cell
    away: int = 0  # the steps since it left that
    distance: int | None = None  # of its last cell that was on the map
    best: int = 0  # the least since its start or its last death
    idle: int = 0  # steps since then
    step: int = 0  # of the path, whose actions it takes until `shown`
    shown: int = 0
    copied: Any = None  # a `Start` that is kept once it has lived long enough
    lived: int = 0


class Follower(Guide):
    """Every episode is paid for its moves on the latest route's map, whose distances are in steps.

    A death ends what is learned from, and `stall` steps without getting nearer cut the episode. Standing
    still for good costs as much as a death, or the agent would stand before each danger. Both costs grow
    with `reach`, so that it first tries the dangers, and then takes care. Arriving pays as much as going on
    for good would.

    A prize that the path missed puts an episode in cells that are not on the map. They borrow the distance
    of a cell at the same place, so it is led on.
    """

    most_states, pay_share = 512, 1.0

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._attempts: dict[int, Attempt] = {}
        self._places, self._sightings = Places(0), Counter[tuple[int, int, int]]()
        self._at_place: dict[tuple[int, int], set[int]] = {}  # the map's cells that episodes have met there
        self._lenders: dict[int, int] = {}  # for a cell off the map, the last whose distance it borrowed

    @property
    def _route(self) -> Route:
        return self.routes[max(self.routes)]

    @property
    def reach(self) -> float:
        return 1 - float(self._places.failures(self._route.distance(0)).mean())

    def add(self, route: Route) -> None:
        if not len(route.states):
            raise InputError("search.stall needs an env whose states can be copied, within max_megabytes.")
        keys = [*route.keys.tolist(), ENDING]
        steps, route.map = np.flatnonzero(np.array(keys) != NOWHERE), Map()
        for after, before in pairwise(steps[::-1].tolist()):
            route.map.add_move(keys[before], keys[after], after - before)
        route.keys = np.array(keys)[
            steps[np.maximum(steps.searchsorted(range(len(route.path)), "right") - 1, 0)]
        ]
        super().add(route)
        self._attempts, self._places, self._sightings = {}, Places(route.distance(0)), Counter()
        self._at_place, self._lenders = {}, {}

    def hardest(self) -> tuple[Path, int]:
        distance = 1 + int(self._places.weights(self._route.distance(0)).argmax())
        return self._route.path, self._path_start(distance) * self._route.stride

    def observe(self, step: Step) -> np.ndarray:
        collector, pay = self._collector, np.zeros(len(step.valid), np.float32)
        self._cut[:], self.failed = bool(self.routes), np.zeros(len(pay), bool)
        if not self.routes:
            return pay
        route, ended = self._route, {outcome["env"]: outcome for outcome in collector.finished}
        rows, info = step.next_observations, arrays_of(collector.info, step.ends)
        keys, places = self.cells.map_keys(rows, info, route.level).tolist(), self.cells.places(rows, info)
        deaths = self._task.died(step.rewards, step.terminateds, step.truncateds, collector.info)
        cost, stall, stopped = DEATH_COST * self.reach**CARE, self._settings.stall or 0, []
        gamma = self._loop.agent.settings.gamma
        for env, attempt in list(self._attempts.items()):
            attempt.step, attempt.idle, attempt.lived = attempt.step + 1, attempt.idle + 1, attempt.lived + 1
            score = attempt.skipped + (ended[env]["score"] if env in ended else collector.tally.scores[env])
            arrived = bool(ended[env]["success"]) if env in ended else False
            arrived |= score >= route.path.score > 0 and not route.path.ended
            if not (deaths[env] or env in ended):
                pay[env] = self._move_on(env, attempt, keys[env], tuple(places[env].tolist()))
            idling = 2 * (1 - gamma) * (2 * attempt.idle > stall)
            pay[env] += MOVE_PAY / (1 - gamma) if arrived else -cost * (idling + deaths[env])
            self.failed[env], over = arrived or deaths[env], arrived or attempt.idle >= stall
            if (over or deaths[env]) and attempt.distance is not None and attempt.step > attempt.shown:
                self._places.passed(attempt.best, 0) if arrived else self._places.failed(attempt.best)
            if over or env in ended or (deaths[env] and not self._goes_on(attempt)):
                del self._attempts[env]
                if attempt.whole and env not in ended:
                    stopped.append(collector.tally.outcome(env, step, collector.info))
            elif deaths[env]:
                died_at = attempt.died_at if attempt.distance is None else attempt.distance
                self._attempts[env] = Attempt(attempt.whole, attempt.skipped, True, died_at)
        self._cut[list(self._attempts)] = False
        collector.finish(stopped)
        self._matches.extend(
            self._is_match(each, 0.0) for each in (*ended.values(), *stopped) if each["counted"]
        )
        return pay * self._settings.pay * self._prize(route)

    def choose_starts(self, step: Step) -> np.ndarray | None:
        if not self._cut.any():
            return None
        along = self._spread(self._settings.start_share * len(self._cut))
        for env in np.flatnonzero(self._cut).tolist():
            self._attempts[env] = self._begin(env) if along[env] else Attempt()
        if (freed := self._cut & ~along & ~step.ends).any():
            self._collector.restart(freed)
        return self._cut & ~step.ends

    def end_episodes(self) -> None:
        self._attempts = {}

    def state_dict(self) -> dict[str, Any]:
        attempts = {
            env: {**vars(each), "copied": each.copied and (*each.copied,)}
            for env, each in self._attempts.items()
        }
        sightings = np.array([(*move, count) for move, count in self._sightings.items()], np.int64)
        met = np.array([(*place, key) for place, keys in self._at_place.items() for key in keys], np.int64)
        own = {"attempts": attempts, "places": self._places.state_dict(), "sightings": sightings, "met": met}
        return super().state_dict() | own | {"lenders": np.array(list(self._lenders.items()), np.int64)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._attempts = {env: Attempt(**attempt) for env, attempt in state["attempts"].items()}
        self._sightings = Counter({(a, b, c): count for a, b, c, count in state["sightings"].tolist()})
        self._places.load_state_dict(state["places"])
        self._at_place, self._lenders = {}, dict(state["lenders"].tolist())
        for x, y, key in state["met"].tolist():
            self._at_place.setdefault((x, y), set()).add(key)

    def _planned(self) -> dict[int, np.ndarray]:
        showing = {env: each.step for env, each in self._attempts.items() if each.step < each.shown}
        return {env: self._route.path.actions[step] for env, step in showing.items()} if self.routes else {}

    def _goes_on(self, attempt: Attempt) -> bool:
        return attempt.whole or self._rng.random() < NEXT_LIFE

    def _move_on(self, env: int, attempt: Attempt, key: int, place: tuple[int, int]) -> float:
        """Take in a step that the agent survived, and give its pay."""
        known = self._route.map
        if attempt.copied and attempt.lived >= SURVIVAL:
            start, attempt.copied = Start(*attempt.copied), None
            self._places.own(start.distance).append(start)
        move, attempt.away = (attempt.key, key, attempt.away + 1), (attempt.away + 1) * (key == NOWHERE)
        if key in (NOWHERE, attempt.key):
            return 0.0
        if attempt.key != NOWHERE and not attempt.revived:
            self._sightings[move] += 1
            if self._sightings[move] == SIGHTINGS:
                known.add_move(*move)
        before = None if attempt.distance is None else known.distances.get(attempt.key, attempt.distance)
        distance = self._distance(key, place, before, attempt.died_at)
        attempt.key, attempt.distance = key, before if distance is None else distance
        if attempt.distance is None:
            return 0.0
        if before is None:
            attempt.best, attempt.idle = attempt.distance, 0
            return 0.0
        if attempt.distance < attempt.best and distance is not None:
            if attempt.step > attempt.shown:
                self._places.passed(attempt.best, attempt.distance)
            attempt.best, attempt.idle = attempt.distance, 0
            if not attempt.copied and self._rng.random() < KEEP:
                collector = self._collector
                row, score = collector.maker.observations[env, None].copy(), collector.tally.scores[env]
                state = self.starts.copy(env, collector.masks)
                attempt.copied = Start(state, row, key, attempt.skipped + float(score), distance)
                attempt.lived = 0
        return MOVE_PAY * max(-MOST_MOVES, min(before - attempt.distance, MOST_MOVES))

    def _distance(
        self, key: int, place: tuple[int, int], last: int | None, died_at: int | None
    ) -> int | None:
        """A cell's own distance, or else the least at its place that is within a step of the last one.

        A new life has no last one. It takes what the cell borrowed before, or the least near the death's.
        """
        distances = self._route.map.distances
        if key in distances:
            if min(place) >= 0:
                self._at_place.setdefault(place, set()).add(key)
            return distances[key]
        near, reach = (died_at, self._settings.stall or 0) if last is None else (last, MOST_MOVES)
        others = (
            each
            for each in self._at_place.get(place, ())
            if near is not None and abs(distances[each] - near) <= reach
        )
        lender = self._lenders.get(key) if last is None else None
        if lender is None and (lender := min(others, key=distances.__getitem__, default=None)) is None:
            return None
        self._lenders[key] = lender
        return distances[lender]

    def _path_start(self, distance: int) -> int:
        """The index of one of the route's states that are nearest before this distance."""
        route = self._route
        gaps = np.array([route.map.distances[key] for key in route.keys[:: route.stride].tolist()]) - distance
        return int(self._rng.choice(np.flatnonzero(gaps == gaps[gaps >= 0].min())))

    def _begin(self, env: int) -> Attempt:
        route, step, shown = self._route, 0, 0
        weights = self._places.weights(route.distance(0))
        distance = 1 + int(self._rng.choice(len(weights), p=weights))
        if (own := self._places.own(distance)) and self._rng.random() < OWN_SHARE:
            start = own[self._rng.integers(len(own))]
        else:
            index = self._path_start(distance)
            step = index * route.stride
            score = float(route.path.rewards[:step].sum())
            start = Start(
                route.states[index], route.rows[index], int(route.keys[step]), score, route.distance(step)
            )
            if not self._on_policy and self._rng.random() < SHOWN:
                shown = min(step + SHOWN_STEPS, len(route.path))
        self._place(env, start.state, start.row)
        distance = route.map.distances.get(start.key, start.distance)
        # The start may be in no cell, so its first move is not one for the map.
        return Attempt(False, start.score, distance=distance, best=distance, step=step, shown=shown)
