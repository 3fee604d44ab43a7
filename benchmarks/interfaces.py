"""What a process costs to start, and what several gain.

    python benchmarks/interfaces.py [start] [threads]

`threads` needs two idle cores. Each part adds the rows that results/interfaces_PART.csv lacks.
"""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time

import gymnasium as gym
import tables
import torch

import offtrail

DOOR = "MiniGrid-DoorKey-8x8-v0"
CLOCK = "import os, time; leave = lambda *_: (print(time.process_time(), flush=True), os._exit(0));"
TO_FIRST_STEP = f"""{CLOCK}
from offtrail.cli import main, train
def load(module, load=train.load):
    load(module)
    from offtrail.envs import Collector
    Collector.step = leave
train.load = load
main()"""


class Slow(gym.Wrapper):
    """CartPole, whose step also "computes" or "waits" for a millisecond."""

    def __init__(self, how: str) -> None:
        super().__init__(gym.make("CartPole-v1"))
        self.how = how

    def step(self, action):
        if self.how == "waits":
            time.sleep(0.001)
        else:
            until = time.process_time() + 0.001
            while time.process_time() < until:
                pass
        return super().step(action)


def start(job: str) -> dict:
    """The median of nine processes. They leave at the first step of training."""
    seconds = []
    for _ in range(9):
        code = [f"{CLOCK} import torch; leave()"] if job == "import torch" else [TO_FIRST_STEP, *job.split()]
        with tempfile.TemporaryDirectory() as folder:
            output = subprocess.check_output([sys.executable, "-c", *code], cwd=folder)
        seconds.append(float(output.split()[-1]))
    return {"cpu_seconds": round(statistics.median(seconds), 2)}


@tables.median_over_seeds
def compiling(job: str, seed: int) -> dict:
    """How much longer a rollout on a grid takes with an empty cache of compiled code."""
    totals, arguments = [], f"train {DOOR} --steps 1 --seed {seed}".split()
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(2):
            command = [sys.executable, "-m", "offtrail", *arguments, "--out", f"run{len(totals)}"]
            before = sum(os.times()[2:4])
            subprocess.check_output(command, cwd=folder, env=os.environ | {"NUMBA_CACHE_DIR": folder})
            totals.append(sum(os.times()[2:4]) - before)
    return {"cpu_seconds": round(totals[0] - totals[1], 1)}


@tables.median_over_seeds
def threads(env: str, threads: int, overlap: bool, seed: int) -> dict:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        settings = {"agent": "ppo", "threads": threads, "overlap": overlap, "log": {"eval_episodes": 0}}
        offtrail.train(lambda: Slow(env), steps=8192, seed=seed, out=folder, callback=rows.append, **settings)
    steps, seconds = (rows[-1][key] - rows[1][key] for key in ("steps", "wall_seconds"))
    return {"steps_per_second": round(steps / seconds)}


if __name__ == "__main__":
    torch.set_num_threads(1)
    parts = sys.argv[1:] or ["start", "threads"]
    if "start" in parts:
        compileall.compile_dir(offtrail.__path__[0], quiet=1)  # as pip does, but for an editable install
        jobs = ["import torch", f"train {DOOR}", "train MountainCar-v0"]
        tables.fill("interfaces_start", [{"job": job} for job in jobs], start)
        tables.fill("interfaces_start", [{"job": "compiling"}], compiling)
    if "threads" in parts:
        ways = [(1, False), (2, False), (2, True)]
        cases = [{"env": how, "threads": n, "overlap": o} for how in ("computes", "waits") for n, o in ways]
        tables.fill("interfaces_threads", cases, threads)
