"""The wall time of one sweep with one worker and with two. It needs two idle cores, and about a minute.

python benchmarks/sweep_speedup.py
"""

import tempfile
from pathlib import Path

import tables
from measuring import run_offtrail

SWEEP = """
env = "MiniGrid-DoorKey-8x8-v0"
bonus = "count"
seed = [0, 1, 2, 3]
steps = 200_000
"""


def seconds(folder: Path, name: str, *options: str) -> float:
    """The whole command: starting up, checking the file and every run."""
    return run_offtrail(folder, "sweep", "sweep.toml", "--out", name, *options)["wall_seconds"]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "sweep.toml").write_text(SWEEP)
        seconds(folder, "warm", "--set", "seed=0", "--set", "steps=1")  # fills the compilers' caches
        one, two = (seconds(folder, f"with-{count}", "--workers", count) for count in "12")
    times = {1: one, 2: two}
    rows = [{"workers": n, "wall_seconds": f"{t:.1f}", "speedup": f"{one / t:.2f}"} for n, t in times.items()]
    tables.write("sweep_speedup", rows)
    print(f"One worker: {one:.1f} s. Two: {two:.1f} s, which is {one / two:.2f} times as fast.")


if __name__ == "__main__":
    main()
