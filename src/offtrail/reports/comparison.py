"""Grouping runs by the settings that differ, and putting their results on one scale."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from offtrail.core.errors import unknown
from offtrail.reports.runs import Run
from offtrail.reports.wording import show

# A table's settings are compared only among runs that agree on the setting that owns the table.
OWNERS = {"": None, "task": None, "reward": "bonus", "curriculum": "poter", "imitation": "sil"}
LEADING = ("bonus", "agent", "poter", "sil")


@dataclass(frozen=True)
class Method:
    """What sets some runs apart from the others on the same env, as (setting, value) pairs."""

    settings: tuple[tuple[str, str], ...]

    @cached_property
    def name(self) -> str:
        words = {("bonus", "none"): "no bonus", ("poter", "true"): "PotER", ("sil", "true"): "SIL"}
        parts = []
        for key, value in self.settings:
            if (key, value) in words:
                parts.append(words[key, value])
            elif key not in ("poter", "sil"):
                parts.append(value if key in LEADING else f"{key}={value}")
        return ", ".join(parts)

    @property
    def is_plain(self) -> bool:
        """Whether it does nothing to explore."""
        settings = dict(self.settings)
        return settings["bonus"] == "none" and "true" not in (settings.get("poter"), settings.get("sil"))


@dataclass
class Group:
    """The seeds of one method on one env. Statistics use the finished ones only."""

    env: str
    method: Method
    runs: list[Run] = field(default_factory=list)

    @cached_property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.status == "finished"]

    def values(self, key: str) -> np.ndarray:
        """One figure of summary.json for each finished run. A success that never came is infinitely far."""
        missing = np.inf if key.endswith("_to_success") else np.nan
        return np.array([missing if run.summary[key] is None else run.summary[key] for run in self.finished])

    @property
    def has_success(self) -> bool:
        return any(run.summary["success_rate"] is not None for run in self.finished)


@dataclass(frozen=True)
class Scale:
    """How one env's results become scores: `low` scores 0 and `high` scores 1."""

    key: str
    low: float
    high: float
    meaning: str

    def scores(self, group: Group) -> np.ndarray:
        values = group.values(self.key)
        return np.where(np.isfinite(values), (values - self.low) / (self.high - self.low), 0.0)


@dataclass
class Comparison:
    """Runs arranged as methods by envs.

    Attributes:
        scales: One for each env that has a finished run.
        repeats: Pairs of a run that was left out and the run with the same settings and seed that was kept.
    """

    groups: dict[tuple[str, Method], Group]
    scales: dict[str, Scale]
    repeats: list[tuple[Run, Run]]

    @cached_property
    def methods(self) -> list[Method]:
        return sorted({method for _, method in self.groups}, key=_order)

    @cached_property
    def scores(self) -> dict[Method, dict[str, np.ndarray]]:
        """Each method's scores on the envs where it has a finished run."""
        scores: dict[Method, dict[str, np.ndarray]] = {method: {} for method in self.methods}
        for (env, method), group in self.groups.items():
            if group.finished:
                scores[method][env] = self.scales[env].scores(group)
        return {method: envs for method, envs in scores.items() if envs}

    @cached_property
    def complete(self) -> list[Method]:
        """The methods that have finished on every env, and so can be compared over all of them."""
        return [method for method, envs in self.scores.items() if len(envs) == len(self.scales)]

    @cached_property
    def baselines(self) -> dict[Method, Method]:
        """For each method that explores, the most similar one that does not and that shares an env."""
        plain = [method for method in self.scores if method.is_plain]
        baselines = {}
        for method, envs in self.scores.items():
            near = [other for other in plain if not method.is_plain and envs.keys() & self.scores[other]]
            if near:
                baselines[method] = min(near, key=lambda other: len({*other.settings} - {*method.settings}))
        return baselines


def compare(runs: Iterable[Run], ranges: Mapping[str, tuple[float, float]] | None = None) -> Comparison:
    """Group `runs`. `ranges` gives, for any env, the returns that score 0 and 1."""
    runs = sorted(runs, key=lambda run: (run.status != "finished", run.seed))
    varied = _varied(runs)
    groups: dict[tuple[str, Method], Group] = {}
    seen: dict[tuple[str, Method, int], Run] = {}
    repeats = []
    for run in runs:
        keys = [key for key, owners in varied.items() if _owner(key, run) in owners]
        method = Method(tuple((key, show(run.settings.get(key))) for key in keys))
        if (first := seen.setdefault((run.env, method, run.seed), run)) is run:
            groups.setdefault((run.env, method), Group(run.env, method)).runs.append(run)
        else:
            repeats.append((run, first))
    groups = dict(sorted(groups.items(), key=lambda item: (item[0][0], _order(item[0][1]))))
    finished = defaultdict(list)
    for group in groups.values():
        for run in group.finished:
            finished[group.env].append(run)
    ranges = ranges or {}
    for env in ranges.keys() - finished.keys():
        raise unknown("env in --range", env, finished)
    return Comparison(groups, {env: _scale(some, ranges.get(env)) for env, some in finished.items()}, repeats)


def _varied(runs: list[Run]) -> dict[str, set[Any]]:
    """The settings that name a method, each with the values of its owner under which it varies.

    A setting that only follows the env, such as a suite's default, does not make another method.
    """
    keys = {key for run in runs for key in run.settings} - {"env", "seed", *LEADING}
    varied: dict[str, set[Any]] = {
        key: {None}
        for key in LEADING
        if key == "bonus" or len({show(run.settings.get(key)) for run in runs}) > 1
    }
    for key in sorted(keys):
        first: dict[tuple[str, Any], Any] = {}
        for run in runs:
            owner, value = _owner(key, run), run.settings.get(key)
            if first.setdefault((run.env, owner), value) != value:
                varied.setdefault(key, set()).add(owner)
    return varied


def _owner(key: str, run: Run) -> Any:
    owner = OWNERS.get(key.partition(".")[0] if "." in key else "", "agent")
    return owner and show(run.settings.get(owner))


def _order(method: Method) -> tuple[bool, list[tuple[str, float, str]]]:
    """Plain methods first, then by their settings, with numbers in the order of their size."""
    return not method.is_plain, [(key, _size(value), value) for key, value in method.settings]


def _size(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.inf


def _scale(runs: list[Run], given: tuple[float, float] | None) -> Scale:
    if given:
        return Scale("mean_return", *given, "the return, in the range given")
    if any(run.stopped_early for run in runs):
        # A run that stops sooner has had less time to raise its return, so returns would favour the slow.
        budget = max(max(run.budget, run.summary["steps"]) for run in runs)
        return Scale("steps_to_success", budget, 0, "the share of the budget left at success; 0 if unsolved")
    returns = [run.summary["mean_return"] for run in runs]
    low, high = min(returns), max(returns)
    if low >= -1 and high <= 1:
        return Scale("mean_return", 0, 1, "the return itself")
    if low == high:
        return Scale("mean_return", low, low + 1, "0, as all runs have the same return")
    return Scale("mean_return", low, high, "the return, from the worst run here to the best")
