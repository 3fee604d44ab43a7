"""The wall time of one sweep with one worker and with two. It needs two idle cores, and about a minute.

python benchmarks/sweep_speedup.py
"""

import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SWEEP = """
env = "MiniGrid-DoorKey-8x8-v0"
bonus = "count"
seed = [0, 1, 2, 3]
steps = 200_000
"""
OFFTRAIL = [sys.executable, "-c", "from offtrail.cli import main; main()"]


def seconds(folder: Path, name: str, *options: str) -> float:
    """The whole command: starting up, checking the file and every run."""
    began = time.monotonic()
    subprocess.run([*OFFTRAIL, "sweep", "sweep.toml", "--out", name, *options], cwd=folder, check=True)
    return time.monotonic() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "sweep.toml").write_text(SWEEP)
        seconds(folder, "warm", "--set", "seed=0", "--set", "steps=1")  # fills the compilers' caches
        one, two = (seconds(folder, f"with-{count}", "--workers", count) for count in "12")
    rows = [
        ["workers", "wall_seconds", "speedup"],
        [1, f"{one:.1f}", 1],
        [2, f"{two:.1f}", f"{one / two:.2f}"],
    ]
    with (Path(__file__).parent / "results" / "sweep_speedup.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)
    print(f"One worker: {one:.1f} s. Two: {two:.1f} s, which is {one / two:.2f} times as fast.")


if __name__ == "__main__":
    main()
