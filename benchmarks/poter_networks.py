"""Learners with networks on maze b, with and without PotER: steps until 95% of fresh episodes succeed.

    python benchmarks/poter_networks.py [LEARNER ...] [--seeds 3] [--steps 200000]

Both arms of a learner have the same settings: those that `--poter` gives it, on a smaller network.
Adds the rows that results/poter_networks.csv lacks.
"""

import argparse
import itertools
import tempfile
from functools import partial
from pathlib import Path

import tables

import offtrail
from offtrail.core.tables import merge, read_table

# Both arms get the settings that --poter brings on mazes.
ON_MAZES = read_table(Path(offtrail.experiments.__file__).with_name("strategies.toml"))["poter_on_grids"]
del ON_MAZES["by_kind"]  # that table is for grids
SMALL = {"features": 64, "hidden": 64}
LEARNERS = {
    "DQN": {"agent": "dqn", "dqn": SMALL},
    "A2C": {"agent": "a2c", "a2c": SMALL},
    "SIL": {"agent": "a2c", "a2c": SMALL, "sil": True, "imitation": {"updates": 1, "batch_size": 256}},
    "PPO": {"agent": "ppo", "ppo": SMALL},
}
COMMON = {"bonus": "none", "until_success": 0.95, "log": {"tensorboard": False}}


def measure(learner: str, poter: bool, seed: int, steps: int) -> dict:
    settings = merge(ON_MAZES, COMMON, LEARNERS[learner], {"poter": poter, "seed": seed, "steps": steps})
    with tempfile.TemporaryDirectory() as out:
        run = offtrail.train("Maze-B-v0", out=out, progress=False, **settings)
    figures = {name: run.summary[name] for name in ("steps_to_success", "steps", "success_rate")}
    extras = {"goals": run.poter["goals"] if poter else None, "cpu_seconds": round(run.cpu_seconds)}
    return figures | extras


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("learners", nargs="*", default=list(LEARNERS), metavar="LEARNER")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=200_000)
    arguments = parser.parse_args()
    cases = itertools.product(arguments.learners, (True, False), range(arguments.seeds))
    rows = [{"learner": learner, "poter": poter, "seed": seed} for learner, poter, seed in cases]
    tables.fill("poter_networks", rows, partial(measure, steps=arguments.steps))


if __name__ == "__main__":
    main()
