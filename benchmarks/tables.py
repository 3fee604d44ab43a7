"""The small CSV tables in results/, which the docs are drawn from."""

import csv
import platform
import re
import statistics
from collections.abc import Callable, Iterable
from pathlib import Path

RESULTS = Path(__file__).parent / "results"
SEEDS = range(3)


def read(name: str) -> list[dict]:
    path = RESULTS / f"{name}.csv"
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def write(name: str, rows: list[dict]) -> None:
    path = RESULTS / f"{name}.csv"
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, {key: None for row in rows for key in row}, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def processor() -> str:
    """Its name and family: a virtual machine calls every generation by one name."""
    info = Path("/proc/cpuinfo")
    found = re.search(
        r"cpu family\s*: (.*)\n.*\nmodel name\s*: (.*)", info.read_text() if info.exists() else ""
    )
    return f"{found[2]} family {found[1]}" if found else platform.processor()


def median_over_seeds(measure: Callable[..., dict]) -> Callable[..., dict]:
    """Of each figure that `measure(..., seed=seed)` returns."""

    def medians(*args: object, **case: object) -> dict:
        runs = [measure(*args, **case, seed=seed) for seed in SEEDS]
        return {key: statistics.median(run[key] for run in runs) for key in runs[0]}

    return medians


def fill(name: str, cases: Iterable[dict], measure: Callable[..., dict]) -> None:
    """Add the row `case | measure(**case)` for each case that has none. Processes may share a table."""
    for case in cases:
        if not any(all(row[key] == str(value) for key, value in case.items()) for row in read(name)):
            print(row := case | measure(**case) | {"processor": processor()}, flush=True)
            write(name, [*read(name), row])
