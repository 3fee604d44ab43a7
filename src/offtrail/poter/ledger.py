"""What the curriculum writes down at every step, compiled. `Curriculum` takes the decisions."""

from typing import NamedTuple

import numpy as np

from offtrail.cells.base import NOWHERE
from offtrail.core.memory import check_fits
from offtrail.poter.index import helper, kernel, make_slots, slot_of
from offtrail.poter.settings import CurriculumSettings

SUCCESSORS = 16
EXPLORE, LEARN, HOLD, FROZEN, RETIRED = range(5)
NOTHING, CHOOSE, MOVE_ON, GIVE_UP, PAUSE, GO_ON = range(6)

CELL = np.dtype(
    [
        ("key", "i8"),
        ("seen", "i8"),  # the clock at its last visit
        ("visits", "i8"),  # n, in this round of exploration
        ("to_death", "f4"),
        ("potential", "f4"),  # its highest in any round, as a share of that round's highest
        ("x", "i4"),  # where to draw it, or -1
        ("y", "i4"),
        ("start", "?"),
        ("ends", "?"),  # an episode ended here in success
        ("banned", "?"),
    ],
    align=True,
)
WALKER = np.dtype(
    [
        ("open", "i8"),  # whether an episode is under way
        ("stage", "i8"),
        ("version", "i8"),  # of the phase in which the episode began
        ("ticket", "i8"),  # its number in the round of exploration, or -1
        ("since", "i8"),  # steps since it last stood on the anchor in this life, or -1
        ("cell", "i8"),  # the last cell that it was in, in this life, or -1
        ("age", "i8"),  # the cells entered in this life; the last few are in its trail
    ]
)
RUN = np.dtype(
    [
        (name, "i8")
        for name in ("phase", "version", "cells", "clock", "goals", "final", "episodes", "patience")
    ]
    + [(name, "i8") for name in ("issued", "returned", "attempts", "played")]
    + [("mastery", "f8")]
)


class Ledger(NamedTuple):
    """The arrays of a curriculum. The anchor is the last goal, or without goals any start."""

    run: np.ndarray  # [1] of RUN
    cells: np.ndarray  # [max_cells] of CELL
    slots: np.ndarray
    successors: np.ndarray  # [max_cells, SUCCESSORS]
    visitors: np.ndarray  # [max_cells, bytes]: a bit for each ticket that visited the cell
    rewarded: np.ndarray  # [bytes]: a bit for each ticket that earned task reward
    goals: np.ndarray  # [max_goals] keys
    walkers: np.ndarray  # [env] of WALKER
    trails: np.ndarray  # [env, d_o + 1]: a ring of the last cells
    reached: np.ndarray  # [window]: a ring of whether attempts reached the last goal
    solved: np.ndarray  # [window]: a ring of whether episodes solved the task


