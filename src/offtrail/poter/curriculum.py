"""The controller of PotER: explore, set a goal, learn it, move on."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from offtrail.core.errors import InputError
from offtrail.poter import field
from offtrail.poter import ledger as book
from offtrail.poter.eviction import evict
from offtrail.poter.index import make_slots, restore, snapshot
from offtrail.poter.settings import CurriculumSettings

PHASES = ("explore", "learn", "hold", "frozen", "retired")
DEAD_END_SHARE = 0.1
FEWEST_CELLS_TO_JUDGE = 200


class Change(NamedTuple):
    """The chain now has so many `goals`: one more than before if `added`, else fewer."""

    goals: int
    added: bool


class Progress(NamedTuple):
    """What one vector step meant for the goals, as arrays [env].

    Attributes:
        stages: How many goals the episode had reached before the step.
        next_stages: ... and after it.
        rewards: What the goals paid.
        cells: The key of the cell entered; `NOWHERE` on a death, which reaches no goal.
        since: In episodes that count towards the next goal, the steps since the last goal; else -1.
        change: How the chain changed after this step, if it did.
    """

    stages: np.ndarray
    next_stages: np.ndarray
    rewards: np.ndarray
    cells: np.ndarray
    since: np.ndarray
    change: Change | None


class Curriculum:
    """One chain of goals for `num_envs` envs. It sees only the keys of cells, and never an env or agent."""

    def __init__(self, settings: CurriculumSettings | None = None, num_envs: int = 1, seed: int = 0) -> None:
        self.settings = settings = settings or CurriculumSettings()
        self.d_o = 1 if settings.influence is None else settings.influence
        self.ledger = book.new_ledger(settings, num_envs, self.d_o)
        self._run = self.ledger.run[0]
        self._rng = np.random.default_rng(seed)
        self._rounds = self._dropped = 0

    @property
    def goals(self) -> np.ndarray:
        """The keys of the goals, in order."""
        return self.ledger.goals[: self._run["goals"]].copy()

    @property
    def cells(self) -> np.ndarray:
        """The records of the known cells; see `ledger.CELL`."""
        return self.ledger.cells[: self._run["cells"]]

    @property
    def phase(self) -> str:
        return PHASES[self._run["phase"]]

    @property
    def stages(self) -> np.ndarray:
        """How many goals each env's episode has reached."""
        return self.ledger.walkers["stage"].copy()

    @property
    def exploring(self) -> np.ndarray:
        """The envs that are past the last goal while the next one is sought."""
        return (self.stages == self._run["goals"]) & (self._run["phase"] == book.EXPLORE)

    def begin(self, keys: np.ndarray, places: np.ndarray, mask: np.ndarray) -> None:
        """Start episodes where `mask` is true, in the cells `keys` [env], drawn at `places` [env, 2]."""
        book.begin_all(
            self.ledger, np.array(keys, np.int64), np.array(places, np.int64), np.array(mask, bool)
        )

    def step(
        self,
        keys: np.ndarray,
        places: np.ndarray,
        rewards: np.ndarray,
        died: np.ndarray,
        solved: np.ndarray,
        ends: np.ndarray,
        valid: np.ndarray,
    ) -> Progress:
        """Follow a vector step into the cells `keys`. Call `begin` when an env's next episode starts."""
        stages, walkers = self.stages, self.ledger.walkers
        flags = np.array([valid, died, solved, ends], bool)
        keys = np.array(keys, np.int64)
        book.advance_all(self.ledger, keys, np.array(places, np.int64), np.array(rewards, np.float64), flags)
        after, since = self.stages, np.where(valid & (walkers["ticket"] >= 0), walkers["since"], -1)
        keys[flags[1]] = book.NOWHERE
        paid = (after - stages) * self.settings.goal_reward
        return Progress(stages, after, paid, keys, since, self.decide(bool(flags[3].any())))

    def decide(self, episode_ended: bool = True) -> Change | None:
        """Take the decision that is due, if any. Returns how the chain changed."""
        if self._run["cells"] == len(self.ledger.cells) and self._run["phase"] < book.FROZEN:
            evict(self.ledger, self._chain())
        before = int(self._run["goals"])
        match book.decision_due(self.ledger) if episode_ended else book.NOTHING:
            case book.NOTHING:
                return None
            case book.CHOOSE:
                self._choose()
            case book.GIVE_UP:
                self._back_out(self._chain()[-1])
            case book.MOVE_ON:
                full = before >= min(self.settings.max_goals, self.settings.max_cells // 2)
                self._run["final"] = full or self.cells["ends"][self._chain()[-1]].any()
                self._enter(book.HOLD if self._run["final"] else book.EXPLORE)
            case book.PAUSE:
                self._enter(book.HOLD)
            case book.GO_ON:
                self._enter(book.LEARN if before else book.EXPLORE)
        count = int(self._run["goals"])
        return None if count == before else Change(count, count > before)

    def relabel(self, stages: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What stored steps mean under the present goals: stages [time + 1, n] and goal rewards [time, n].

        The steps began at `stages` [n], and entered `cells` [time, n] as `Progress` gave them.
        """
        goals, path = self.goals, np.empty((len(cells) + 1, len(stages)), np.int64)
        path[0] = np.minimum(stages, len(goals))
        book.follow(goals, np.ascontiguousarray(cells), path)
        return path, np.diff(path, axis=0) * self.settings.goal_reward

    def retire(self) -> None:
        """Switch PotER off for good: no goal pays, and every stage is 0."""
        self._enter(book.RETIRED)
        self.ledger.walkers["stage"] = 0

    def freeze(self, goals: np.ndarray) -> None:
        """Only follow these goals from now on, as an evaluation must."""
        self.ledger.goals[: len(goals)], self._run["goals"] = np.asarray(goals), len(goals)
        self._enter(book.FROZEN)
        self.ledger.walkers["stage"] = np.minimum(self.stages, len(goals))

    def metrics(self) -> dict[str, float]:
        figures = {"goals": self._run["goals"], "cells": self._run["cells"], "rounds": self._rounds}
        figures |= {"dropped": self._dropped, "exploring": self.phase == "explore"}
        return {f"poter/{name}": float(value) for name, value in figures.items()}

    def _chain(self) -> list[np.ndarray]:
        """The indices of the starts, and then that of each goal."""
        keys = self.cells["key"]
        return [np.flatnonzero(self.cells["start"]), *(np.flatnonzero(keys == goal) for goal in self.goals)]

    def _choose(self) -> None:
        cells, chain, settings = self.cells, self._chain(), self.settings
        successors, visitors = self.ledger.successors[: len(cells)], self.ledger.visitors[: len(cells)]
        self._rounds += 1
        if self._rounds == 1:
            _check_that_cells_repeat(cells["visits"])
        from_start, from_anchor = (
            field.distances(successors, chain[0]),
            field.distances(successors, chain[-1]),
        )
        if self.ledger.rewarded.any():
            allowed = (visitors & self.ledger.rewarded).any(1)
        else:  # a goal must lie further from the start than the one before
            allowed = from_start > from_start[chain[-1]].max(initial=0)
        allowed &= ~cells["banned"] & ~np.isin(cells["key"], self.goals)
        terms = cells["visits"], from_anchor, cells["to_death"]
        weights = settings.attraction, settings.repulsion
        goal = field.choose_goal(*terms, self.d_o, *weights, allowed=allowed, rng=self._rng)
        if goal is not None:
            pull = np.where(allowed, field.potential(*terms, 0, *weights), 0).clip(0)
            cells["potential"] = np.maximum(cells["potential"], pull / pull.max())
            self.ledger.goals[self._run["goals"]] = cells["key"][goal]
            self._run["goals"] += 1
            self._enter(book.LEARN)
        elif len(chain) == 1:
            cells["banned"] = False
            self._enter(book.EXPLORE)
        elif not cells["visits"].any():  # the last goal has been forgotten, so nothing was explored
            self._enter(book.LEARN)
        else:  # a dead end
            episodes = np.bitwise_count(visitors).sum(1)
            self._back_out(episodes >= DEAD_END_SHARE * episodes[chain[-1]])

    def _back_out(self, where: np.ndarray) -> None:
        """Ban these cells, and drop the banned goals at the end of the chain."""
        banned, chain = self.cells["banned"], self._chain()
        banned[where] = True
        while len(chain) > 1 and banned[chain[-1]].all():
            chain.pop()
            self._dropped += 1
        self._run["goals"] = len(chain) - 1
        self.ledger.walkers["stage"] = np.minimum(self.stages, len(chain) - 1)
        self._enter(book.EXPLORE)

    def _enter(self, phase: int) -> None:
        """Begin a phase. Episodes under way play on, but count for nothing in it."""
        ledger, run = self.ledger, self._run
        run["phase"], run["version"] = phase, run["version"] + 1
        run["issued"] = run["returned"] = run["attempts"] = 0
        self.cells["visits"] = ledger.visitors[: run["cells"]] = ledger.rewarded[:] = ledger.reached[:] = 0
        ledger.walkers["ticket"] = ledger.walkers["since"] = -1

    def state_dict(self) -> dict[str, Any]:
        used = dict.fromkeys(("cells", "successors", "visitors"), len(self.cells))
        arrays = {
            name: array[: used.get(name)] for name, array in self.ledger._asdict().items() if name != "slots"
        }
        return {
            "ledger": {name: snapshot(array) for name, array in arrays.items()},
            "rng": self._rng.bit_generator.state,
            "counts": (self._rounds, self._dropped),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        ledger, saved = book.new_ledger(self.settings, len(self.stages), self.d_o), state["ledger"]
        sized = ("rewarded", "goals", "trails", "solved")
        if len(saved["successors"]) > len(ledger.cells) or any(
            tuple(saved[name].shape) != getattr(ledger, name).shape for name in sized
        ):
            raise InputError(
                "This state comes from a curriculum with other settings or another number of envs."
            )
        for name, array in saved.items():
            restore(getattr(ledger, name), array)
        self.ledger = ledger._replace(slots=make_slots(ledger.cells, int(ledger.run["cells"][0])))
        self._run = self.ledger.run[0]
        self._rng.bit_generator.state = state["rng"]
        self._rounds, self._dropped = state["counts"]


def _check_that_cells_repeat(visits: np.ndarray) -> None:
    seen, once = np.count_nonzero(visits), np.count_nonzero(visits == 1)
    if seen < FEWEST_CELLS_TO_JUDGE or once <= seen / 2:
        return
    message = (
        f"Of the {seen:,} cells in PotER's first round, {once / seen:.0%} were seen only once, so goals "
        "would be hard to find again. Make the cells coarser with curriculum.cell, or lower curriculum.bins."
    )
    if once > 0.85 * seen:
        raise InputError(message)
    warnings.warn(message, stacklevel=2)
