"""The search of one episode: everything that `reset(seed=seed)` can lead to."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from offtrail.cells.base import NOWHERE, Cells
from offtrail.core.errors import InputError
from offtrail.core.state import Stateful, state_keys
from offtrail.core.transitions import Step
from offtrail.envs.restoring.faults import EnvCrash, NotCopyable
from offtrail.envs.restoring.restorers import Reached, Restorer
from offtrail.envs.task import Task
from offtrail.kernels.hashing import hash_rows
from offtrail.search import explorers, selection
from offtrail.search.archive import Archive, CopyArchive, listed, unlisted
from offtrail.search.calibration import check_copy
from offtrail.search.paths import ROOT, Path, PathTree
from offtrail.search.settings import SearchSettings
from offtrail.search.steps import StepLog
from offtrail.search.walks import FIRST, Walk, flagged, succeeded

Policy = Callable[[np.ndarray, np.ndarray | None], np.ndarray]
"""From packed observations [n, width], and action masks [n, features] or None, to packed actions."""

PATIENCE = 12  # in cells crossed
SHORTENING_SHARE = 0.25  # of the steps after a prize is found, about the share that goes to shortcuts
POLICY_SHARE, POLICY_NOISE = 0.5, 0.1  # the attempts that follow a policy, and their steps that do not
UNBOUNDED_ACTION = 2.0  # how far random actions reach where a Box has no bound
_START = NOWHERE + 1  # the key of a first state that is in no cell


class Record(NamedTuple):
    """The figures of the best path. They change with every reward, and its actions are seldom needed."""

    score: float
    length: int
    success: bool | None
    ended: bool

    def outranks(self, other: "Record") -> bool:
        """Success comes first, then the return, then brevity."""
        gain = selection.exceeds(self.score, other.score) - selection.exceeds(other.score, self.score)
        return (bool(self.success), gain, other.length) > (bool(other.success), 0, self.length)


class EpisodeSearch(Stateful):
    """Each explorer returns to a drawn entry and explores from it, until that attempt finds nothing.

    Args:
        log: Is given every step that the explorers take. They then get fresh randomness with each copy.
        start: The beginning of an episode under this seed, from whose end it explores.

    Attributes:
        record: Of the best path that has ended, succeeded or has a positive return; None while there is none.
        rewarded: Whether any step has paid a positive reward.
        paths_improved: How often that path has changed.
    """

    saved = state_keys(
        *("archive", "tree", "rewarded", "paths_improved"),
        **{name: f"_{name}" for name in ("rng", "explorers", "rules", "actions", "scripts", "known", "rows")},
        **{name: f"_{name}" for name in ("best_node", "shortening_steps")},
    )

    def __init__(
        self,
        task: Task,
        restorer: Restorer,
        cells: Cells,
        settings: SearchSettings,
        seed: int,
        rng_seed: int,
        log: StepLog | None = None,
        start: Path | None = None,
    ) -> None:
        self._task, self._restorer, self._cells, self.seed, self._log = task, restorer, cells, seed, log
        self._rng, self._copies = np.random.default_rng(rng_seed), restorer.copies
        count, codec = restorer.num_envs, restorer.action_codec
        self._everyone, self._no_masks = np.arange(count), np.zeros((count, 0), bool)
        self._explorers, self._rules = np.zeros(count, explorers.EXPLORER), self._make_rules(settings)
        self._bounds = _action_bounds(codec)
        self._actions = np.zeros((count, codec.width), np.float32)
        self._scripts = np.zeros((count, 0, codec.width), np.float32)
        self._known: list[np.ndarray] = []
        self._reseeds = np.zeros(count, np.int64)  # since the last step
        self._rows = np.zeros((count, restorer.observation_codec.width), np.uint8)  # for a policy or log
        self._running = self._everyone[:0]
        self.tree = PathTree(codec.width)
        self.record: Record | None = None
        self.rewarded, self.paths_improved = False, 0
        self._best_node, self._shortening_steps = np.array([ROOT]), 0.0

        start = start or Path(seed, self._actions[:0], np.zeros(0))
        first = restorer.replay(self._everyone, seed, [self._actions[:0]] * count)
        if len(start):
            first = Walk(restorer, seed, start.actions, start.reseeds).last
        width = self._rows.shape[1] * (log is not None)
        self.archive = _make_archive(self._states(FIRST, first.rows[:1]), width, settings, count, rng_seed)
        self._totals = self.archive.store.totals[0]
        self.archive.store.step_cost[0] = settings.step_cost
        self._totals["varies"] = self._copies  # a longer path costs nothing to return to
        key, region = (int(values[0]) for values in cells.locate(first.rows, first.info))
        key = _START if key == NOWHERE else key
        selection.offer_one(self.archive.store, key, region, start.score, len(start))
        self.archive.entries["node"] = self.tree.add(start)
        self._keep(np.array([(index, 0) for index in range(len(self.archive))]), self._everyone, first)

    @property
    def best(self) -> Path | None:
        record = self.record
        return record and self._path(int(self._best_node[0]), record.success, record.ended)

    def stop_attempts(self) -> None:
        """Give up the open attempts, as their envs have been put to another use."""
        self._explorers["running"], self._running = False, self._everyone[:0]

    def try_first(self, paths: Sequence[np.ndarray]) -> None:
        """Take these packed actions from the reset before anything else, and explore on from their ends."""
        self._known += [np.asarray(actions, np.float32) for actions in paths if len(actions)]

    def step(self, policy: Policy | None) -> None:
        """Start new attempts where they are due, and take one step in every one."""
        count = len(self._explorers)
        self.archive.make_room(2 * count)
        if self.tree.size + count > len(self.tree.nodes):
            self.tree.compact(self.archive.entries["node"], self._explorers["node"], self._best_node)
        # Envs that replay in other processes start together, so that they do not wait for each other.
        if len(self._running) <= (count // 2 if self._restorer.parallel and not self._copies else count - 1):
            self._rules["guided"] = POLICY_SHARE * (policy is not None)
            self._start_attempts(np.flatnonzero(~self._explorers["running"]))
        which, store, masks = self._running, self.archive.store, self._restorer.masks
        arguments = store, self._explorers, self._rules, which
        legal = self._no_masks if masks is None else masks
        explorers.act(*arguments, self._bounds, legal, self._scripts, self._actions)
        if policy is not None:
            self._follow(policy)
        try:
            step = self._restorer.step(which, self._actions[which])
        except EnvCrash as crash:
            raise crash.after(self.seed, self._actions_of) from None
        if logged := self._log is not None and self.archive.rows.size > 0:
            taken = Step(self._rows[which], self._actions[which], *step[1:4], step.rows.copy(), which >= 0)
            self._log.add(which, self._explorers["age"][which], taken, self._restorer.masks)
        if logged or policy is not None:
            self._rows[which] = step.rows
        deaths = np.asarray(self._task.died(*step[1:]), bool)
        outcome = *self._cells.locate(step.rows, step.info), step.rewards, step.terminateds | step.truncateds
        tree = self.tree
        kept, notable, finished = explorers.record(
            *arguments, self._actions, (*outcome, deaths), tree.nodes, tree.actions, tree.size
        )
        tree.nodes["reseed"][tree.size : tree.size + len(which)] = self._reseeds[which]
        self._reseeds[:] = 0
        tree.size += len(which)
        self._shortening_steps += SHORTENING_SHARE * len(which) * bool(self._totals["shortens"])
        if len(kept):
            self._keep(kept, which, step)
        for position in notable.tolist() + flagged(self._task, step):
            self._consider(which[position], position, step)
        if finished:
            self._running = np.flatnonzero(self._explorers["running"])

    def deepest(self) -> Path:
        """The longest of the shortest paths in the archive."""
        return self._path(int(self.archive.entries["node"][self._deepest()]))

    def map(self) -> tuple[np.ndarray, np.ndarray]:
        """The cells that have a place, as (x, y, fewest steps) [n, 3], and the best path's places.

        The path keeps its last place wherever it is in no cell.
        """
        entries = self.archive.entries
        places = np.stack([entries["x"], entries["y"], entries["length"]], 1)
        placed = np.flatnonzero(places[:, 0] >= 0)
        node = entries["node"][self._deepest()] if self.record is None else self._best_node[0]
        indices = dict(zip(self.archive.store.keys[placed].tolist(), placed.tolist(), strict=True))
        trail = placed[:1].tolist()
        for key in self.tree.keys(int(node)).tolist() if trail else ():
            trail.append(indices.get(key, trail[-1]))
        return places[placed], places[trail, :2]

    def check_copies(self) -> None:
        """Compare the deepest entry's state with a replay of it. Raises `NotCopyable` if they differ."""
        interrupted, state = self._restorer.copy(FIRST), self.archive.items[[self._deepest()]]
        check_copy(self._restorer, self.deepest(), state, self._rng)
        self._restorer.set(FIRST, interrupted)

    def state_dict(self) -> dict[str, Any]:
        states, best = None, self.best
        if self._copies and len(self._running):
            with suppress(NotCopyable):
                states = listed(self._restorer.copy(self._everyone))
        return super().state_dict() | {"best": best and best.to_state(), "envs": states}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Envs whose state was not copied replay their open attempts."""
        super().load_state_dict(state)
        best = None if state["best"] is None else Path(**state["best"])
        self.record = None if best is None else Record(best.score, len(best), best.success, best.ended)
        self._running = which = np.flatnonzero(self._explorers["running"])
        if state["envs"] is not None:
            self._restorer.set(self._everyone, unlisted(state["envs"]))
        elif len(which):
            self._restorer.replay(which, self.seed, list(map(self._actions_of, which.tolist())))

    def _actions_of(self, i: int) -> np.ndarray:
        return self.tree.path(int(self._explorers["node"][i]))[0]

    def _deepest(self) -> int:
        entries = self.archive.entries
        return int(np.argmax(entries["length"] * (entries["kind"] == selection.SHORTEST)))

    def _make_rules(self, settings: SearchSettings) -> np.ndarray:
        rules, sizes = np.zeros(1, explorers.RULES), self._restorer.action_codec.sizes
        rules["steps_per_cell"], rules["discrete"] = self._cells.steps_per_cell, bool(sizes)
        rules["tracked"] = sizes[0] if len(sizes) == 1 and sizes[0] <= explorers.MOST_TRACKED_ACTIONS else 0
        rules["patience"] = settings.patience or PATIENCE * self._cells.steps_per_cell
        rules["shortcuts"], rules["best"] = 1, np.finfo(float).tiny
        return rules

    def _start_attempts(self, which: np.ndarray) -> None:
        indices = explorers.begin(self.archive.store, self._explorers, self._rules, which, -1)
        for j, i in enumerate(which.tolist()):
            if self._copies and not self._known and self._shortening_steps <= 0:
                break
            indices[j] = self._give_script(i, int(indices[j]))
        states = self.archive.items[indices]
        if self.archive.rows.size:
            self._rows[which] = self.archive.rows[indices]
        if self._copies:
            self._restorer.set(which, states)
            if self._log is not None:  # steps that are learned from may not repeat the luck of a state
                self._reseeds[which] = self._rng.integers(1, 2**30, len(which))
                self._restorer.reseed(which, self._reseeds[which].tolist())
        else:
            self._replay(which, indices, states)
        self._running = self._everyone

    def _give_script(self, i: int, index: int) -> int:
        """Have explorer i try a known path or a shortcut if one is due. Returns the entry where it starts."""
        if self._known:
            return self._begin_script(i, 0, self._known.pop(0)[::-1], NOWHERE)
        explorer, arrived = self._explorers[i], self._rules["shortcuts"][0]
        if self._shortening_steps > 0 and (best := self.record) is not None:
            goal, target = (int(self._best_node[0]), best.length, best.score), NOWHERE
            chance = self._rng.choice([1.0, 0.3, 3 / best.length])
            self._shortening_steps -= best.length / 2
        elif not self._copies and self._rng.random() < max(arrived, 0.2):
            goal, target = (explorer["node"], explorer["length"], explorer["score"]), explorer["key"]
            chance = 1.0
        else:
            return index
        start, nodes = explorers.shortcut(self.archive.store, self.tree.nodes, *goal, chance)
        if start < 0 and target == NOWHERE:  # the best path has nothing to cut, so look beside it
            key = int(self._rng.choice(self.tree.keys(goal[0])))
            start = selection.find(self.archive.store, key)
        return index if start < 0 else self._begin_script(i, start, self.tree.actions[nodes], target)

    def _begin_script(self, i: int, index: int, backwards: np.ndarray, target: int) -> int:
        explorers.begin(self.archive.store, self._explorers, self._rules, self._everyone[i : i + 1], index)
        if (missing := len(backwards) - self._scripts.shape[1]) > 0:
            self._scripts = np.pad(self._scripts, ((0, 0), (0, missing), (0, 0)))
        self._scripts[i, : len(backwards)] = backwards
        self._explorers["script"][i], self._explorers["target"][i] = len(backwards), target
        return index

    def _replay(self, which: np.ndarray, indices: np.ndarray, expected: np.ndarray) -> None:
        entries = self.archive.entries[indices]
        paths = [self.tree.path(node)[0] for node in entries["node"].tolist()]
        reached = self._restorer.replay(which, self.seed, paths)
        self._shortening_steps += SHORTENING_SHARE * entries["length"].sum() * bool(self._totals["shortens"])
        same = (hash_rows(reached.rows) == expected) & (reached.rewards == entries["score"])
        for j in np.flatnonzero(~same | reached.terminateds):
            difference = f"a path of {len(paths[j])} steps came out differently"
            raise self._restorer.not_repeatable(difference, self.seed, paths[j])

    def _follow(self, policy: Policy) -> None:
        """Let the policy act in its attempts. Their first step is always a random one."""
        attempts = self._explorers
        asked = attempts["running"] & attempts["guided"] & (attempts["script"] == 0) & (attempts["age"] > 0)
        if len(which := np.flatnonzero(asked & (self._rng.random(len(attempts)) >= POLICY_NOISE))):
            masks = self._restorer.masks
            actions = policy(self._rows[which], None if masks is None else masks[which])
            self._actions[which] = np.reshape(actions, (len(which), -1))

    def _states(self, which: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """What an entry holds: a copy of the state, or a hash of the observation to check replays with."""
        return self._restorer.copy(which) if self._copies else hash_rows(rows)

    def _keep(self, kept: np.ndarray, which: np.ndarray, step: Reached) -> None:
        """Store the states of the visits that `kept` lists. A later row replaces an earlier one."""
        indices, positions = kept.T
        distinct = np.flatnonzero(np.bincount(positions))
        states = self._states(which[distinct], step.rows[distinct])
        self.archive.put(indices, states[distinct.searchsorted(positions)])
        if self.archive.rows.size:
            self.archive.rows[indices] = step.rows[positions]
        entries, places = self.archive.store.entries, self._cells.places(step.rows, step.info)
        entries["x"][indices], entries["y"][indices] = places[positions].T
        entries["rank"][indices] = self._cells.ranks(step.rows, step.info)[positions]

    def _consider(self, i: int, position: int, step: Reached) -> None:
        """Make explorer i's path the best one, if it is."""
        node, length, score = (self._explorers[name][i].item() for name in ("node", "length", "score"))
        terminated, reward = bool(step.terminateds[position]), float(step.rewards[position])
        ended = terminated or bool(step.truncateds[position])
        success = succeeded(self._task, step, position, score, length)
        self.rewarded |= reward > 0
        record = Record(score, length, success, ended)
        if self.record is None or record.outranks(self.record):
            self.record, self._best_node[0] = record, node
            self._rules["best"] = max(score, self._rules["best"][0])
            self._totals["shortens"] = bool(success or (success is None and terminated and reward > 0))
            self.paths_improved += 1

    def _path(self, node: int, success: bool | None = None, ended: bool = False) -> Path:
        actions, rewards = self.tree.path(node)
        actions = actions.astype(self._restorer.action_codec.dtype)
        return Path(self.seed, actions, rewards, success, ended, self.tree.reseeds(node))


