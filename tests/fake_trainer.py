"""Stands in for a sweep's child, so that tests of scheduling need not start PyTorch for each run.

A run's return is its seed. The environment variable FAKE_SEED_<n> chooses a mishap for seed n.
"""

import json
import os
import signal
import sys
import time
import tomllib
from pathlib import Path

VARIABLES = ("CUDA_VISIBLE_DEVICES", "MALLOC_TRIM_THRESHOLD_")

if __name__ == "__main__":
    name, text = json.loads(sys.stdin.readline())
    folder, config = Path(name), tomllib.loads(text)
    mishap = os.environ.get(f"FAKE_SEED_{config['seed']}")
    with (folder.parent / "starts").open("a") as starts:
        starts.write(f"{config['bonus']}:{config['seed']}\n")
    (folder / "config.toml").write_text(text)
    (folder / "variables.json").write_text(json.dumps({name: os.environ.get(name) for name in VARIABLES}))
    if mishap == "error":
        sys.exit("some warning\nThe env gave [red]NaN.")
    if mishap == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if mishap == "silent":
        sys.exit(0)
    if mishap == "waits":  # for another run to go beside it
        deadline = time.monotonic() + 60
        while len((folder.parent / "starts").read_text().split()) < 2:
            assert time.monotonic() < deadline
            time.sleep(0.01)
    summary = {"format": 1, "status": "finished", "mean_return": config["seed"], "success_rate": None}
    (folder / "summary.json").write_text(json.dumps(summary))
