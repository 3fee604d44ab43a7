"""Grouping runs by the settings that differ, and putting their results on one scale."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from offtrail.core.errors import choose, unknown
from offtrail.reports.formatting import show
from offtrail.reports.names import Names
from offtrail.reports.runs import RunRecord
from offtrail.reports.statistics import Estimate, estimate, mean

# A table's settings are compared only among runs that agree on the setting that owns the table.
OWNERS = {"": None, "task": None, "reward": "bonus", "curriculum": "poter", "imitation": "sil"}
OWNERS |= {"search": "search", "searched": "searched", "hindsight": "her"}
# Each with its word in a method's name.
SWITCHES = {"poter": "PotER", "sil": "SIL", "her": "HER", "searched": "searched"}
LEADING = ("bonus", "agent", "poter", "sil", "her", "search", "searched")
CURVE_POINTS = 100


@dataclass(frozen=True)
class Method:
    """What sets some runs apart from the others on the same env, as (setting, value) pairs."""

    settings: tuple[tuple[str, str], ...]
    label: str | None = field(default=None, compare=False)

    @cached_property
    def name(self) -> str:
        """The user's label, or else the settings in words."""
        words = {("bonus", "none"): "no bonus"} | {(key, "true"): word for key, word in SWITCHES.items()}
        words[("search", "auto")] = "search=auto"
        parts = []
        for key, value in self.settings:
            if (key, value) in words:
                parts.append(words[key, value])
            elif key not in (*SWITCHES, "search"):
                parts.append(value if key in LEADING else f"{key}={value}")
        return self.label or ", ".join(parts)

    @property
    def is_plain(self) -> bool:
        """Whether it does nothing to explore."""
        settings = dict(self.settings)
        return settings["bonus"] == "none" and "true" not in map(settings.get, SWITCHES)


@dataclass
class Group:
    """The seeds of one method on one env. Statistics use the finished ones only."""

    env: str
    method: Method
    runs: list[RunRecord] = field(default_factory=list)

    @cached_property
    def finished(self) -> list[RunRecord]:
        return [run for run in self.runs if run.status == "finished"]

    def values(self, key: str) -> np.ndarray:
        """One figure of summary.json for each finished run. An event that never came is at infinity."""
        missing = np.inf if "_to_" in key else np.nan
        return np.array([missing if run.summary[key] is None else run.summary[key] for run in self.finished])

    @property
    def has_success(self) -> bool:
        """Whether its runs can count as solved, by a rule for episodes or by a target return."""
        return any(run.has_target for run in self.finished)

    def mean_at(self, metric: str, steps: np.ndarray) -> Estimate:
        """A metric's mean over all finished seeds at `steps`, or NaN until each seed has logged it.

        A run that has stopped keeps its last value. Dropping it would leave only the slow seeds in the mean.
        """
        values = np.stack([run.at(metric, steps) for run in self.finished], axis=-1)
        curve = estimate(mean, [np.nan_to_num(values)])
        return Estimate(*(np.where(np.isnan(values).any(-1), np.nan, part) for part in curve))

    @cached_property
    def curves(self) -> dict[str, tuple[np.ndarray, Estimate]]:
        """The steps and `mean_at` them of the return and the coverage, where every seed logged it."""
        if not self.finished:
            return {}
        steps = np.linspace(0, self.values("steps").max(), CURVE_POINTS + 1)
        return {
            metric: (steps, self.mean_at(metric, steps))
            for metric in ("mean_return", "coverage")
            if all(metric in run.series for run in self.finished)
        }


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
        methods: In the order of the tables and legends.
        baseline: The method that the user chose to compare the others with.
    """

    groups: dict[tuple[str, Method], Group]
    scales: dict[str, Scale]
    repeats: list[tuple[RunRecord, RunRecord]]
    methods: list[Method]
    baseline: Method | None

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
        """What each method is compared with: `baseline`, or the most similar method that does not explore."""
        bases = [m for m in self.scores if (m == self.baseline if self.baseline else m.is_plain)]
        baselines = {}
        for method, envs in self.scores.items():
            near = [other for other in bases if method not in bases and envs.keys() & self.scores[other]]
            if near:
                baselines[method] = min(near, key=lambda other: len({*other.settings} - {*method.settings}))
        return baselines


def compare(
    runs: Iterable[RunRecord],
    ranges: Mapping[str, tuple[float, float]] | None = None,
    *,
    labels: Mapping[str, str] | Sequence[str] = (),
    order: Sequence[str] = (),
    baseline: str | None = None,
) -> Comparison:
    """Group `runs` by env and method. The other arguments are those of `report`."""
    runs = sorted(runs, key=lambda run: (run.status != "finished", run.seed))
    varied = _varied(runs)
    found = [_method(run, varied) for run in runs]
    defaults, env_ids = sorted(set(found), key=_default_order), sorted({run.env for run in runs})
    names = Names([method.name for method in defaults], env_ids, labels)
    rank = {
        names.find(name, "--order"): i for i, name in enumerate([order] if isinstance(order, str) else order)
    }
    labelled = {method: Method(method.settings, names.shown[method.name]) for method in defaults}
    methods = sorted(labelled.values(), key=lambda method: rank.get(method.name, len(rank)))
    envs = sorted((names.shown[env] for env in env_ids), key=lambda env: rank.get(env, len(rank)))

    groups: dict[tuple[str, Method], Group] = {}
    seen: dict[tuple[str, Method, int], RunRecord] = {}
    repeats = []
    for run, method in zip(runs, found, strict=True):
        key = names.shown[run.env], labelled[method]
        if (first := seen.setdefault((*key, run.seed), run)) is run:
            groups.setdefault(key, Group(*key)).runs.append(run)
        else:
            repeats.append((run, first))
    place = {item: i for items in (envs, methods) for i, item in enumerate(items)}
    groups = {key: groups[key] for key in sorted(groups, key=lambda key: (place[key[0]], place[key[1]]))}

    finished = defaultdict(list)
    for group in groups.values():
        for run in group.finished:
            finished[group.env].append(run)
    given = {names.shown.get(env, env): bounds for env, bounds in (ranges or {}).items()}
    for env in given.keys() - finished.keys():
        raise unknown("env in --range", env, finished)
    scales = {env: _scale(some, given.get(env)) for env, some in finished.items()}
    chosen = None
    if baseline is not None:
        done = {method.name: method for (_, method), group in groups.items() if group.finished}
        chosen = done[choose("finished method in --baseline", names.find(baseline, "--baseline"), done)]
    return Comparison(groups, scales, repeats, methods, chosen)


def _method(run: RunRecord, varied: dict[str, set[Any]]) -> Method:
    keys = [key for key, owners in varied.items() if _owner(key, run) in owners]
    return Method(tuple((key, show(run.settings.get(key))) for key in keys))


def _varied(runs: list[RunRecord]) -> dict[str, set[Any]]:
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


def _owner(key: str, run: RunRecord) -> Any:
    owner = OWNERS.get(key.partition(".")[0] if "." in key else "", "agent")
    return owner and show(run.settings.get(owner))


def _default_order(method: Method) -> tuple[bool, list[tuple[str, float, str]]]:
    """Plain methods first, then by their settings, with numbers in the order of their size."""
    return not method.is_plain, [(key, _size(value), value) for key, value in method.settings]


def _size(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.inf


def _scale(runs: list[RunRecord], given: tuple[float, float] | None) -> Scale:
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
