"""A maze, PotER and the table stepped together in compiled code, with the rules that each has on its own."""

from typing import NamedTuple

import numpy as np

from offtrail.agents import tabular_engine as engine
from offtrail.envs.maze.vector import World, move, step_one
from offtrail.poter import ledger as book
from offtrail.poter.index import kernel

TEST_EPISODES = 20


class Lesson(NamedTuple):
    """What stays the same through a run."""

    keys: np.ndarray  # [state]: the key of its observation, which is also its cell
    width: int
    epsilon: float
    exploring_epsilon: float
    reward_weight: float
    goal_reward: float


@kernel
def play(
    world: World,
    table: engine.Table,
    ledger: book.Ledger,
    lesson: Lesson,
    stream: np.ndarray,
    scratch: np.ndarray,
    trace: np.ndarray,
) -> int:
    """Train one env until `trace` is full or a decision is due, and return the number of steps.

    A step leaves in `trace` the state that it reached, and the length of the episode that it ended, or 0.
    """
    run, walker, entry = ledger.run[0], ledger.walkers[0], scratch[0]
    for t in range(len(trace)):
        state, length = world.states[0], world.ages[0] + 1
        if not walker["open"]:
            book.begin(ledger, 0, lesson.keys[state], state % lesson.width, state // lesson.width)
        stage = walker["stage"]
        exploring = run["phase"] == book.EXPLORE and stage == run["goals"]
        epsilon = lesson.exploring_epsilon if exploring else lesson.epsilon
        action = engine.act(table, lesson.keys[state], stage, epsilon, stream)
        reached, reward, terminated, truncated = step_one(world, 0, action)
        key, died, ended = lesson.keys[reached], terminated and reward <= 0, terminated or truncated
        x, y = reached % lesson.width, reached // lesson.width
        next_stage = book.advance(ledger, 0, key, x, y, reward, died, reward > 0, ended)

        entry["state"], entry["stage"], entry["action"] = lesson.keys[state], stage, action
        entry["next_state"], entry["next_stage"] = key, next_stage
        entry["cell"], entry["since"] = key, walker["since"] if walker["ticket"] >= 0 else -1
        entry["task_reward"] = lesson.reward_weight * reward
        entry["reward"] = entry["task_reward"] + lesson.goal_reward * (next_stage - stage)
        entry["terminated"], entry["ended"] = terminated, ended
        engine.learn(table, 0, entry)

        trace[t, 0], trace[t, 1] = reached, length * ended
        full = run["cells"] == len(ledger.cells) and run["phase"] < book.FROZEN
        if full or (
            ended and (book.verdict(ledger) or engine.knows_the_way(table, lesson.keys[world.start]))
        ):
            return t + 1
    return len(trace)


@kernel
def passes_test(
    world: World, table: engine.Table, goals: np.ndarray, keys: np.ndarray, stream: np.ndarray, failures: int
) -> bool:
    """Whether at most `failures` of 20 greedy episodes miss the goal. Only `stream` changes."""
    for _ in range(TEST_EPISODES):
        state, stage, reward = world.start, 0, 0.0
        for age in range(world.time_limit):
            state, reward, terminated, _ = move(
                world, state, age, engine.act(table, keys[state], stage, 0.0, stream)
            )
            stage = book.next_stage(goals, len(goals), stage, keys[state])
            if terminated:
                break
        failures -= reward <= 0
        if failures < 0:
            return False
    return True
