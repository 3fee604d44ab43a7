"""The share of a training loop's CPU time that coverage takes, start-up and evaluation left out of both.

    python benchmarks/coverage_cost.py

Writes results/coverage_cost.csv.
"""

import time
from functools import wraps

import tables

from offtrail.core.threads import computing
from offtrail.experiments.building import build_loop, build_task
from offtrail.experiments.config.resolve import resolve

CASES = [
    ("MiniGrid-DoorKey-8x8-v0", "ppo", "default", 100_000),
    ("MiniGrid-DoorKey-8x8-v0", "ppo", "none", 100_000),
    ("Pictures/MiniGrid-DoorKey-8x8-v0", "ppo", "default", 30_000),
    ("TrapDeepSea30-v0", "ppo", "default", 50_000),
    ("CartPole-v1", "ppo", "none", 50_000),
    ("MountainCar-v0", "dqn", "none", 10_000),
    ("FrozenLake-v1", "q", "none", 10_000),
]


def measure(env: str, agent: str, bonus: str, steps: int) -> dict:
    config = resolve(
        {"env": env, "agent": agent, "steps": steps} | ({} if bonus == "default" else {"bonus": bonus})
    )
    task, spent = build_task(config), [0.0]

    def timed(hook):
        @wraps(hook)
        def call(*arguments):
            earlier, began = time.process_time(), time.process_time()
            result = hook(*arguments)
            spent[0] += time.process_time() - began - (began - earlier)  # less the cost of reading the clock
            return result

        return call

    for limit in (steps // 10, steps):  # the first pass loads the compiled code
        loop = build_loop(config, task, task.make(config.task.num_envs, 0), 0)
        log = loop.coverage
        log.notes, log.add, log.metrics = map(timed, (log.notes, log.add, log.metrics))
        spent[0], began = 0.0, time.process_time()
        while loop.collector.steps < limit:
            loop.advance()
        cells = log.metrics()["coverage"]
    row = {"env": env, "agent": agent, "bonus": bonus, "steps": steps, "cells": cells}
    return row | {"percent": round(100 * spent[0] / (time.process_time() - began), 1)}


if __name__ == "__main__":
    with computing(1):
        rows = [measure(*case) for case in CASES]
    print(*rows, sep="\n")
    tables.write("coverage_cost", rows)
