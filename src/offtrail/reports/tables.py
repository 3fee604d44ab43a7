"""The report's tables, and their forms as text and as CSV."""

import csv
import io
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from offtrail.core.errors import printable
from offtrail.reports import statistics
from offtrail.reports.comparison import Comparison
from offtrail.reports.formatting import number, show
from offtrail.reports.runs import FIGURES, SEARCH_FIGURES, Problem, RunRecord
from offtrail.reports.statistics import Estimate, estimate

FIRST_REWARD = "steps to first reward"
AGGREGATES = {
    "IQM": statistics.iqm,
    "mean": statistics.mean,
    "median": statistics.median,
    "optimality gap": statistics.optimality_gap,
}


@dataclass(frozen=True)
class ResultTable:
    """Rows of text, numbers and `Estimate`s. `name` is the stem of its CSV file."""

    name: str
    title: str
    caption: str
    rows: list[dict[str, Any]]

    def as_text(self) -> tuple[list[str], list[list[str]]]:
        """The header and the rows as people read them, without the columns that hold nothing."""
        columns = {key: [_text(row[key], key) for row in self.rows] for key in self.rows[0]}
        columns = {key: cells for key, cells in columns.items() if set(cells) != {"-"}}
        return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]

    def as_csv(self) -> str:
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
        text = io.StringIO()
        csv.writer(text).writerows(map(_inert, row) for row in [rows[0], *(row.values() for row in rows)])
        return text.getvalue()


def _text(cell: Any, column: str) -> str:
    if column == FIRST_REWARD and cell in (None, math.inf):
        return "never"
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


def results(comparison: Comparison) -> ResultTable:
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
                "success rate": _average(np.mean, group.values("success_rate")),
                "solved": int(np.isfinite(steps).sum()) if judged else None,
                "steps to success": float(np.median(steps)) if judged else None,
                "seconds to success": float(np.median(group.values("seconds_to_success")))
                if judged
                else None,
                FIRST_REWARD: _average(np.median, group.values("steps_to_first_reward")),
                "coverage": _average(np.median, group.values("coverage")),
            }
        )
    caption = (
        "The task's own return on evaluation episodes: the mean over seeds, with a 95% bootstrap interval. "
        "Steps, CPU seconds and coverage are medians over all seeds, the unsolved ones included."
    )
    return ResultTable("results", "Results", caption, rows)


def _average(kind: Callable[[np.ndarray], Any], values: np.ndarray) -> float:
    """The mean or median of the values that were recorded, or NaN."""
    values = values[~np.isnan(values)]
    return float(kind(values)) if len(values) else math.nan


def curves(comparison: Comparison) -> ResultTable:
    rows = [
        {"env": group.env, "method": group.method.name, "seeds": len(group.finished), "metric": metric}
        | {"steps": round(step), "mean": mean, "low": low, "high": high}
        for group in comparison.groups.values()
        for metric, (steps, curve) in group.curves.items()
        for step, mean, low, high in np.stack([steps, *curve], axis=1).tolist()
        if not math.isnan(mean)
    ]
    return ResultTable("curves", "Curves", "The points of the learning curves and their bands.", rows)


def diagnoses(comparison: Comparison) -> ResultTable:
    rows = []
    for group in comparison.groups.values():
        if stalled := [run for run in group.runs if run.diagnosis]:
            rows.append(
                {
                    "env": group.env,
                    "method": group.method.name,
                    "runs": f"{len(stalled)} of {len(group.runs)}",
                }
                | {"seed": stalled[0].seed, "diagnosis": stalled[0].diagnosis}
            )
    caption = "How many runs ended unsolved with a diagnosis, and what the first of them says."
    return ResultTable("diagnoses", "Diagnosis", caption, rows)


def searches(records: Sequence[RunRecord]) -> ResultTable:
    rows = [
        {"env": record.env, "seed": record.seed, "status": record.status}
        | {key.replace("_", " "): record.summary[key] for key in SEARCH_FIGURES}
        | {"folder": str(record.folder)}
        for record in records
    ]
    caption = "A search's best return is that of one path, not of a policy, so it is in no other table."
    return ResultTable("searches", "Searches", caption, rows)


def aggregates(comparison: Comparison) -> ResultTable:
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
    return ResultTable("aggregates", "Scores over all envs", caption, rows)


def improvements(comparison: Comparison) -> ResultTable:
    rows = []
    for method, baseline in comparison.baselines.items():
        ours, theirs = comparison.scores[method], comparison.scores[baseline]
        envs = [env for env in ours if env in theirs]
        chance = estimate(statistics.improvement, [side[env] for side in (ours, theirs) for env in envs])
        rows.append({"method": method.name, "over": baseline.name, "envs": len(envs), "probability": chance})
    caption = (
        "The chance that a run of the method scores above a run of the baseline, on a random env that both "
        "ran. A tie counts half, so 0.5 means no difference."
    )
    return ResultTable("improvement", "Probability of improvement", caption, rows)


def scales(comparison: Comparison) -> ResultTable:
    rows = [
        {"env": env, "score": scale.meaning, "scores 0": float(scale.low), "scores 1": float(scale.high)}
        for env, scale in comparison.scales.items()
    ]
    return ResultTable("scales", "What a score is", "Each env's results are put on one scale.", rows)


def settings(comparison: Comparison) -> ResultTable:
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
    return ResultTable("settings", "Settings that differ", caption, rows if keys else [])


def runs(comparison: Comparison) -> ResultTable:
    rows = [
        {"env": group.env, "method": group.method.name, "seed": run.seed, "status": run.status}
        | {key.replace("_", " "): run.summary[key] for key in FIGURES}
        | {"folder": str(run.folder)}
        for group in comparison.groups.values()
        for run in group.runs
    ]
    return ResultTable("runs", "Every run", "As each run's summary.json gives it.", rows)


def left_out(comparison: Comparison, problems: Sequence[Problem]) -> ResultTable:
    reasons = [*problems]
    for group in comparison.groups.values():
        for run in group.runs:
            if run.status != "finished":
                reason = f"{run.status} at {run.summary['steps']:,} of {run.budget:,} steps"
                reasons.append(Problem(run.folder, f"{reason}: {run.error}" if run.error else reason))
    for run, kept in comparison.repeats:
        reasons.append(Problem(run.folder, f"has the same settings and seed as {kept.folder}"))
    rows = [{"folder": str(folder), "why": why} for folder, why in sorted(reasons)]
    return ResultTable("left_out", "Left out", "These runs are in no statistic.", rows)


OF_A_COMPARISON = (results, curves, diagnoses, aggregates, improvements, scales, settings, runs)
