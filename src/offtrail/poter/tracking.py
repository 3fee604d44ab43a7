"""The compiled bookkeeping of cells, episodes and success rates. `Curriculum` takes the decisions.

The anchor is the last goal or, while there is none, any start. A round is a phase of exploration.
"""

from typing import NamedTuple

import numpy as np

from offtrail.cells.base import NOWHERE
from offtrail.core.memory import check_fits
from offtrail.kernels.compiling import helper, kernel
from offtrail.kernels.hash_table import add, slot_count
from offtrail.poter.settings import CurriculumSettings

SUCCESSORS = 16
EXPLORE, LEARN, HOLD, FROZEN, RETIRED = range(5)
NOTHING, CHOOSE_GOAL, NEXT_ROUND, DROP_GOAL, PAUSE, RESUME = range(6)

CELL = np.dtype(
    [
        ("key", "i8"),
        ("seen", "i8"),  # the clock at its last visit
        ("visits", "i8"),  # n, in this round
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
EPISODE = np.dtype(
    [
        ("open", "i8"),  # whether it is under way
        ("stage", "i8"),
        ("version", "i8"),  # of the phase in which it began
        ("index", "i8"),  # its number in the round, or -1 if it is not part of one
        ("since", "i8"),  # steps since it last stood on the anchor in this life, or -1
        ("cell", "i8"),  # the last cell that it was in, in this life, or -1
        ("age", "i8"),  # the cells entered in this life
    ]
)
STATUS = np.dtype(
    [
        ("phase", "i8"),
        ("version", "i8"),  # rises with each change of phase
        ("cells", "i8"),
        ("clock", "i8"),
        ("goals", "i8"),
        ("final", "i8"),  # whether no goal may follow the last one
        ("round_length", "i8"),  # in episodes
        ("round_started", "i8"),
        ("round_finished", "i8"),
        ("attempts", "i8"),  # at the last goal
        ("episodes", "i8"),  # finished in the whole run
        ("patience", "i8"),
        ("mastery", "f8"),
    ]
)


class CurriculumState(NamedTuple):
    """The arrays of a curriculum."""

    status: np.ndarray  # [1] of STATUS
    cells: np.ndarray  # [max_cells] of CELL
    slots: np.ndarray  # of the hash table over the cells' keys
    successors: np.ndarray  # [max_cells, SUCCESSORS]
    visitors: np.ndarray  # [max_cells, bytes]: a bit for each episode of the round that visited the cell
    rewarded: np.ndarray  # [bytes]: a bit for each episode of the round that earned task reward
    goals: np.ndarray  # [max_goals] keys
    episodes: np.ndarray  # [env] of EPISODE
    recent_cells: np.ndarray  # [env, d_o + 1]: a ring of the last cells entered
    reached: np.ndarray  # [window]: a ring of whether attempts reached the last goal
    solved: np.ndarray  # [window]: a ring of whether episodes solved the task


def new_state(settings: CurriculumSettings, num_envs: int, d_o: int) -> CurriculumState:
    capacity, width = settings.max_cells, -(-settings.episodes // 8)
    size = capacity * (CELL.itemsize + 4 * SUCCESSORS + width + 16)
    check_fits(size, f"A table of {capacity:,} cells", "Lower curriculum.max_cells.")
    status = np.zeros(1, STATUS)
    status[["round_length", "patience", "mastery"]] = settings.episodes, settings.patience, settings.mastery
    return CurriculumState(
        status=status,
        cells=np.zeros(capacity, CELL),
        slots=np.zeros(slot_count(capacity), np.int32),
        successors=np.zeros((capacity, SUCCESSORS), np.int32),
        visitors=np.zeros((capacity, width), np.uint8),
        rewarded=np.zeros(width, np.uint8),
        goals=np.zeros(settings.max_goals, np.int64),
        episodes=np.zeros(num_envs, EPISODE),
        recent_cells=np.zeros((num_envs, d_o + 1), np.int32),
        reached=np.zeros(settings.window, bool),
        solved=np.zeros(settings.window, bool),
    )


@helper
def next_stage(goals: np.ndarray, count: int, stage: int, key: int) -> int:
    """Goals count only in their order, so each pays once in an episode."""
    return stage + (stage < count and goals[stage] == key)


@helper
def begin(state: CurriculumState, env: int, key: int, x: int, y: int) -> None:
    """Start an episode in the cell `key`."""
    status, episode = state.status[0], state.episodes[env]
    if not (episode["open"] and episode["index"] >= 0):  # an episode that was cut off passes its number on
        episode["index"] = -1
        if status["phase"] == EXPLORE and status["round_started"] < status["round_length"]:
            episode["index"] = status["round_started"]
            status["round_started"] += 1
    episode["open"], episode["stage"], episode["version"] = 1, 0, status["version"]
    episode["since"], episode["cell"], episode["age"] = -1, -1, 0
    if status["phase"] < FROZEN:
        _enter(state, env, key, x, y, True)


@helper
def advance(
    state: CurriculumState,
    env: int,
    key: int,
    x: int,
    y: int,
    reward: float,
    died: bool,
    solved: bool,
    ended: bool,
) -> int:
    """Follow one step into the cell `key`, and return the stage after it."""
    status, episode = state.status[0], state.episodes[env]
    if not died and status["phase"] != RETIRED:
        episode["stage"] = next_stage(state.goals, status["goals"], episode["stage"], key)
    if status["phase"] < FROZEN:
        index = episode["index"]
        if reward > 0 and index >= 0 and episode["since"] >= 0:
            state.rewarded[index >> 3] |= 1 << (index & 7)
        cell = _enter(state, env, key, x, y, False)
        if died:
            _mark_death(state, env)
        elif solved and cell >= 0:
            state.cells[cell]["ends"] = True
        if ended:
            _finish(state, env, solved)
    episode["open"] = not ended
    return episode["stage"]


@kernel
def decision_due(state: CurriculumState) -> int:
    """The decision that is due, or NOTHING."""
    status, window = state.status[0], len(state.solved)
    if status["phase"] >= FROZEN:
        return NOTHING
    solved, reached = 0, 0
    for i in range(window):
        solved += state.solved[i]
        reached += state.reached[i]
    if status["phase"] == HOLD:
        return RESUME if solved == 0 and not status["final"] else NOTHING
    if status["episodes"] >= window and solved / window >= status["mastery"]:
        return PAUSE
    if status["phase"] == EXPLORE:
        return CHOOSE_GOAL if status["round_finished"] >= status["round_length"] else NOTHING
    if status["attempts"] >= window and reached / window >= status["mastery"]:
        return NEXT_ROUND
    if status["attempts"] >= status["patience"]:
        return NEXT_ROUND if reached else DROP_GOAL
    return NOTHING


@helper
def _enter(state: CurriculumState, env: int, key: int, x: int, y: int, first: bool) -> int:
    status, episode, recent = state.status[0], state.episodes[env], state.recent_cells[env]
    cell = _cell_index(state, key, x, y)
    recent[episode["age"] % len(recent)] = cell
    episode["age"] += 1
    episode["since"] += episode["since"] >= 0
    if cell < 0:
        return cell
    status["clock"] += 1
    record = state.cells[cell]
    record["seen"] = status["clock"]
    record["start"] |= first
    previous, episode["cell"] = episode["cell"], cell
    if previous >= 0 and previous != cell:
        _link(state.successors[previous], cell)
    count, index = status["goals"], episode["index"]
    if episode["stage"] == count and (state.goals[count - 1] == key if count else record["start"]):
        episode["since"] = 0
    if index >= 0 and episode["since"] >= 0:
        record["visits"] += 1
        state.visitors[cell, index >> 3] |= 1 << (index & 7)
    return cell


@helper
def _cell_index(state: CurriculumState, key: int, x: int, y: int) -> int:
    """The index of a cell, which is added if it is new and there is room; else -1."""
    if key == NOWHERE:
        return -1
    status = state.status[0]
    cell = add(state.slots, state.cells["key"], key, status["cells"])
    if cell == status["cells"]:
        record = state.cells[cell]
        record["x"], record["y"], record["to_death"] = x, y, np.inf
        for i in range(SUCCESSORS):
            state.successors[cell, i] = -1
        status["cells"] += 1
    return cell


@helper
def _link(successors: np.ndarray, cell: int) -> None:
    for i in range(SUCCESSORS):
        if successors[i] == cell or successors[i] < 0:
            successors[i] = cell
            return


@helper
def _mark_death(state: CurriculumState, env: int) -> None:
    episode, recent = state.episodes[env], state.recent_cells[env]
    for steps in range(min(episode["age"], len(recent))):
        cell = recent[(episode["age"] - 1 - steps) % len(recent)]
        if cell >= 0 and steps < state.cells[cell]["to_death"]:
            state.cells[cell]["to_death"] = steps
    episode["since"], episode["cell"], episode["age"] = -1, -1, 0


@helper
def _finish(state: CurriculumState, env: int, solved: bool) -> None:
    status, episode, window = state.status[0], state.episodes[env], len(state.solved)
    state.solved[status["episodes"] % window] = solved
    status["episodes"] += 1
    status["round_finished"] += episode["index"] >= 0
    if (
        status["phase"] == LEARN
        and episode["version"] == status["version"]
        and episode["stage"] >= status["goals"] - 1
    ):
        state.reached[status["attempts"] % window] = episode["stage"] == status["goals"]
        status["attempts"] += 1


@kernel
def begin_all(state: CurriculumState, keys: np.ndarray, places: np.ndarray, mask: np.ndarray) -> None:
    for env in range(len(keys)):
        if mask[env]:
            begin(state, env, keys[env], places[env, 0], places[env, 1])


@kernel
def advance_all(
    state: CurriculumState, keys: np.ndarray, places: np.ndarray, rewards: np.ndarray, flags: np.ndarray
) -> None:
    """`flags` [4, env] are valid, died, solved and ended."""
    for env in range(len(keys)):
        if flags[0, env]:
            x, y = places[env, 0], places[env, 1]
            advance(state, env, keys[env], x, y, rewards[env], flags[1, env], flags[2, env], flags[3, env])


@kernel
def fill_stages(goals: np.ndarray, keys: np.ndarray, stages: np.ndarray) -> None:
    """Fill `stages` [time + 1, n] from its first row on, along steps into the cells `keys` [time, n]."""
    for t in range(len(keys)):
        for i in range(keys.shape[1]):
            stages[t + 1, i] = next_stage(goals, len(goals), stages[t, i], keys[t, i])
