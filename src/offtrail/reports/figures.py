"""The panels that compare methods. Each is a figure of its own; none uses pyplot's state or a display."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from offtrail.core.errors import printable
from offtrail.reports import statistics
from offtrail.reports.comparison import CURVE_POINTS, Comparison, Group, Method
from offtrail.reports.formatting import number
from offtrail.reports.statistics import estimate

COLUMN_WIDTH = 3.25  # inches: one column of a two-column paper
COLOURS = 10
LINE_HEIGHT = 0.15  # inches
LETTERS_PER_INCH = 15
METRIC_NAMES = {"mean_return": "training return", "best_return": "best return", "coverage": "cells seen"}


def style(width: float) -> dict[str, Any]:
    """Matplotlib's settings for panels that are `width` inches wide."""
    return {
        "figure.figsize": (width, min(0.7 * width, 3.2)),
        "text.parse_math": False,  # users' names stay text
        "text.usetex": False,
        "font.size": 8,
        "axes.titlesize": 8,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "lines.linewidth": 1.2,
        "grid.alpha": 0.25,
        "legend.frameon": False,
        "legend.fontsize": 7,
        "pdf.fonttype": 42,
        "savefig.bbox": "standard",  # a tight box would change the width
    }


def new_panel(title: str = "", legend: Sequence[tuple[str, str]] = ()) -> Axes:
    """The axes of a new figure, which is made taller for a legend of (name, colour) below it."""
    figure = Figure(layout="constrained")
    letters = int(LETTERS_PER_INCH * figure.get_figwidth())
    axes = figure.subplots()
    axes.set_title(wrapped(title, letters))
    if legend:
        names = [wrapped(name, letters) for name, _ in legend]
        columns = max(1, letters // (6 + max(map(len, names))))
        lines = -(-sum(1 + name.count("\n") for name in names) // columns)
        handles = [Line2D([], [], color=colour) for _, colour in legend]
        figure.legend(handles, names, loc="outside lower center", ncols=columns, columnspacing=1)
        figure.set_figheight(figure.get_figheight() + LINE_HEIGHT * (lines + 0.5))
    return axes


def wrapped(text: str, width: int) -> str:
    return textwrap.fill(printable(text), width, max_lines=4)


def label_axes(axes: Axes, x: str, y: str = "") -> None:
    axes.set(xlabel=printable(x), ylabel=printable(y))
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(lambda value, _: number(value))
    axes.grid()


def mean_curves(groups: Sequence[Group], colours: Mapping[Method, str], metric: str) -> Axes:
    """One env's curves of a metric with their bands. A curve is dotted once one of its seeds has stopped."""
    groups = [group for group in groups if metric in group.curves]
    axes = new_panel(groups[0].env, [(group.method.name, colours[group.method]) for group in groups])
    for group in groups:
        colour, (steps, curve) = colours[group.method], group.curves[metric]
        all_running = steps <= group.values("steps").min()
        axes.fill_between(steps, curve.low, curve.high, color=colour, alpha=0.15, linewidth=0)
        axes.plot(steps, curve.value, color=colour, linestyle=":", marker=marker_for(curve.value))
        axes.plot(steps, np.where(all_running, curve.value, np.nan), color=colour)
    label_axes(axes, "steps", METRIC_NAMES[metric])
    start_at_zero(axes, metric)
    return axes


def marker_for(values: np.ndarray) -> str:
    """A line through a single point would be invisible."""
    return "." if np.isfinite(values).sum() == 1 else ""


def start_at_zero(axes: Axes, metric: str) -> None:
    axes.set_xlim(left=0)
    if metric == "coverage":
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])


def share_solved(groups: Sequence[Group], colours: Mapping[Method, str], unit: str) -> Axes:
    """The share of seeds solved against "steps" or "seconds". A cross marks where an unsolved seed ended."""
    axes = new_panel(groups[0].env, [(group.method.name, colours[group.method]) for group in groups])
    for group in groups:
        successes = group.values(f"{unit}_to_success")
        ends = group.values("steps" if unit == "steps" else "cpu_seconds")
        solved, colour = np.isfinite(successes), colours[group.method]
        times = np.sort(successes[solved])
        shares = np.arange(len(times) + 1) / len(successes)
        axes.step([0, *times, ends.max()], [*shares, shares[-1]], where="post", color=colour)
        axes.plot(
            ends[~solved], shares[np.searchsorted(times, ends[~solved], side="right")], "x", color=colour
        )
    label_axes(axes, "steps" if unit == "steps" else "CPU seconds", "share of seeds solved")
    axes.set(xlim=(0, None), ylim=(-0.05, 1.05))
    return axes


def profiles(comparison: Comparison, colours: Mapping[Method, str]) -> Axes:
    """The performance profile of each method in `colours`."""
    axes = new_panel(legend=[(method.name, colour) for method, colour in colours.items()])
    scores = {method: list(comparison.scores[method].values()) for method in colours}
    every = np.concatenate([task for tasks in scores.values() for task in tasks])
    thresholds = np.linspace(min(0, every.min()), max(1, every.max()), CURVE_POINTS + 1)
    for method, tasks in scores.items():
        shares = estimate(statistics.mean, [np.less.outer(thresholds, task) for task in tasks])
        axes.fill_between(thresholds, shares.low, shares.high, color=colours[method], alpha=0.12, linewidth=0)
        axes.plot(thresholds, shares.value, color=colours[method])
    label_axes(axes, "score", "share of runs above the score")
    axes.set_ylim(-0.05, 1.05)
    return axes


def intervals(rows: Sequence[Mapping[str, Any]], column: str) -> Axes:
    """One column of a table's estimates, with a row for each method."""
    axes = new_panel()
    figure = figure_of(axes)
    names = [wrapped(row["method"], int(0.45 * LETTERS_PER_INCH * figure.get_figwidth())) for row in rows]
    figure.set_figheight(0.6 + len(rows) * LINE_HEIGHT * (1.5 + max(name.count("\n") for name in names)))
    value, low, high = np.array([row[column] for row in rows], dtype=float).T
    axes.hlines(range(len(rows)), low, high, linewidth=6, alpha=0.4)
    axes.plot(value, range(len(rows)), "o", markersize=3.5)
    label_axes(axes, column)
    if column == "probability":
        axes.axvline(0.5, color="grey", linestyle="--")
        axes.set(xlim=(-0.02, 1.02), xticks=[0, 0.5, 1], xlabel="probability of improvement")
    axes.set_yticks(range(len(rows)), names)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    return axes


def figure_of(axes: Axes) -> Figure:
    assert isinstance(axes.figure, Figure)
    return axes.figure
