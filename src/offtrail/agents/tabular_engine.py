"""Q-learning on a hashed table, compiled. A row holds the values of one state at one stage of PotER."""

from typing import NamedTuple

import numpy as np

from offtrail.poter.index import GOLDEN, helper, kernel, scramble, slot_of

TASK = -1
"""The stage of the rows that learn from the task's reward alone. They take over when PotER retires."""

HEAD = np.dtype(
    [(name, "f8") for name in ("lr", "gamma", "initial", "count_bonus")]
    + [(name, "i8") for name in ("rows", "logged", "floor", "replay", "guided", "retired", "solved")]
)
ROW = np.dtype([("key", "i8"), ("stage", "i8"), ("visits", "i8")])
ENTRY = np.dtype(
    [
        (name, "i8")
        for name in ("state", "stage", "action", "next_state", "next_stage", "cell", "since", "previous")
    ]
    + [("task_reward", "f8"), ("reward", "f8")]  # the second includes the first, the bonus and the goal's
    + [(name, "?") for name in ("valid", "terminated", "ended", "rewarded")],
    align=True,
)


class Table(NamedTuple):
    head: np.ndarray  # [1] of HEAD
    rows: np.ndarray  # of ROW
    slots: np.ndarray
    values: np.ndarray  # [row, action]
    log: np.ndarray  # a ring of ENTRY; those numbered from head["floor"] on are of the present goals
    tails: np.ndarray  # [env]: the number of the open episode's last entry, or -1


@helper
def uniform(stream: np.ndarray) -> float:
    """The next number in [0, 1) of the SplitMix64 stream whose state is stream[0]."""
    stream[0] = np.int64(np.uint64(stream[0]) + GOLDEN)
    return (scramble(stream[0]) >> np.uint64(11)) / 2.0**53


@helper
def _key(state: int, stage: int) -> np.int64:
    return np.int64(np.uint64(state) + np.uint64(stage) * GOLDEN)


@helper
def _find(table: Table, state: int, stage: int) -> int:
    return table.slots[slot_of(table.slots, table.rows, _key(state, stage))] - 1


@helper
def _row(table: Table, state: int, stage: int) -> int:
    """The row, which is added if it is new. The caller has made sure of room."""
    head, key = table.head[0], _key(state, stage)
    slot = slot_of(table.slots, table.rows, key)
    if not table.slots[slot]:
        row = head["rows"]
        table.rows[row]["key"], table.rows[row]["stage"] = key, stage
        for action in range(table.values.shape[1]):
            table.values[row, action] = 0.0 if stage == TASK else head["initial"]
        head["rows"] = table.slots[slot] = row + 1
    return table.slots[slot] - 1


@helper
def _best(table: Table, row: int) -> float:
    best = table.values[row, 0]
    for action in range(1, table.values.shape[1]):
        best = max(best, table.values[row, action])
    return best


@helper
def act(table: Table, state: int, stage: int, epsilon: float, stream: np.ndarray) -> int:
    """An epsilon-greedy action, with ties broken at random."""
    count = table.values.shape[1]
    row = _find(table, state, TASK if table.head[0]["retired"] else stage)
    if row < 0 or uniform(stream) < epsilon:
        return int(uniform(stream) * count)
    best, ties = _best(table, row), 0
    for action in range(count):
        ties += table.values[row, action] == best
    pick = int(uniform(stream) * ties)
    for action in range(count):
        pick -= table.values[row, action] == best
        if pick < 0:
            return action
    return 0


@helper
def _update(table: Table, entry: np.void, stage: int, next_stage: int, reward: float) -> None:
    """Q(s, a) += lr (r + gamma max Q(s') - Q(s, a))"""
    head, row = table.head[0], _row(table, entry["state"], stage)
    if not entry["terminated"]:
        reward += head["gamma"] * _best(table, _row(table, entry["next_state"], next_stage))
    table.values[row, entry["action"]] += head["lr"] * (reward - table.values[row, entry["action"]])


@helper
def _update_both(table: Table, entry: np.void) -> None:
    head = table.head[0]
    if not head["retired"]:
        _update(table, entry, entry["stage"], entry["next_stage"], entry["reward"])
    if head["guided"]:
        _update(table, entry, TASK, TASK, entry["task_reward"])


@helper
def learn(table: Table, env: int, entry: np.void) -> None:
    """Learn from one transition and, if it ends a rewarded episode, from that whole episode again."""
    head = table.head[0]
    if head["count_bonus"]:
        counter = table.rows[_row(table, entry["next_state"], TASK)]
        counter["visits"] += 1
        entry["reward"] += head["count_bonus"] / np.sqrt(counter["visits"])
    _update_both(table, entry)
    head["solved"] |= entry["terminated"] and entry["task_reward"] > 0
    if head["replay"]:
        number, previous = head["logged"], table.tails[env]
        entry["previous"] = previous
        entry["rewarded"] = entry["task_reward"] > 0 or entry["next_stage"] > entry["stage"]
        if _logged(table, previous):
            entry["rewarded"] |= table.log[previous % len(table.log)]["rewarded"]
        table.log[number % len(table.log)] = entry
        head["logged"] += 1
        table.tails[env] = -1 if entry["ended"] else number
        if entry["ended"] and entry["rewarded"]:
            sweep(table, number, len(table.log))


@helper
def _logged(table: Table, number: int) -> bool:
    return number >= max(table.head[0]["floor"], table.head[0]["logged"] - len(table.log))


@kernel
def sweep(table: Table, number: int, most: int) -> None:
    """Learn from an entry and then from those before it in its episode, so that reward flows back."""
    while most and _logged(table, number):
        entry = table.log[number % len(table.log)]
        _update_both(table, entry)
        number, most = entry["previous"], most - 1


@helper
def knows_the_way(table: Table, start: int) -> bool:
    """Whether the task's own reward has reached the start, so that goals are needed no longer."""
    head, row = table.head[0], _find(table, start, TASK)
    return bool(
        head["guided"] and not head["retired"] and head["solved"] and row >= 0 and _best(table, row) > 0
    )


@kernel
def any_knows_the_way(table: Table, starts: np.ndarray) -> bool:
    known = False
    for start in starts:
        known |= knows_the_way(table, start)
    return known


@kernel
def act_all(
    table: Table,
    states: np.ndarray,
    stages: np.ndarray,
    epsilons: np.ndarray,
    stream: np.ndarray,
    out: np.ndarray,
) -> None:
    for env in range(len(states)):
        out[env] = act(table, states[env], stages[env], epsilons[env], stream)


@kernel
def learn_all(table: Table, entries: np.ndarray) -> None:
    for env in range(len(entries)):
        if entries[env]["valid"]:
            learn(table, env, entries[env])
