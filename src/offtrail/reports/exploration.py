"""One run up close: its return and bonus terms over time, where it went and where the bonus paid."""

from pathlib import Path
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np
from matplotlib.axis import Axis
from matplotlib.colors import CenteredNorm, LogNorm
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import NullFormatter

from offtrail.core.errors import InputError
from offtrail.reports.figures import WIDTH, label_x, wrapped
from offtrail.reports.runs import Run
from offtrail.reports.wording import number

Phase = tuple[str, np.ndarray, np.ndarray]  # its name, the visits to each cell, and the mean bonus there
NAMES = {"mean_return": "task return", "bonus/total": "weighted bonus", "bonus/weight": "weight"}


def early_and_late(folder: Path) -> list[Phase]:
    """The first and the last quarter of the phases in visits.npz, if the run has that file."""
    if not (folder / "visits.npz").exists():
        return []
    try:
        with (folder / "visits.npz").open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            visits, bonus, ends = (arrays[name].astype(float) for name in ("visits", "bonus", "steps"))
        if visits.ndim != 3 or bonus.shape != visits.shape or ends.shape != visits.shape[:1]:
            raise ValueError("its arrays have the wrong shapes")
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile, ZlibError) as error:
        raise InputError(f"{folder / 'visits.npz'} is damaged, so it has no map: {error}") from error
    size, edges = max(1, len(ends) // 4), [0, *ends]
    phases = []
    for start in sorted({0, len(ends) - size}) if visits.any() else []:
        counts = np.ma.masked_less_equal(visits[start : start + size].sum(0), 0)
        name = f"steps {number(edges[start])} to {number(edges[start + size])}"
        phases.append((name, counts, bonus[start : start + size].sum(0) / counts))
    return [phase for phase in phases if phase[1].count()]


def close_up(run: Run, title: str, phases: list[Phase]) -> Figure:
    figure = Figure((WIDTH, 4.8 if phases else 2.5), layout="constrained")
    figure.suptitle(wrapped(title, 120))
    parts = figure.subfigures(2 if phases else 1, squeeze=False)[:, 0]
    terms = sorted(run.series.keys() - NAMES.keys())
    weighted: list[list[str]] = [[key] for key in ("bonus/total", "bonus/weight") if key in run.series]
    rows: list[list[str]] = [["mean_return"], *([terms] if terms else []), *weighted]
    for axes, keys in zip(parts[0].subplots(1, len(rows), squeeze=False)[0], rows, strict=True):
        lines = [axes.plot(*run.series.get(key, ([], [])))[0] for key in keys]
        axes.set_title(NAMES.get(keys[0], "raw bonus"))
        label_x(axes, "steps")
        if keys is terms:
            axes.legend(lines, [wrapped(key.removeprefix("bonus/"), 24) for key in keys], frameon=True)
            if len(keys) > 1 and all(run.series[key][1].min() > 0 for key in keys):
                axes.set_yscale("log")  # raw terms differ by orders of magnitude
                _plain_ticks(axes.yaxis)
    if phases:
        _maps(parts[1], phases)
    return figure


def _maps(figure: SubFigure, phases: list[Phase]) -> None:
    """Visits share one colour scale. Each bonus map has its own, as the weight changes over a run."""
    paid = any(bonus.any() for _, _, bonus in phases)
    axes = figure.subplots(1, len(phases) * (1 + paid), squeeze=False, subplot_kw={"facecolor": "0.75"})[0]
    norm = LogNorm(1, max(10, *(visits.max() for _, visits, _ in phases)))
    for index, (name, visits, bonus) in enumerate(phases):
        picture = axes[index].imshow(visits, norm=norm)
        axes[index].set(title=f"visits\n{name}", xticks=[], yticks=[])
        if paid:
            beside = axes[len(phases) + index]
            beside.set(title=f"bonus per visit\n{name}", xticks=[], yticks=[])
            figure.colorbar(beside.imshow(bonus, norm=CenteredNorm(), cmap="RdBu_r"), shrink=0.7)
    _plain_ticks(figure.colorbar(picture, shrink=0.7).ax.yaxis)
    for each in axes:
        each.set_anchor("C")


def _plain_ticks(axis: Axis) -> None:
    """Logarithmic ticks without TeX, which is off so that users' names stay text."""
    axis.set_major_formatter(lambda value, _: number(value))
    axis.set_minor_formatter(NullFormatter())
