"""The CPU time and peak memory of `offtrail sweep` and `offtrail report` as the number of runs grows.

    python benchmarks/report_scale.py [--runs 1000 10000]

The folders are made up, with the settings of real runs and as many rows as a run of 1M steps: ten envs,
ten bonuses, and enough seeds. The sweep finds them all finished, so only its own work is timed. Each
command's address space is capped. Linux only.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import tables
import tomli_w
from measuring import run_offtrail

from offtrail.experiments import sweeps

ENVS = [f"MiniGrid-{kind}-{size}x{size}-v0" for kind in ("Empty", "DoorKey") for size in (5, 6, 8, 16)]
ENVS += ["MiniGrid-FourRooms-v0", "MiniGrid-MultiRoom-N6-v0"]
BONUSES = ["none", "count", "noveld", "rnd", "icm", "ride", "re3", "e3b", "ngu", "e3b+rnd"]
STEPS = np.arange(1, 124) * 8192


def write_folder(folder: Path, job: sweeps.Job, rng: np.random.Generator) -> None:
    returns = (1 / (1 + np.exp((rng.uniform(1e5, 1.2e6) - STEPS) / 5e4))).tolist()
    names = ["success_rate", "mean_length", "cpu_seconds", "wall_seconds", *(f"loss/{n}" for n in range(7))]
    if job.settings["bonus"] != "none":
        names += [f"bonus/{term}" for term in ["total", "weight", *job.settings["bonus"].split("+")]]
    noise = rng.random((len(STEPS), len(names))).tolist()
    rows = [
        {"steps": steps, "mean_return": score} | dict(zip(names, values, strict=True))
        for steps, score, values in zip(STEPS.tolist(), returns, noise, strict=True)
    ]
    solved = next((row["steps"] for row in rows if row["mean_return"] > 0.95), None)
    summary = rows[-1] | {"format": 1, "status": "finished", "cpu_seconds": 50.0, "steps_to_success": solved}
    folder.mkdir(parents=True)
    (folder / "config.toml").write_text(tomli_w.dumps(job.table))
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "summary.json").write_text(
        json.dumps(summary | {"seconds_to_success": solved and solved / 2e4})
    )
    visits = rng.poisson(50, (16, 8, 8))
    np.savez(folder / "visits.npz", visits=visits, bonus=visits * 0.01, steps=np.arange(1, 17) * 62_976)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[1000, 10_000])
    rows = []
    for runs in parser.parse_args().runs:
        sweep = {"env": ENVS, "bonus": BONUSES, "seed": list(range(runs // 100)), "steps": 1_000_000}
        with tempfile.TemporaryDirectory() as scratch:
            folder, rng = Path(scratch), np.random.default_rng(0)
            (folder / "many.toml").write_text(tomli_w.dumps(sweep))
            for job in sweeps.plan(sweep):
                write_folder(folder / "out" / job.name, job, rng)
            for command, *arguments in (("sweep", "many.toml", "--out", "out"), ("report", "out")):
                rows.append({"command": command, "runs": runs} | run_offtrail(folder, command, *arguments))
        print(*rows[-2:], sep="\n", flush=True)
    tables.write("report_scale", rows)


if __name__ == "__main__":
    main()
