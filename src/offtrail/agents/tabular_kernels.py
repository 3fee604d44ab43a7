"""Q-learning on a hashed table, compiled. A row holds the values of one state at one stage of PotER."""

from typing import NamedTuple

import numpy as np

from offtrail.kernels.compiling import helper, kernel
from offtrail.kernels.hash_table import add, find
from offtrail.kernels.splitmix import GOLDEN, uniform

TASK = -1
"""The stage of the rows that learn from the task's reward alone. They take over when PotER retires."""

STATUS = np.dtype(
    [
        *((name, "f8") for name in ("lr", "gamma", "initial", "count_bonus")),
        ("rows", "i8"),
        ("recorded", "i8"),  # the transitions put in the history so far
        ("oldest", "i8"),  # the number of the first of them that was taken under the present goals
        ("replay", "i8"),
        ("staged", "i8"),  # whether PotER is in use
        ("retired", "i8"),
        ("solved", "i8"),  # whether any episode has ended with a reward
    ]
)
ROW = np.dtype([("key", "i8"), ("stage", "i8"), ("visits", "i8")])
TRANSITION = np.dtype(
    [
        *((name, "i8") for name in ("state", "stage", "action", "next_state", "next_stage")),
        ("cell", "i8"),  # this and the next are as in `GoalProgress`
        ("since", "i8"),
        ("previous", "i8"),  # the number of the transition before it in its episode, or -1
        ("task_reward", "f8"),
        ("reward", "f8"),  # the task's, the bonus and the goal's
        *((name, "?") for name in ("valid", "terminated", "ended", "rewarded")),
    ],
    align=True,
)


class QTable(NamedTuple):
    """All that compiled code reads and writes of a Q-learner."""

    status: np.ndarray  # [1] of STATUS
    rows: np.ndarray  # of ROW
    slots: np.ndarray  # of the hash table over the rows' keys
    values: np.ndarray  # [row, action]
    illegal: np.ndarray  # [row, action]: what the env's mask ruled out on the last arrival there
    history: np.ndarray  # a ring of TRANSITION, for replay
    latest: np.ndarray  # [env]: the number of the open episode's last transition, or -1


@helper
def _key(state: int, stage: int) -> np.int64:
    return np.int64(np.uint64(state) + np.uint64(stage) * GOLDEN)


@helper
def _row(table: QTable, state: int, stage: int) -> int:
    """The row, which is added if it is new. The caller has made sure of room."""
    status = table.status[0]
    row = add(table.slots, table.rows["key"], _key(state, stage), status["rows"])
    if row == status["rows"]:
        table.rows[row]["stage"] = stage
        for action in range(table.values.shape[1]):
            table.values[row, action] = 0.0 if stage == TASK else status["initial"]
        status["rows"] += 1
    return row


@helper
def _best(table: QTable, row: int, illegal: np.ndarray) -> float:
    best = -np.inf
    for action in range(len(illegal)):
        if not illegal[action]:
            best = max(best, table.values[row, action])
    return best


@helper
def act(table: QTable, state: int, stage: int, illegal: np.ndarray, epsilon: float, rng: np.ndarray) -> int:
    """An epsilon-greedy legal action. Ties are broken at random, or for the first if `rng` is empty."""
    row = find(table.slots, table.rows["key"], _key(state, TASK if table.status[0]["retired"] else stage))
    greedy = row >= 0 and (len(rng) == 0 or uniform(rng) >= epsilon)
    best, candidates = _best(table, row, illegal) if greedy else 0.0, 0
    for action in range(len(illegal)):
        candidates += not illegal[action] and (not greedy or table.values[row, action] == best)
    pick = int(uniform(rng) * candidates) if len(rng) else 0
    for action in range(len(illegal)):
        pick -= not illegal[action] and (not greedy or table.values[row, action] == best)
        if pick < 0:
            return action
    return 0


@helper
def _update(table: QTable, step: np.void, stage: int, next_stage: int, reward: float) -> None:
    """Q(s, a) += lr (r + gamma max Q(s') - Q(s, a))"""
    status, row = table.status[0], _row(table, step["state"], stage)
    if not step["terminated"]:
        successor = _row(table, step["next_state"], next_stage)
        reward += status["gamma"] * _best(table, successor, table.illegal[successor])
    table.values[row, step["action"]] += status["lr"] * (reward - table.values[row, step["action"]])


@helper
def _update_both(table: QTable, step: np.void) -> None:
    status = table.status[0]
    if not status["retired"]:
        _update(table, step, step["stage"], step["next_stage"], step["reward"])
    if status["staged"]:
        _update(table, step, TASK, TASK, step["task_reward"])


@helper
def learn(table: QTable, env: int, step: np.void) -> None:
    """Learn from one transition and, if it ends a rewarded episode, from that whole episode again."""
    status, history = table.status[0], table.history
    if status["count_bonus"]:
        counter = table.rows[_row(table, step["next_state"], TASK)]
        counter["visits"] += 1
        step["reward"] += status["count_bonus"] / np.sqrt(counter["visits"])
    _update_both(table, step)
    status["solved"] |= step["terminated"] and step["task_reward"] > 0
    if status["replay"]:
        number, previous = status["recorded"], table.latest[env]
        step["previous"] = previous
        step["rewarded"] = step["task_reward"] > 0 or step["next_stage"] > step["stage"]
        if _in_history(table, previous):
            step["rewarded"] |= history[previous % len(history)]["rewarded"]
        history[number % len(history)] = step
        status["recorded"] += 1
        table.latest[env] = -1 if step["ended"] else number
        if step["ended"] and step["rewarded"]:
            replay_backwards(table, number, len(history))


@helper
def _in_history(table: QTable, number: int) -> bool:
    return number >= max(table.status[0]["oldest"], table.status[0]["recorded"] - len(table.history))


@kernel
def replay_backwards(table: QTable, number: int, most: int) -> None:
    """Learn from a transition and then from those before it in its episode, so that reward flows back."""
    while most and _in_history(table, number):
        step = table.history[number % len(table.history)]
        _update_both(table, step)
        number, most = step["previous"], most - 1


@kernel
def can_retire(table: QTable, start: int) -> bool:
    """Whether the task's own reward has reached the values of this start, so that goals are not needed."""
    status, row = table.status[0], find(table.slots, table.rows["key"], _key(start, TASK))
    if not status["staged"] or status["retired"] or not status["solved"] or row < 0:
        return False
    return _best(table, row, table.illegal[row]) > 0


@kernel
def act_all(
    table: QTable,
    states: np.ndarray,
    stages: np.ndarray,
    illegal: np.ndarray,
    epsilons: np.ndarray,
    rng: np.ndarray,
    actions: np.ndarray,
) -> None:
    for env in range(len(states)):
        actions[env] = act(table, states[env], stages[env], illegal[env], epsilons[env], rng)


@kernel
def learn_all(table: QTable, steps: np.ndarray, illegal: np.ndarray) -> None:
    """`illegal` [env, action] is of the states reached. It is empty if the env has no masks."""
    for env in range(len(steps)):
        step = steps[env]
        if step["valid"] and len(illegal) and not step["terminated"]:
            for stage in (step["next_stage"], TASK if table.status[0]["staged"] else step["next_stage"]):
                row = _row(table, step["next_state"], stage)
                for action in range(illegal.shape[1]):
                    table.illegal[row, action] = illegal[env, action]
        if step["valid"]:
            learn(table, env, step)
