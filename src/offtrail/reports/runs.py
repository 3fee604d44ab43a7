"""Finding the folders of runs and searches, and reading what a report needs from each."""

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
    "steps_to_first_reward",
    "coverage",
)
SEARCH_FIGURES = ("steps", "best_return", "coverage", "steps_to_first_reward", "cpu_seconds")
CURVES = ("mean_return", "best_return", "coverage")
STOPPING_RULES = ("until_success", "until_return")
MOST_POINTS = 256


class Problem(NamedTuple):
    """A folder that is in no statistic."""

    folder: Path
    why: str


@dataclass(frozen=True)
class RunRecord:
    """What one folder records of a training run or a search.

    Attributes:
        settings: What in its config.toml decides its result, with dotted names such as "ppo.lr".
            "search" is false, true or "auto". "searched" says whether it did, and "searched.by" how.
        evaluated: Whether its final figures come from fresh episodes rather than from training.
        has_target: Whether anything defines when it counts as solved.
        summary: The `FIGURES` or `SEARCH_FIGURES` of its summary.json, each a number or None.
        series: Steps and values of the `CURVES` and each "bonus/..." metric, thinned to `MOST_POINTS`.
        diagnosis: What the run said of itself if it ended unsolved.
    """

    folder: Path
    settings: dict[str, Any]
    status: str
    error: str | None
    version: str
    evaluated: bool
    has_target: bool
    summary: dict[str, Any]
    series: dict[str, tuple[np.ndarray, np.ndarray]]
    diagnosis: str
    is_search: bool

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
        """Whether reaching its target ended it."""
        has_rule = any(rule in self.settings for rule in STOPPING_RULES)
        return has_rule and self.summary["steps_to_success"] is not None

    def at(self, metric: str, steps: np.ndarray) -> np.ndarray:
        """A metric at `steps`: NaN before its first value, and its last value after the end."""
        if metric not in self.series:
            return np.full(len(steps), np.nan)
        return np.interp(steps, *self.series[metric], left=np.nan)


def load_runs(folders: Iterable[str | Path]) -> tuple[list[RunRecord], list[Problem]]:
    """The runs in and below `folders`, finished or not, and the folders that should hold one but do not."""
    records, problems = load_records(folders)
    return [record for record in records if not record.is_search], problems


def load_records(folders: Iterable[str | Path]) -> tuple[list[RunRecord], list[Problem]]:
    """As `load_runs`, with the searches too."""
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


def _load(folder: RunFolder) -> RunRecord:
    if not folder.holds_run():
        last = last_lines(folder.path / OUTPUT_FILE)[-1:]
        raise InputError(": ".join(["planned by a sweep, but never began training", *last]))
    settings, summary = defining(folder.read_config()), folder.read_summary()
    is_search = summary.get("kind") == "search"
    for key, kind in [("env", str), ("seed", int), ("steps", int), *[("bonus", str)] * (not is_search)]:
        if not isinstance(settings.get(key), kind):
            raise InputError(f"config.toml has no valid {key!r}.")
    figures = {key: summary.get(key) for key in (SEARCH_FIGURES if is_search else FIGURES)}
    status = str(summary.get("status"))
    needed = ("steps", "mean_return", "cpu_seconds") if status == "finished" else ("steps",)
    for key, value in figures.items():
        if not _is_finite(value) and (value is not None or key in needed):
            raise InputError(f"summary.json has no valid {key!r}.")
    if "steps_to_first_reward" not in summary:  # not recorded, which is not the same as never rewarded
        figures["steps_to_first_reward"] = np.nan
    versions, error, search, diagnosis = map(summary.get, ("versions", "error", "search", "diagnosis"))
    settings["search"] = settings.pop("search.enabled", settings.get("search", False))
    settings["searched"] = bool(search)
    if isinstance(search, dict) and search:
        settings["searched.by"] = search.get("restoring")
    run = RunRecord(
        folder=folder.path,
        settings=settings,
        status=status,
        error=str(error) if error else None,
        version=str(versions.get("offtrail") if isinstance(versions, dict) else None),
        evaluated=summary.get("evaluation_episodes") != 0,
        has_target=bool(summary.get("target")) or summary.get("success_rate") is not None,
        summary=figures,
        series=_series(folder),
        diagnosis=" ".join(map(str, diagnosis)) if isinstance(diagnosis, list) else "",
        is_search=is_search,
    )
    if status == "finished" and not (is_search or run.stopped_early) and run.summary["steps"] < run.budget:
        return replace(run, status="stopped")  # by a callback, or killed just after its budget was raised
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
            if (key in CURVES or key.startswith("bonus/")) and _is_finite(value):
                points[key].append((row["steps"], value))
    return {key: tuple(np.array(pairs, dtype=float).T) for key, pairs in points.items()}


def _is_finite(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e300
