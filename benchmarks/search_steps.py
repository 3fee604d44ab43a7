"""The steps that a search needs for its first success, calibration and replays included.

    python benchmarks/search_steps.py

Adds a row for each task to results/search_steps.csv. A trap is searched anew under each of five seeds, and a
grid in ten layouts. The seeds are not those on which the search was tuned.
"""

import time
from contextlib import closing

import numpy as np
import tables

from offtrail.envs import find_task
from offtrail.envs.suites.traps import TRAPS
from offtrail.search import Search, SearchSettings

GRIDS = ("MiniGrid-ObstructedMaze-Full-v1", "MiniGrid-MultiRoom-N12-S10-v0", "MiniGrid-KeyCorridorS10R7-v0")
FIRST_SEED = 10


def first_success(env: str, cell: str, seed: int, budget: int) -> tuple[int, bool]:
    with closing(Search(find_task(env), seed, SearchSettings(cell), budget=budget)) as search:
        search.advance(budget, until=lambda: search.solved)
        return search.steps, search.solved


def measure(env: str, cell: str) -> dict:
    count, budget = (10, 150_000) if env in GRIDS else (5, 500_000 if "100" in env else 100_000)
    first_success(env, cell, 0, 100)  # compiles
    began = time.process_time()
    steps, solved = np.array([first_success(env, cell, FIRST_SEED + i, budget) for i in range(count)]).T
    return {
        "solved": f"{solved.sum()} of {count}",
        "median_steps": round(np.median(steps)),
        "fewest": steps.min(),
        "most": steps.max(),
        "steps_per_cpu_second": int(round(steps.sum() / (time.process_time() - began), -3)),
    }


if __name__ == "__main__":
    cases = [{"env": env, "cell": "auto"} for env in TRAPS if env != "TrapDeepSea-v0"]
    cases += [{"env": env, "cell": cell} for env in GRIDS for cell in ("view", "position")]
    tables.fill("search_steps", cases, measure)