def _action_bounds(codec: Any) -> np.ndarray:
    """The range [2, width] of random actions: a Box's bounds, or 0 and each entry's number of choices."""
    if not codec.continuous:
        if max(codec.sizes) > 2**24:
            raise InputError(f"A search takes up to {2**24:,} choices of action, not {max(codec.sizes):,}.")
        return np.array([[0] * codec.width, codec.sizes], float)
    low, high = np.where(np.isfinite(bounds := codec.bounds()), bounds, np.nan)
    low = np.where(np.isnan(low), np.nan_to_num(high, nan=UNBOUNDED_ACTION) - 2 * UNBOUNDED_ACTION, low)
    return np.array([low, np.where(np.isnan(high), low + 2 * UNBOUNDED_ACTION, high)], float)


def _make_archive(
    like: np.ndarray, width: int, settings: SearchSettings, explorers: int, seed: int
) -> Archive:
    """For states that are rows of one size, or else objects, whose sizes it adds up as they come."""
    most_bytes, rows = int(settings.max_megabytes * 1e6), like.dtype != object
    limit = min(settings.max_cells, most_bytes // max(like.nbytes + width if rows else 2 * width, 1))
    if limit < max(16, 4 * explorers):
        raise InputError(
            f"The archive would hold only {limit} entries, too few for {explorers} explorers. "
            "Raise search.max_cells or search.max_megabytes, or lower search.explorers."
        )
    if rows:
        return Archive(limit, seed, like, width)
    return CopyArchive(limit, seed, most_bytes - limit * width, width)
