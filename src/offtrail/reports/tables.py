"""The report's tables, and their forms as text and as CSV."""

import csv
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from offtrail.reports import statistics
from offtrail.reports.comparison import Comparison
from offtrail.reports.runs import FIGURES, Problem
from offtrail.reports.statistics import Estimate, estimate
from offtrail.reports.wording import number, printable, show

AGGREGATES = {
    "IQM": statistics.iqm,
    "mean": statistics.mean,
    "median": statistics.median,
    "optimality gap": statistics.optimality_gap,
}


@dataclass(frozen=True)
class Table:
    """Rows of text, numbers and `Estimate`s. `name` is the stem of its CSV file."""

    name: str
    title: str
    caption: str
    rows: list[dict[str, Any]]

    def as_text(self) -> tuple[list[str], list[list[str]]]:
        """The header and the rows as people read them, without the columns that hold nothing."""
        columns = {key: [_text(row[key]) for row in self.rows] for key in self.rows[0]}
        columns = {key: cells for key, cells in columns.items() if set(cells) != {"-"}}
        return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]

    def write_csv(self, path: Path) -> None:
        """Numbers keep all their digits, and an interval takes two more columns."""
        rows = []
        for row in self.rows:
            flat: dict[str, object] = {}
            for key, cell in row.items():
                name = key.lower().replace(" ", "_")
                if isinstance(cell, Estimate):
                    flat |= dict(zip([name, f"{name}_low", f"{name}_high"], map(float, cell), strict=True))
                else:
                    flat[name] = cell
            rows.append(flat)
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(map(_inert, row) for row in [rows[0], *(row.values() for row in rows)])


def _text(cell: Any) -> str:
    if isinstance(cell, Estimate):
        value, low, high = (number(float(part)) for part in cell)
        return value if low == "-" else f"{value} [{low}, {high}]"
    if isinstance(cell, float):
        return number(cell)
    return "-" if cell is None else f"{cell:,}" if isinstance(cell, int) else printable(cell)


def _inert(cell: Any) -> Any:
    """A cell that a spreadsheet will not run as a formula."""
    if isinstance(cell, str):
        text = printable(cell)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return None if isinstance(cell, float) and math.isnan(cell) else cell


def results(comparison: Comparison) -> Table:
    rows = []
    for group in comparison.groups.values():
        done, judged = bool(group.finished), group.has_success
        steps = group.values("steps_to_success")
        returns = group.values("mean_return") if done else np.full(1, np.nan)
        rows.append(
            {
                "env": group.env,
                "method": group.method.name,
                "budget": group.runs[0].budget,
                "seeds": len(group.finished),
                "unfinished": len(group.runs) - len(group.finished) or None,
                "return": estimate(statistics.mean, [returns]),
                "success rate": float(np.nanmean(group.values("success_rate"))) if judged else None,
                "solved": int(np.isfinite(steps).sum()) if judged else None,
                "steps to success": float(np.median(steps)) if judged else None,
                "seconds to success": float(np.median(group.values("seconds_to_success")))
                if judged
                else None,
            }
        )
    caption = (
        "The task's own return on evaluation episodes: the mean over seeds, with a 95% bootstrap interval. "
        "Steps and CPU seconds to success are medians over all seeds, the unsolved ones included."
    )
    return Table("results", "Results", caption, rows)


def aggregates(comparison: Comparison) -> Table:
    rows = []
    for method in comparison.complete:
        tasks = list(comparison.scores[method].values())
        together = estimate(lambda *drawn: np.stack([each(*drawn) for each in AGGREGATES.values()]), tasks)
        apart = {name: Estimate(*parts) for name, *parts in zip(AGGREGATES, *together, strict=True)}
        rows.append({"method": method.name, "runs": sum(map(len, tasks))} | apart)
    caption = (
        "Scores with 95% stratified bootstrap intervals. IQM is the mean of the middle half of the runs, the "
        "median is over the envs' means, and the optimality gap is the mean shortfall from 1."
    )
    return Table("aggregates", "Scores over all envs", caption, rows)


def improvements(comparison: Comparison) -> Table:
    rows = []
    for method, baseline in comparison.baselines.items():
        ours, theirs = comparison.scores[method], comparison.scores[baseline]
        envs = [env for env in ours if env in theirs]
        chance = estimate(statistics.improvement, [side[env] for side in (ours, theirs) for env in envs])
        rows.append({"method": method.name, "over": baseline.name, "envs": len(envs), "probability": chance})
    caption = (
        "The chance that a run of the method scores above a run without a bonus, on a random env that both "
        "ran. A tie counts half, so 0.5 means no difference."
    )
    return Table("improvement", "Probability of improvement", caption, rows)


def scales(comparison: Comparison) -> Table:
    rows = [
        {"env": env, "score": scale.meaning, "scores 0": float(scale.low), "scores 1": float(scale.high)}
        for env, scale in comparison.scales.items()
    ]
    return Table("scales", "What a score is", "Each env's results are put on one scale.", rows)


def settings(comparison: Comparison) -> Table:
    groups = list(comparison.groups.values())
    values = defaultdict(set)
    for group in groups:
        for key, value in group.runs[0].settings.items():
            if key not in ("env", "seed"):
                values[key].add(show(value))
    keys = [key for key in values if len(values[key]) > 1]
    rows = [
        {"env": group.env, "method": group.method.name}
        | {key: show(group.runs[0].settings[key]) if key in group.runs[0].settings else None for key in keys}
        for group in groups
    ]
    caption = "A method's name leaves out the settings that only follow its env or its bonus. All are here."
    return Table("settings", "Settings that differ", caption, rows if keys else [])


def runs(comparison: Comparison) -> Table:
    rows = [
        {"env": group.env, "method": group.method.name, "seed": run.seed, "status": run.status}
        | {key.replace("_", " "): run.summary[key] for key in FIGURES}
        | {"folder": str(run.folder)}
        for group in comparison.groups.values()
        for run in group.runs
    ]
    return Table("runs", "Every run", "As each run's summary.json gives it.", rows)


def left_out(comparison: Comparison, problems: Sequence[Problem]) -> Table:
    reasons = [*problems]
    for group in comparison.groups.values():
        for run in group.runs:
            if run.status != "finished":
                reason = f"{run.status} at {run.summary['steps']:,} of {run.budget:,} steps"
                reasons.append(Problem(run.folder, f"{reason}: {run.error}" if run.error else reason))
    for run, kept in comparison.repeats:
        reasons.append(Problem(run.folder, f"has the same settings and seed as {kept.folder}"))
    rows = [{"folder": str(folder), "why": why} for folder, why in sorted(reasons)]
    return Table("left_out", "Left out", "These runs are in no statistic.", rows)
