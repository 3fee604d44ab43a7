"""Tabular Q-learning on mazes: steps until 95% of greedy episodes succeed, all exploration counted.

    python benchmarks/poter_mazes.py [--seeds 20] [--first-seed 0]

A run is that of `offtrail train MAZE --agent q --until-success 0.95 --steps 500k --seed N`, without the
folder; the first seed of each PotER row with d_o = 1 is repeated through `offtrail.train` to prove it.
Unsolved seeds count as infinity. A bonus needs the general loop, which is far slower, so that method has a
quarter of the runs. Adds the rows that results/poter_mazes.csv lacks.
"""

import argparse
import dataclasses
import itertools
import math
import tempfile
from pathlib import Path

import numpy as np
import tables

import offtrail
from offtrail.core.errors import InputError
from offtrail.core.seeds import derive_seed
from offtrail.core.tables import merge
from offtrail.core.threads import computing
from offtrail.envs.maze import MAZE_IDS, parse_maze
from offtrail.experiments.building import build_loop, build_task
from offtrail.experiments.config.resolve import resolve
from offtrail.experiments.evaluation.evaluator import Evaluator

METHODS = {
    "Q": {},
    "Q+Count": {"q": {"count_bonus": 0.01}},
    "Q with the bonus count": {"bonus": "count"},
    "optimistic Q": {"q": {"initial": 1.0}},
    "Q+PotER": {"poter": True},
}
COMMON = {"agent": "q", "steps": 500_000, "until_success": 0.95}
RANDOM_MAZES, SIDE, DEADLY = 40, 12, 0.18


def random_maze(rng: np.random.Generator) -> str:
    """Start and goal in opposite corners, and each other tile deadly by chance; redrawn until solvable."""
    while True:
        tiles = np.where(rng.random((SIDE, SIDE)) < DEADLY, "X", ".")
        tiles[0, 0], tiles[-1, -1] = "S", "G"
        try:
            return parse_maze("\n".join(map("".join, tiles))).text
        except InputError:
            continue


def steps_to_success(table: dict, seed: int, scratch: Path) -> tuple[float, int]:
    """The trainer's own rule for success, and the steps taken."""
    config = resolve(table)
    config = dataclasses.replace(config, run=dataclasses.replace(config.run, seed=seed))
    task, env_seed = build_task(config), derive_seed(seed, "envs")
    loop = build_loop(config, task, task.make(1, env_seed), env_seed)
    evaluator, collector = Evaluator(config, task, loop, lambda *_: None), loop.collector
    while collector.steps < config.run.steps:
        loop.advance()
        if evaluator.is_solved():
            return collector.steps, collector.steps
    return math.inf, collector.steps


def measure(runs: list[tuple[str, int]], settings: dict, scratch: Path, verify: bool) -> dict:
    configs = [merge(COMMON, settings, {"env": env}) for env, _ in runs]
    steps, taken = np.array(
        [steps_to_success(t, seed, scratch) for t, (_, seed) in zip(configs, runs, strict=True)]
    ).T
    if verify:
        run = offtrail.train(out=tempfile.mkdtemp(dir=scratch), progress=False, seed=runs[0][1], **configs[0])
        assert (run.steps_to_success or math.inf) == steps[0], (settings, run.steps_to_success, steps[0])
    ordered = np.sort(steps)
    return {
        "runs": len(steps),
        "solved": int(np.isfinite(steps).sum()),
        "median": np.median(steps),
        "lower_quartile": ordered[len(steps) // 4],
        "upper_quartile": ordered[-1 - len(steps) // 4],
        "mean": steps.mean().round(),
        "steps_taken": int(taken.sum()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    with tempfile.TemporaryDirectory() as folder, computing(1):
        scratch, rng = Path(folder), np.random.default_rng(arguments.first_seed)
        groups = {maze: [(maze, seed) for seed in seeds] for maze in MAZE_IDS} | {"random 12x12": []}
        for number in range(RANDOM_MAZES):
            (path := scratch / f"{number}.txt").write_text(random_maze(rng))
            groups["random 12x12"].append((str(path), seeds[0] + number))

        def row(maze: str, method: str, replay: bool, lr: float, d_o: int | str) -> dict:
            settings = {
                "q": {"lr": lr, "replay": replay},
                "curriculum": {"influence": 1 if d_o == "" else d_o},
            }
            runs = groups[maze][: len(groups[maze]) // 4] if "bonus" in METHODS[method] else groups[maze]
            return measure(runs, merge(METHODS[method], settings), scratch, verify=d_o == 1)

        cases = [
            (maze, method, replay, lr, 1 if "poter" in METHODS[method] else "")
            for maze, method, replay, lr in itertools.product(groups, METHODS, (False, True), (0.1, 0.5))
            if "bonus" not in METHODS[method] or (replay, lr) == (False, 0.1)
        ]
        cases += itertools.product(MAZE_IDS, ["Q+PotER"], (False, True), [0.1], (0, 2, 3, 4))
        keys = "maze", "method", "replay", "lr", "d_o"
        tables.fill("poter_mazes", [dict(zip(keys, case, strict=True)) for case in cases], row)


if __name__ == "__main__":
    main()
