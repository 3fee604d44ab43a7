"""Finding run folders and reading what a report needs from each."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from offtrail.core.errors import InputError
from offtrail.experiments.folder import RunFolder
from offtrail.experiments.sweeps.jobs import OUTPUT_FILE, PLAN_FILE, defining, last_lines

FIGURES = (
    "steps",
    "mean_return",
    "success_rate",
    "steps_to_success",
    "seconds_to_success",
    "cpu_seconds",
    "wall_seconds",
)
MOST_POINTS = 256


class Problem(NamedTuple):
    folder: Path
    why: str


@dataclass(frozen=True)
class Run:
    """One run folder.

    Attributes:
        settings: What in its config.toml decides its result, with dotted names such as "ppo.lr".
        evaluated: Whether its final figures come from fresh episodes rather than from training.
        summary: The `FIGURES` of its summary.json, each a number or None.
        series: Steps and values of "mean_return" and each "bonus/..." metric, thinned to `MOST_POINTS`.
    """

    folder: Path
    settings: dict[str, Any]
    status: str
    error: str | None
    version: str
    evaluated: bool
    summary: dict[str, Any]
    series: dict[str, tuple[np.ndarray, np.ndarray]]

    @property
    def env(self) -> str:
        return self.settings["env"]

    @property
    def seed(self) -> int:
        return self.settings["seed"]

    @property
    def budget(self) -> int:
        return self.settings["steps"]

    @property
    def stopped_early(self) -> bool:
        """Whether `until_success` ended it."""
        return "until_success" in self.settings and self.summary["steps_to_success"] is not None

    def at(self, metric: str, steps: np.ndarray) -> np.ndarray:
        """A metric at `steps`: NaN before its first value, and its last value after the end."""
        if metric not in self.series:
            return np.full(len(steps), np.nan)
        return np.interp(steps, *self.series[metric], left=np.nan)


def load_runs(folders: Iterable[str | Path]) -> tuple[list[Run], list[Problem]]:
    """The runs in and below `folders`, finished or not, and the folders that should hold one but do not."""
    roots = [Path(folder).expanduser() for folder in folders]
    runs, problems = [], []
    for folder in _find(roots):
        try:
            runs.append(_load(RunFolder(folder)))
        except (InputError, OSError) as error:
            problems.append(Problem(folder, str(error).replace(f"{folder}{os.sep}", "")))
    if not runs:
        first = (
            f" {problems[0].folder}: {problems[0].why}" if problems else " A run folder has a config.toml."
        )
        raise InputError(f"No run can be read in {', '.join(map(str, roots))}.{first}")
    return runs, problems


def _find(roots: list[Path]) -> list[Path]:
    """Each run folder, and each that a sweep planned, once. Links to folders are followed."""
    seen: set[Path] = set()
    found: list[Path] = []

    def unreadable(error: OSError) -> None:
        found.append(Path(error.filename))

    for root in roots:
        if not root.is_dir():
            raise InputError(f"{root} is not a folder. Give a run's folder, or one that holds runs.")
        for top, below, files in os.walk(root, onerror=unreadable, followlinks=True):
            folder = Path(top)
            if (real := folder.resolve()) in seen:
                below.clear()
                continue
            seen.add(real)
            below[:] = sorted(name for name in below if not name.startswith("."))
            if PLAN_FILE in files:
                found += [
                    folder / name for name in (folder / PLAN_FILE).read_text("utf-8-sig", "replace").split()
                ]
            elif RunFolder(folder).holds_run():
                found.append(folder)
                below[:] = [name for name in below if name != "wandb"]
    return sorted({folder.resolve(): folder for folder in found}.values())


def _load(folder: RunFolder) -> Run:
    if not folder.holds_run():
        last = last_lines(folder.path / OUTPUT_FILE)[-1:]
        raise InputError(": ".join(["planned by a sweep, but never began training", *last]))
    settings, summary = defining(folder.read_config()), folder.read_summary()
    for key, kind in [("env", str), ("bonus", str), ("seed", int), ("steps", int)]:
        if not isinstance(settings.get(key), kind):
            raise InputError(f"config.toml has no valid {key!r}.")
    figures = {key: summary.get(key) for key in FIGURES}
    status = str(summary.get("status"))
    needed = ("steps", "mean_return", "cpu_seconds") if status == "finished" else ("steps",)
    for key, value in figures.items():
        if not _is_finite(value) and (value is not None or key in needed):
            raise InputError(f"summary.json has no valid {key!r}.")
    versions, error = summary.get("versions"), summary.get("error")
    run = Run(
        folder=folder.path,
        settings=settings,
        status=status,
        error=str(error) if error else None,
        version=str(versions.get("offtrail") if isinstance(versions, dict) else None),
        evaluated=summary.get("evaluation_episodes") != 0,
        summary=figures,
        series=_series(folder),
    )
    if status == "finished" and not run.stopped_early and run.summary["steps"] < run.budget:
        return replace(run, status="stopped")  # a larger budget was set, and the run was killed at once
    return run


def _series(folder: RunFolder) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    rows = folder.read_metrics()
    if not all(isinstance(row, dict) and _is_finite(row.get("steps")) for row in rows):
        raise InputError("metrics.jsonl has a line with no valid 'steps'.")
    if len(rows) > MOST_POINTS:
        rows = [rows[index] for index in np.linspace(0, len(rows) - 1, MOST_POINTS).round().astype(int)]
    points = defaultdict(list)
    for row in rows:
        for key, value in row.items():
            if (key == "mean_return" or key.startswith("bonus/")) and _is_finite(value):
                points[key].append((row["steps"], value))
    return {key: tuple(np.array(pairs, dtype=float).T) for key, pairs in points.items()}


def _is_finite(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e300
