"""The controller of PotER: explore, set a goal, learn it, move on."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from offtrail.cells.base import NOWHERE
from offtrail.core.errors import InputError
from offtrail.core.migration.poter import upgrade_curriculum
from offtrail.core.state import Stateful, fill, snapshot, state_keys
from offtrail.kernels.hash_table import make_slots
from offtrail.poter import field, tracking
from offtrail.poter.eviction import evict
from offtrail.poter.settings import CurriculumSettings

PHASES = ("explore", "learn", "hold", "frozen", "retired")
DEAD_END_SHARE = 0.1
FEWEST_CELLS_TO_CHECK = 200


class Change(NamedTuple):
    """The chain now has so many `goals`: one more than before if `added`, else fewer."""

    goals: int
    added: bool


class GoalProgress(NamedTuple):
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


class Curriculum(Stateful):
    """One chain of goals for `num_envs` envs. It sees only the keys of cells, and never an env or agent."""

    saved = state_keys(rng="_rng", rounds="_rounds", dropped="_dropped")

    def __init__(self, settings: CurriculumSettings | None = None, num_envs: int = 1, seed: int = 0) -> None:
        self.settings = settings = settings or CurriculumSettings()
        self.d_o = 1 if settings.influence is None else settings.influence
        self.state = tracking.new_state(settings, num_envs, self.d_o)
        self._status = self.state.status[0]
        self._rng = np.random.default_rng(seed)
        self._rounds = self._dropped = 0

    @property
    def goals(self) -> np.ndarray:
        """The keys of the goals, in order."""
        return self.state.goals[: self._status["goals"]].copy()

    @property
    def cells(self) -> np.ndarray:
        """The records of the known cells; see `tracking.CELL`."""
        return self.state.cells[: self._status["cells"]]

    @property
    def phase(self) -> str:
        return PHASES[self._status["phase"]]

    @property
    def stages(self) -> np.ndarray:
        """How many goals each env's episode has reached."""
        return self.state.episodes["stage"].copy()

    @property
    def exploring(self) -> np.ndarray:
        """The envs that are past the last goal while the next one is sought."""
        return (self.stages == self._status["goals"]) & (self._status["phase"] == tracking.EXPLORE)

    def begin(self, keys: np.ndarray, places: np.ndarray, mask: np.ndarray) -> None:
        """Start episodes where `mask` is true, in the cells `keys` [env], drawn at `places` [env, 2]."""
        tracking.begin_all(
            self.state, np.array(keys, np.int64), np.array(places, np.int64), np.array(mask, bool)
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
    ) -> GoalProgress:
        """Follow a vector step into the cells `keys`. Call `begin` when an env's next episode starts."""
        stages, episodes = self.stages, self.state.episodes
        flags = np.array([valid, died, solved, ends], bool)
        keys = np.array(keys, np.int64)
        tracking.advance_all(
            self.state, keys, np.array(places, np.int64), np.array(rewards, np.float64), flags
        )
        after, since = self.stages, np.where(valid & (episodes["index"] >= 0), episodes["since"], -1)
        keys[flags[1]] = NOWHERE
        goal_rewards = (after - stages) * self.settings.goal_reward
        return GoalProgress(stages, after, goal_rewards, keys, since, self.decide(bool(flags[3].any())))

    def decide(self, episode_ended: bool = True) -> Change | None:
        """Take the decision that is due, if any. Returns how the chain changed."""
        if self._status["cells"] == len(self.state.cells) and self._status["phase"] < tracking.FROZEN:
            evict(self.state, self._chain())
        before = int(self._status["goals"])
        match tracking.decision_due(self.state) if episode_ended else tracking.NOTHING:
            case tracking.NOTHING:
                return None
            case tracking.CHOOSE_GOAL:
                self._choose_goal()
            case tracking.DROP_GOAL:
                self._backtrack(self._chain()[-1])
            case tracking.NEXT_ROUND:
                full = before >= min(self.settings.max_goals, self.settings.max_cells // 2)
                self._status["final"] = full or self.cells["ends"][self._chain()[-1]].any()
                self._begin_phase(tracking.HOLD if self._status["final"] else tracking.EXPLORE)
            case tracking.PAUSE:
                self._begin_phase(tracking.HOLD)
            case tracking.RESUME:
                self._begin_phase(tracking.LEARN if before else tracking.EXPLORE)
        count = int(self._status["goals"])
        return None if count == before else Change(count, count > before)

    def relabel(self, stages: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What stored steps mean under the present goals: stages [time + 1, n] and goal rewards [time, n].

        The steps began at `stages` [n], and entered `cells` [time, n] as `GoalProgress` gave them.
        """
        goals, path = self.goals, np.empty((len(cells) + 1, len(stages)), np.int64)
        path[0] = np.minimum(stages, len(goals))
        tracking.fill_stages(goals, np.ascontiguousarray(cells), path)
        return path, np.diff(path, axis=0) * self.settings.goal_reward

    def retire(self) -> None:
        """Switch PotER off for good: no goal pays, and every stage is 0."""
        self._begin_phase(tracking.RETIRED)
        self.state.episodes["stage"] = 0

    def freeze(self, goals: np.ndarray) -> None:
        """Only follow these goals from now on, as an evaluation must."""
        self.state.goals[: len(goals)], self._status["goals"] = np.asarray(goals), len(goals)
        self._begin_phase(tracking.FROZEN)
        self.state.episodes["stage"] = np.minimum(self.stages, len(goals))

    def metrics(self) -> dict[str, float]:
        values = {"goals": self._status["goals"], "cells": self._status["cells"], "rounds": self._rounds}
        values |= {"dropped": self._dropped, "exploring": self.phase == "explore"}
        return {f"poter/{name}": float(value) for name, value in values.items()}

    def _chain(self) -> list[np.ndarray]:
        """The indices of the starts, and then that of each goal."""
        keys = self.cells["key"]
        return [np.flatnonzero(self.cells["start"]), *(np.flatnonzero(keys == goal) for goal in self.goals)]

    def _choose_goal(self) -> None:
        cells, chain, settings = self.cells, self._chain(), self.settings
        successors, visitors = self.state.successors[: len(cells)], self.state.visitors[: len(cells)]
        self._rounds += 1
        if self._rounds == 1:
            _check_that_cells_repeat(cells["visits"])
        from_start, from_anchor = (
            field.distances(successors, chain[0]),
            field.distances(successors, chain[-1]),
        )
        if self.state.rewarded.any():
            allowed = (visitors & self.state.rewarded).any(1)
        else:  # a goal must lie further from the start than the one before
            allowed = from_start > from_start[chain[-1]].max(initial=0)
        allowed &= ~cells["banned"] & ~np.isin(cells["key"], self.goals)
        terms = cells["visits"], from_anchor, cells["to_death"]
        weights = settings.attraction, settings.repulsion
        goal = field.choose_goal(*terms, self.d_o, *weights, allowed=allowed, rng=self._rng)
        if goal is not None:
            potential = np.where(allowed, field.potential(*terms, 0, *weights), 0).clip(0)
            cells["potential"] = np.maximum(cells["potential"], potential / potential.max())
            self.state.goals[self._status["goals"]] = cells["key"][goal]
            self._status["goals"] += 1
            self._begin_phase(tracking.LEARN)
        elif len(chain) == 1:
            cells["banned"] = False
            self._begin_phase(tracking.EXPLORE)
        elif not cells["visits"].any():  # the last goal has been forgotten, so nothing was explored
            self._begin_phase(tracking.LEARN)
        else:  # a dead end
            episodes = np.bitwise_count(visitors).sum(1)
            self._backtrack(episodes >= DEAD_END_SHARE * episodes[chain[-1]])

    def _backtrack(self, where: np.ndarray) -> None:
        """Ban these cells, and drop the banned goals at the end of the chain."""
        banned, chain = self.cells["banned"], self._chain()
        banned[where] = True
        while len(chain) > 1 and banned[chain[-1]].all():
            chain.pop()
            self._dropped += 1
        self._status["goals"] = len(chain) - 1
        self.state.episodes["stage"] = np.minimum(self.stages, len(chain) - 1)
        self._begin_phase(tracking.EXPLORE)

    def _begin_phase(self, phase: int) -> None:
        """Episodes under way continue, but do not count towards the new phase."""
        state, status = self.state, self._status
        status["phase"], status["version"] = phase, status["version"] + 1
        status["round_started"] = status["round_finished"] = status["attempts"] = 0
        self.cells["visits"] = state.visitors[: status["cells"]] = state.rewarded[:] = state.reached[:] = 0
        state.episodes["index"] = state.episodes["since"] = -1

    def state_dict(self) -> dict[str, Any]:
        used = dict.fromkeys(("cells", "successors", "visitors"), len(self.cells))
        arrays = {name: array[: used.get(name)] for name, array in self.state._asdict().items()}
        del arrays["slots"]
        return super().state_dict() | {"arrays": snapshot(arrays)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = upgrade_curriculum(state)
        loaded, arrays = tracking.new_state(self.settings, len(self.stages), self.d_o), state["arrays"]
        sized = ("rewarded", "goals", "recent_cells", "solved")
        if len(arrays["successors"]) > len(loaded.cells) or any(
            tuple(arrays[name].shape) != getattr(loaded, name).shape for name in sized
        ):
            raise InputError(
                "This state comes from a curriculum with other settings or another number of envs."
            )
        super().load_state_dict(state)
        for name, array in arrays.items():
            fill(getattr(loaded, name), array)
        self.state, self._status = loaded, loaded.status[0]
        loaded.slots[:] = make_slots(loaded.cells["key"].copy(), len(self.cells))


def _check_that_cells_repeat(visits: np.ndarray) -> None:
    seen, once = np.count_nonzero(visits), np.count_nonzero(visits == 1)
    if seen < FEWEST_CELLS_TO_CHECK or once <= seen / 2:
        return
    message = (
        f"Of the {seen:,} cells in PotER's first round, {once / seen:.0%} were seen only once, so goals "
        "would be hard to find again. Make the cells coarser with curriculum.cell, or lower curriculum.bins."
    )
    if once > 0.85 * seen:
        raise InputError(message)
    warnings.warn(message, stacklevel=2)
