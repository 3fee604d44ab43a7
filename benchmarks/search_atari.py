"""Searches of Atari games without sticky actions, each confirmed by replaying best.json in a new emulator.

    python benchmarks/search_atari.py {montezuma,pitfall,pictures,level} [--seeds 0 1 2] [--steps N]

Each search stops at its target or after its steps. `level` goes on with the searches of `montezuma` until the
best path has finished level 1. Adds a row for each seed to results/search_atari.csv. A search that is
already in the --runs folder goes on, and its row has no share of time and no memory.
"""

import argparse
import json
import resource
import time
from functools import partial
from pathlib import Path

import numpy as np
import tables

import offtrail
from offtrail.envs.suites.atari import AtariEnv

CASES = {  # game, cells, target return, most steps
    "montezuma": ("MontezumaRevenge", "ram", 10_000, 1_000_000),
    "pitfall": ("Pitfall", "ram", 1, 5_000_000),
    "pictures": ("MontezumaRevenge", "pixels", 2500, 5_000_000),
    "level": ("MontezumaRevenge", "ram", 10_000, 7_000_000),
}
LEVEL_BYTE, STEPS_BETWEEN_CHECKS = 57, 250_000
env_seconds = 0.0


def timed_step(env, action, step=AtariEnv.step):
    global env_seconds
    began = time.process_time()
    result = step(env, action)
    env_seconds += time.process_time() - began
    return result


def replay(folder: Path) -> tuple[float, int]:
    """The return of best.json, and for Montezuma's Revenge the level that it ends in."""
    best = json.loads((folder / "best.json").read_text())
    envs = offtrail.envs.make(best["env"], 1, **best["options"], ram=True)
    envs.reset(seed=best["seed"])
    steps = [envs.step(np.array([action]))[1:] for action in best["actions"]]
    score = sum(step[0][0] for step in steps)
    assert score == best["return"]
    return score, int(steps[-1][-1]["ram"][0, LEVEL_BYTE]) + 1 if steps else 1


def measure(runs: Path, most: int | None, case: str, seed: int) -> dict:
    game, cell, target, steps = CASES[case]
    steps, folder = most or steps, runs / f"{game}-{cell}-{seed}"
    began, env_began = time.process_time(), env_seconds
    if resumed := folder.exists():
        run = offtrail.resume(folder, most)
    else:
        settings = {"task": {"options": {"repeat_action_probability": 0.0}}, "search": {"cell": cell}}
        run = offtrail.search(
            f"ALE/{game}-v5", out=folder, seed=seed, steps=steps, until_return=target, **settings
        )
    while case == "level" and run.steps < steps and replay(folder)[1] == 1:
        run = offtrail.resume(folder, min(steps, run.steps + STEPS_BETWEEN_CHECKS))
    own_share = 1 - (env_seconds - env_began) / (time.process_time() - began)
    score, level = replay(folder)
    return {
        "steps": run.steps,
        "reached": level > 1 if case == "level" else score >= target,
        "replayed_return": round(score),
        "cells": run.coverage,
        "cpu_seconds": round(run.cpu_seconds),
        "own_share": "" if resumed else round(own_share, 3),
        "peak_megabytes": "" if resumed else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int)
    parser.add_argument("--runs", type=Path, default=Path("runs/search_atari"))
    arguments = parser.parse_args()
    AtariEnv.step = timed_step
    cases = [{"case": arguments.case, "seed": seed} for seed in arguments.seeds]
    tables.fill("search_atari", cases, partial(measure, arguments.runs, arguments.steps))
