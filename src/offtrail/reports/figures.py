"""The figures that compare methods. They use no pyplot state and need no display."""

import textwrap
from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from offtrail.reports import statistics
from offtrail.reports.comparison import Comparison, Group, Method
from offtrail.reports.statistics import Estimate, estimate
from offtrail.reports.tables import Table
from offtrail.reports.wording import number, printable

STYLE = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "pdf.fonttype": 42,
}
WIDTH = 10.0  # inches
COLOURS = 10
POINTS = 100
BAND_RESAMPLES = 500


def panels(count: int, height: float, **sharing: bool) -> tuple[Figure, list[Axes]]:
    figure = Figure((WIDTH, height), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False, **sharing)[0])  # type: ignore[call-overload]


def wrapped(text: str, width: int) -> str:
    return textwrap.fill(printable(text), width, max_lines=4)


def label_x(axes: Axes, name: str) -> None:
    axes.set_xlabel(name)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
    axes.grid()


def mean_curve(group: Group, steps: np.ndarray) -> Estimate:
    """The mean training return over all finished seeds, or NaN until each has finished an episode.

    A run that has stopped keeps its last value. Dropping it would leave only the slow seeds in the mean.
    """
    values = np.stack([run.at("mean_return", steps) for run in group.finished], axis=-1)
    curve = estimate(statistics.mean, [np.nan_to_num(values)], BAND_RESAMPLES)
    return Estimate(*(np.where(np.isnan(values).any(-1), np.nan, part) for part in curve))


def learning(groups: Sequence[Group], colours: dict[Method, str]) -> Figure:
    """One env's learning curves, and the share of seeds solved against steps and against seconds."""
    judged = any(group.has_success for group in groups)
    names = []
    figure, (curves, *solved) = panels(3 if judged else 1, 3.1 + 0.1 * len(groups))
    for group in groups:
        colour, ends = colours[group.method], group.values("steps")
        steps = np.linspace(0, ends.max(), POINTS)
        curve = mean_curve(group, steps)
        curves.fill_between(steps, curve.low, curve.high, color=colour, alpha=0.15, linewidth=0)
        curves.plot(steps, curve.value, color=colour, linestyle=":")
        curves.plot(steps, np.where(steps <= ends.min(), curve.value, np.nan), color=colour)
        for axes, keys in zip(solved, [("steps", "steps"), ("seconds", "cpu_seconds")], strict=False):
            _share_solved(axes, group.values(f"{keys[0]}_to_success"), group.values(keys[1]), colour)
        count = f"{np.isfinite(group.values('steps_to_success')).sum()} of {len(ends)} solved"
        names.append(f"{group.method.name} ({count if judged else f'n = {len(ends)}'})")
    curves.set_ylabel("training return")
    for axes, name in zip([curves, *solved], ["steps", "steps", "CPU seconds"], strict=False):
        label_x(axes, name)
        axes.set_xlim(left=0)
    for axes in solved:
        axes.set(ylabel="share of seeds solved", ylim=(-0.05, 1.05))
    figure.suptitle(wrapped(groups[0].env, 100))
    _legend(figure, names, [colours[group.method] for group in groups])
    return figure


def _share_solved(axes: Axes, successes: np.ndarray, ends: np.ndarray, colour: str) -> None:
    solved = np.isfinite(successes)
    times = np.sort(successes[solved])
    shares = np.arange(len(times) + 1) / len(successes)
    axes.step([0, *times, ends.max()], [*shares, shares[-1]], where="post", color=colour)
    if not solved.all():
        levels = shares[np.searchsorted(times, ends[~solved], side="right")]
        axes.plot(ends[~solved], levels, "x", color=colour)


def profiles(comparison: Comparison, colours: dict[Method, str]) -> Figure:
    """The performance profile of each method in `colours`."""
    figure, (axes,) = panels(1, 3.1 + 0.1 * len(colours))
    scores = {method: list(comparison.scores[method].values()) for method in colours}
    every = np.concatenate([task for tasks in scores.values() for task in tasks])
    thresholds = np.linspace(min(0, every.min()), max(1, every.max()), POINTS + 1)
    for method, tasks in scores.items():
        shares = estimate(partial(statistics.profile, thresholds), tasks, BAND_RESAMPLES)
        axes.fill_between(thresholds, shares.low, shares.high, color=colours[method], alpha=0.12, linewidth=0)
        axes.plot(thresholds, shares.value, color=colours[method])
    label_x(axes, "score")
    axes.set(ylabel="share of runs above the score", ylim=(-0.05, 1.05))
    _legend(figure, [method.name for method in colours], list(colours.values()))
    return figure


def intervals(table: Table, most: int, even: float | None = None) -> Figure:
    """A panel for each of a table's estimates, with a row for each of its `most` best methods."""
    columns = [key for key, cell in table.rows[0].items() if isinstance(cell, Estimate)]
    rows = sorted(table.rows, key=lambda row: -row[columns[0]].value)[:most]
    names = [wrapped(row["method"], 48) for row in rows]
    lines = 1 + max(name.count("\n") for name in names)
    figure, every = panels(len(columns), 0.7 + len(rows) * (0.1 + 0.14 * lines), sharey=True)
    for axes, column in zip(every, columns, strict=True):
        value, low, high = np.array([row[column] for row in rows], dtype=float).T
        axes.hlines(range(len(rows)), low, high, linewidth=7, alpha=0.4)
        axes.plot(value, range(len(rows)), "o", markersize=4)
        label_x(axes, column)
        if even is not None:
            axes.axvline(even, color="grey", linestyle="--")
            axes.set(xlim=(-0.02, 1.02), xticks=[0, 0.25, 0.5, 0.75, 1])
    every[0].set_yticks(range(len(rows)), names)
    every[0].set_ylim(len(rows) - 0.5, -0.5)
    return figure


def _legend(figure: Figure, names: Sequence[str], colours: Sequence[str]) -> None:
    handles = [Line2D([], [], color=colour) for colour in colours]
    columns = 3 if max(map(len, names)) <= 40 else 2
    figure.legend(handles, [wrapped(name, 70) for name in names], loc="outside lower center", ncols=columns)