def new_ledger(settings: CurriculumSettings, num_envs: int, d_o: int) -> Ledger:
    capacity, width = settings.max_cells, -(-settings.episodes // 8)
    size = capacity * (CELL.itemsize + 4 * SUCCESSORS + width + 16)
    check_fits(size, f"A table of {capacity:,} cells", "Lower curriculum.max_cells.")
    run, cells = np.zeros(1, RUN), np.zeros(capacity, CELL)
    run["episodes"], run["patience"], run["mastery"] = settings.episodes, settings.patience, settings.mastery
    return Ledger(
        run=run,
        cells=cells,
        slots=make_slots(cells, 0),
        successors=np.zeros((capacity, SUCCESSORS), np.int32),
        visitors=np.zeros((capacity, width), np.uint8),
        rewarded=np.zeros(width, np.uint8),
        goals=np.zeros(settings.max_goals, np.int64),
        walkers=np.zeros(num_envs, WALKER),
        trails=np.zeros((num_envs, d_o + 1), np.int32),
        reached=np.zeros(settings.window, bool),
        solved=np.zeros(settings.window, bool),
    )


@helper
def next_stage(goals: np.ndarray, count: int, stage: int, key: int) -> int:
    """Goals count only in their order, so each pays once in an episode."""
    return stage + (stage < count and goals[stage] == key)


@helper
def begin(ledger: Ledger, env: int, key: int, x: int, y: int) -> None:
    """Start an episode in the cell `key`."""
    run, walker = ledger.run[0], ledger.walkers[env]
    if not (walker["open"] and walker["ticket"] >= 0):  # an episode that was cut off passes its ticket on
        walker["ticket"] = -1
        if run["phase"] == EXPLORE and run["issued"] < run["episodes"]:
            walker["ticket"] = run["issued"]
            run["issued"] += 1
    walker["open"], walker["stage"], walker["version"] = 1, 0, run["version"]
    walker["since"], walker["cell"], walker["age"] = -1, -1, 0
    if run["phase"] < FROZEN:
        _enter(ledger, env, key, x, y, True)


@helper
def advance(
    ledger: Ledger, env: int, key: int, x: int, y: int, reward: float, died: bool, solved: bool, ended: bool
) -> int:
    """Follow one step into the cell `key`, and return the stage after it."""
    run, walker = ledger.run[0], ledger.walkers[env]
    if not died and run["phase"] != RETIRED:
        walker["stage"] = next_stage(ledger.goals, run["goals"], walker["stage"], key)
    if run["phase"] < FROZEN:
        ticket = walker["ticket"]
        if reward > 0 and ticket >= 0 and walker["since"] >= 0:
            ledger.rewarded[ticket >> 3] |= 1 << (ticket & 7)
        cell = _enter(ledger, env, key, x, y, False)
        if died:
            _mark_death(ledger, env)
        elif solved and cell >= 0:
            ledger.cells[cell]["ends"] = True
        if ended:
            _finish(ledger, env, solved)
    walker["open"] = not ended
    return walker["stage"]


@helper
def verdict(ledger: Ledger) -> int:
    """The decision that is due, or NOTHING."""
    run, window = ledger.run[0], len(ledger.solved)
    if run["phase"] >= FROZEN:
        return NOTHING
    solved, reached = 0, 0
    for i in range(window):
        solved += ledger.solved[i]
        reached += ledger.reached[i]
    if run["phase"] == HOLD:
        return GO_ON if solved == 0 and not run["final"] else NOTHING
    if run["played"] >= window and solved / window >= run["mastery"]:
        return PAUSE
    if run["phase"] == EXPLORE:
        return CHOOSE if run["returned"] >= run["episodes"] else NOTHING
    if run["attempts"] >= window and reached / window >= run["mastery"]:
        return MOVE_ON
    if run["attempts"] >= run["patience"]:
        return MOVE_ON if reached else GIVE_UP
    return NOTHING


@helper
def _enter(ledger: Ledger, env: int, key: int, x: int, y: int, first: bool) -> int:
    run, walker, trail = ledger.run[0], ledger.walkers[env], ledger.trails[env]
    cell = _cell(ledger, key, x, y)
    trail[walker["age"] % len(trail)] = cell
    walker["age"] += 1
    walker["since"] += walker["since"] >= 0
    if cell < 0:
        return cell
    run["clock"] += 1
    record = ledger.cells[cell]
    record["seen"] = run["clock"]
    record["start"] |= first
    previous, walker["cell"] = walker["cell"], cell
    if previous >= 0 and previous != cell:
        _link(ledger.successors[previous], cell)
    count, ticket = run["goals"], walker["ticket"]
    if walker["stage"] == count and (ledger.goals[count - 1] == key if count else record["start"]):
        walker["since"] = 0
    if ticket >= 0 and walker["since"] >= 0:
        record["visits"] += 1
        ledger.visitors[cell, ticket >> 3] |= 1 << (ticket & 7)
    return cell


@helper
def _cell(ledger: Ledger, key: int, x: int, y: int) -> int:
    """The index of a cell, which is added if it is new and there is room; else -1."""
    if key == NOWHERE:
        return -1
    run, slot = ledger.run[0], slot_of(ledger.slots, ledger.cells, key)
    if not ledger.slots[slot] and run["cells"] < len(ledger.cells):
        record = ledger.cells[run["cells"]]
        record["key"], record["x"], record["y"], record["to_death"] = key, x, y, np.inf
        for i in range(SUCCESSORS):
            ledger.successors[run["cells"], i] = -1
        run["cells"] += 1
        ledger.slots[slot] = run["cells"]
    return ledger.slots[slot] - 1


@helper
def _link(successors: np.ndarray, cell: int) -> None:
    for i in range(SUCCESSORS):
        if successors[i] == cell or successors[i] < 0:
            successors[i] = cell
            return


@helper
def _mark_death(ledger: Ledger, env: int) -> None:
    walker, trail = ledger.walkers[env], ledger.trails[env]
    for steps in range(min(walker["age"], len(trail))):
        cell = trail[(walker["age"] - 1 - steps) % len(trail)]
        if cell >= 0 and steps < ledger.cells[cell]["to_death"]:
            ledger.cells[cell]["to_death"] = steps
    walker["since"], walker["cell"], walker["age"] = -1, -1, 0


@helper
def _finish(ledger: Ledger, env: int, solved: bool) -> None:
    run, walker, window = ledger.run[0], ledger.walkers[env], len(ledger.solved)
    ledger.solved[run["played"] % window] = solved
    run["played"] += 1
    run["returned"] += walker["ticket"] >= 0
    if run["phase"] == LEARN and walker["version"] == run["version"] and walker["stage"] >= run["goals"] - 1:
        ledger.reached[run["attempts"] % window] = walker["stage"] == run["goals"]
        run["attempts"] += 1


@kernel
def begin_all(ledger: Ledger, keys: np.ndarray, places: np.ndarray, mask: np.ndarray) -> None:
    for env in range(len(keys)):
        if mask[env]:
            begin(ledger, env, keys[env], places[env, 0], places[env, 1])


@kernel
def advance_all(
    ledger: Ledger, keys: np.ndarray, places: np.ndarray, rewards: np.ndarray, flags: np.ndarray
) -> None:
    """`flags` [4, env] are valid, died, solved and ended."""
    for env in range(len(keys)):
        if flags[0, env]:
            x, y = places[env, 0], places[env, 1]
            advance(ledger, env, keys[env], x, y, rewards[env], flags[1, env], flags[2, env], flags[3, env])


@kernel
def decision_due(ledger: Ledger) -> int:
    return verdict(ledger)


@kernel
def follow(goals: np.ndarray, keys: np.ndarray, stages: np.ndarray) -> None:
    """Fill `stages` [time + 1, n] from its first row on, along steps into the cells `keys` [time, n]."""
    for t in range(len(keys)):
        for i in range(keys.shape[1]):
            stages[t + 1, i] = next_stage(goals, len(goals), stages[t, i], keys[t, i])
