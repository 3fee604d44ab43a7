"""Steps and CPU seconds until a task is solved: `python benchmarks/learning.py [TABLE ...] [--seeds N]`.

Each run is `offtrail train` on one thread. `offtrail.evaluate` then plays
unseen episodes, on the `minigrid` package for its tasks. Rows go to results/learning_TABLE.csv as they
finish, and rows that are already there are not run again: delete the file to measure anew.
"""

import argparse
import io
import os
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from functools import partial
from typing import NamedTuple

import tables

import offtrail
from offtrail.cli import app
from offtrail.experiments.folder import RunFolder
from offtrail.rewards import METHODS

SOLVE = "--until-success 0.95"
BONUSES = [f"--bonus {name}" for name in ["none", *METHODS, "e3b*rnd"]]
EVERY = [*BONUSES, "--bonus none --sil --set imitation.method=rapid"]
ROOMS = [f"MultiRoom-{name}" for name in ("N12-S10", "N10-S10", "N7-S8", "N6")]


class Table(NamedTuple):
    envs: list[str]
    flags: str
    variants: list[str] = [""]  # noqa: RUF012
    seeds: int = 3
    episodes: int = 100
    own_process: bool = True  # else the runs share this one, and their seconds leave out start-up


def grids(*names: str) -> list[str]:
    return [f"MiniGrid-{name}-v0" for name in names]


def traps(names: str) -> list[str]:
    return [f"Trap{name}-v0" for name in names.split()]


TRAPS = traps(
    "DeepSea10 DeepSea20 DeepSea30 Snake SnakeUnits Rooms RoomsClock RoomsNoise RoomsLure RoomsCost"
)
HELD_OUT = traps("SnakeInertia RoomsLureCost RoomsSlippery RoomsShuffled KeyDoor Bridge Lock")
SHARED = partial(Table, own_process=False)

TABLES = {
    "traps": SHARED(TRAPS + traps("DeepSea50"), f"{SOLVE} --steps 150k", seeds=5),
    "traps_held_out": SHARED(HELD_OUT, f"{SOLVE} --steps 150k", seeds=5),
    "recipe": Table(
        grids(*ROOMS, "DoorKey-8x8", "DoorKey-16x16", "Dynamic-Obstacles-16x16")
        + grids("KeyCorridorS4R3", "ObstructedMaze-2Dlh"),
        f"{SOLVE} --steps 2M",
        seeds=5,
        episodes=200,
    ),
    "corridor": Table(grids("KeyCorridorS6R3"), f"{SOLVE} --steps 8M", episodes=50),
    "locked_room": Table(grids("LockedRoom"), f"{SOLVE} --steps 3M"),
    "large_corridor": Table(grids("KeyCorridorS8R5"), f"{SOLVE} --steps 10M", episodes=50),
    "obstructed": Table(["MiniGrid-ObstructedMaze-Full-v1"], "--until-success 0.9 --steps 10M", episodes=50),
    "pictures": Table(
        [f"Pictures/{env}" for env in grids("DoorKey-8x8", "MultiRoom-N6")], f"{SOLVE} --steps 1M"
    ),
    "doom": Table(["ViZDoom/MyWayHome-v0"], "--until-success 0.9 --steps 3M", ["", "--bonus none"]),
    "without_bonus": Table(grids(ROOMS[0]), f"{SOLVE} --steps 1M", ["--bonus none"]),
    "paper_methods": SHARED(
        grids("DoorKey-8x8"),
        f"{SOLVE} --steps 1M",
        [f"--bonus {name}" for name in ("none", "re3", "icm", "rnd")],
    ),
    "methods_rooms": SHARED(grids("MultiRoom-N7-S8"), f"{SOLVE} --steps 1M", EVERY, episodes=32),
    "methods_tv": SHARED(grids("NoisyTV-DoorKey-8x8"), f"{SOLVE} --steps 500k", EVERY, episodes=16),
}


def train(arguments: list[str], own_process: bool) -> tuple[float, int | None]:
    """The CPU seconds of `offtrail ARGUMENTS`, and its peak megabytes if it had a process of its own."""
    if not own_process:
        began = time.process_time()
        with redirect_stdout(io.StringIO()):
            app(arguments, standalone_mode=False)
        return time.process_time() - began, None
    process = subprocess.Popen([sys.executable, "-m", "offtrail", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"offtrail {shlex.join(arguments)} failed.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024


def measure(table: Table, env: str, variant: str, seed: int) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        arguments = shlex.split(f"train {env} {table.flags} {variant} --seed {seed}")
        seconds, megabytes = train([*arguments, "--out", folder], table.own_process)
        summary, result = RunFolder(folder).read_summary(), offtrail.evaluate(folder, table.episodes)
    return {
        "flags": table.flags,
        "steps": summary["steps"],
        "steps_to_success": summary["steps_to_success"],
        "cpu_seconds": round(seconds, 1),
        "peak_megabytes": megabytes,
        "eval_episodes": result["episodes"],
        "eval_return": round(result["mean_return"], 3),
        "eval_success": result["success_rate"],
        "search_steps": (summary.get("search") or {}).get("steps", 0),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(TABLES), metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--bonuses", nargs="+", help="of a table that compares bonuses, run only these")
    parser.add_argument("--tasks", nargs="+", default=[""], help="those whose id holds one of these words")
    options = parser.parse_args()
    for name in options.names:
        table = TABLES[name]
        cases = [
            {"env": env, "variant": variant, "seed": seed}
            for seed in range(options.seeds or table.seeds)
            for env in table.envs
            if any(word in env for word in options.tasks)
            for variant in table.variants
            if not options.bonuses or variant.removeprefix("--bonus ") in options.bonuses
        ]
        tables.fill(f"learning_{name}", cases, partial(measure, table))
