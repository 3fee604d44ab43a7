"""Steps and CPU seconds until a task is solved: `python benchmarks/learning.py TABLE...`.

Each run is an `offtrail train` process on one thread, so start-up counts. `offtrail.evaluate` then plays
unseen episodes, on the `minigrid` package for its tasks. Rows go to results/learning_TABLE.csv as they
finish, and rows that are already there are not run again: delete the file to measure anew.
"""

import csv
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import offtrail
from offtrail.experiments.folder import RunFolder

SOLVE = "--until-success 0.95"
ROOMS = f"MiniGrid-MultiRoom-N12-S10-v0 {SOLVE}"
EIGHT = ["icm", "rnd", "disagreement", "ngu", "pseudocounts", "ride", "re3", "e3b"]
RETURN_90 = "--until-success 0.9 --set task.success_return"

# table: (its seeds, the arguments of each row)
TABLES = {
    "main": (5, [ROOMS]),
    "main_without_bonus": (3, [f"{ROOMS} --bonus none --steps 1M"]),
    "dense": (
        3,
        [
            f"{env} --bonus {b} --steps 100k"
            for env in ("CartPole-v1", "Pendulum-v1")
            for b in ("noveld", "none")
        ],
    ),
    "eight": (
        3,
        [f"MiniGrid-DoorKey-8x8-v0 --bonus {b} --steps 1M {RETURN_90}=0.9" for b in [*EIGHT, "none"]],
    ),
    "dqn": (3, [f"MountainCar-v0 --agent dqn --bonus {b} --steps 100k {SOLVE}" for b in ("noveld", "none")]),
    "sac": (
        3,
        [
            f"MountainCarContinuous-v0 --agent sac --bonus {b} --steps 100k {RETURN_90}=90"
            for b in ("noveld", "none")
        ],
    ),
}


def measure(arguments: str, seed: int) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "offtrail", "train", *shlex.split(arguments)]
        process = subprocess.Popen(
            [*command, "--seed", str(seed), "--out", folder], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"offtrail train {arguments} failed.")
        summary, result = RunFolder(folder).read_summary(), offtrail.evaluate(folder)
    return {
        "arguments": arguments,
        "seed": seed,
        "steps": summary["steps"],
        "steps_to_success": summary["steps_to_success"],
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_megabytes": usage.ru_maxrss // 1024,
        "eval_episodes": result["episodes"],
        "eval_return": round(result["mean_return"], 3),
        "eval_success": result["success_rate"],
    }


def fill(table: str) -> None:
    path = Path(__file__).parent / "results" / f"learning_{table}.csv"
    rows = list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []
    done = {(row["arguments"], int(row["seed"])) for row in rows}
    seeds, runs = TABLES[table]
    for arguments, seed in ((run, seed) for run in runs for seed in range(seeds) if (run, seed) not in done):
        rows.append(measure(arguments, seed))
        print(rows[-1], flush=True)
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)


if __name__ == "__main__":
    for name in sys.argv[1:] or TABLES:
        fill(name)
