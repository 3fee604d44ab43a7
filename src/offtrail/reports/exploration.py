"""The panels of a single run or search: its metrics over time, where it went and where the bonus paid."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import CenteredNorm, LogNorm
from matplotlib.image import imread
from matplotlib.ticker import NullLocator

from offtrail.core.errors import InputError, printable, unknown
from offtrail.reports.figures import METRIC_NAMES, label_axes, marker_for, new_panel, start_at_zero
from offtrail.reports.formatting import number
from offtrail.reports.runs import RunRecord

NAMES = METRIC_NAMES | {"bonus/total": "weighted bonus", "bonus/weight": "weight"}
BINS = 48
UNVISITED = "0.85"  # a grey


class Phase(NamedTuple):
    """A stretch of training on a grid: the visits to each square, and the mean bonus there."""

    name: str
    visits: np.ma.MaskedArray
    bonus: np.ma.MaskedArray


class Sample(NamedTuple):
    """Observations [n, entry] from coverage.npz, with the visits that each stands for and its step."""

    names: list[str]
    observations: np.ndarray
    visits: np.ndarray
    steps: np.ndarray

    def column(self, entry: int | str) -> tuple[str, np.ndarray]:
        """The name and values of an entry, given by its number or its name, or of "steps"."""
        text = str(entry).strip()
        if text == "steps":
            return text, self.steps
        if text not in self.names and not (text.isdecimal() and int(text) < len(self.names)):
            error = unknown("entry in --map", text, [*self.names, "steps"])
            raise InputError(f"{error} Or give a number from 0 to {len(self.names) - 1}.")
        index = self.names.index(text) if text in self.names else int(text)
        return self.names[index], self.observations[:, index]


def metric_panels(run: RunRecord) -> Iterator[tuple[str, Axes]]:
    """A panel for each of the run's curves, and one for all raw terms of its bonus."""
    for key in filter(run.series.__contains__, NAMES):
        axes = new_panel()
        axes.plot(*run.series[key], marker=marker_for(run.series[key][1]))
        label_axes(axes, "steps", NAMES[key])
        start_at_zero(axes, key)
        yield NAMES[key], axes
    if terms := sorted(run.series.keys() - NAMES.keys()):
        axes = new_panel(legend=[(key.removeprefix("bonus/"), f"C{i}") for i, key in enumerate(terms)])
        for key in terms:
            axes.plot(*run.series[key])
        label_axes(axes, "steps", "raw bonus")
        if len(terms) > 1 and all(run.series[key][1].min() > 0 for key in terms):
            axes.set_yscale("log")  # raw terms differ by orders of magnitude
            _plain_ticks(axes.yaxis)
        yield "raw bonus", axes


def early_and_late(folder: Path) -> list[Phase]:
    """The first and the last quarter of the phases in visits.npz, if the run has that file."""
    if (arrays := _read(folder / "visits.npz", visits=float, bonus=float, steps=float)) is None:
        return []
    visits, bonus, ends = arrays
    if visits.ndim != 3 or bonus.shape != visits.shape or ends.shape != visits.shape[:1]:
        raise _damaged(folder / "visits.npz", "its arrays have the wrong shapes")
    size, edges = max(1, len(ends) // 4), [0, *ends]
    phases = []
    for start in sorted({0, len(ends) - size}) if visits.any() else []:
        counts = np.ma.masked_less_equal(visits[start : start + size].sum(0), 0)
        name = f"steps {number(edges[start])} to {number(edges[start + size])}"
        phases.append(Phase(name, counts, bonus[start : start + size].sum(0) / counts))
    return [phase for phase in phases if phase.visits.count()]


def grid_panels(phases: Sequence[Phase]) -> Iterator[tuple[str, Axes]]:
    """Visits share one colour scale. Each bonus map has its own, as the weight changes over a run."""
    norm = LogNorm(1, max([10, *(phase.visits.max() for phase in phases)]))
    maps: list[tuple[str, Phase, dict[str, Any]]] = [
        ("visits", phase, {"X": phase.visits, "norm": norm}) for phase in phases
    ]
    if any(phase.bonus.any() for phase in phases):
        maps += [
            ("bonus per visit", p, {"X": p.bonus, "norm": CenteredNorm(), "cmap": "RdBu_r"}) for p in phases
        ]
    for name, phase, picture in maps:
        axes = new_panel(phase.name)
        axes.set(xticks=[], yticks=[], facecolor=UNVISITED)
        _colour_bar(axes, axes.imshow(**picture), name)
        yield name, axes


def search_map(folder: Path) -> Axes | None:
    """The map that a search drew, if any. A link is not followed, as the page may be passed on."""
    path = folder / "map.png"
    if path.is_symlink() or not path.exists():
        return None
    try:
        picture = imread(path)
    except (OSError, SyntaxError, ValueError) as error:
        raise _damaged(path, error) from error
    axes = new_panel()
    axes.imshow(picture)
    axes.set_axis_off()
    return axes


def read_sample(folder: Path) -> Sample | None:
    """The observations in coverage.npz, if the run has any."""
    path = folder / "coverage.npz"
    if (arrays := _read(path, names=str, observations=float, visits=float, steps=float)) is None:
        return None
    names, observations, visits, steps = arrays
    if names.ndim != 1 or visits.ndim != 1 or observations.shape != (*steps.shape, *names.shape):
        raise _damaged(path, "its arrays have the wrong shapes")
    if visits.shape != steps.shape or not all(np.isfinite(array).all() for array in arrays[1:]):
        raise _damaged(path, "it holds invalid numbers")
    return Sample(names.tolist(), observations, visits, steps) if observations.size else None


def default_entries(samples: Sequence[Sample]) -> tuple[int | str, int | str]:
    """The first two entries that ever change. A single one is drawn against the steps."""
    changing = np.flatnonzero(np.ptp(np.concatenate([s.observations for s in samples]), axis=0)).tolist()
    return (changing[0], changing[1]) if len(changing) > 1 else ("steps", (changing or [0])[0])


def visit_map(sample: Sample, entries: Sequence[int | str], beside: Sequence[Sample]) -> Axes:
    """The visits to two entries' values, on axes that also span the samples `beside` it."""
    (x_name, x), (y_name, y) = map(sample.column, entries)
    edges = [_edges(np.concatenate([other.column(entry)[1] for other in beside])) for entry in entries]
    visits = np.histogram2d(x, y, edges, weights=sample.visits)[0].T
    axes = new_panel()
    norm = LogNorm(1, max(10, visits.max()))
    mesh = axes.pcolormesh(*edges, np.ma.masked_less_equal(visits, 0), norm=norm, rasterized=True)
    axes.set(xlabel=printable(x_name), ylabel=printable(y_name), facecolor=UNVISITED)
    if x_name == "steps":
        axes.xaxis.set_major_formatter(lambda value, _: number(value))
    _colour_bar(axes, mesh, "visits")
    return axes


def _edges(values: np.ndarray) -> np.ndarray:
    """Equal bins, or one for each value of an entry that takes few, so that no empty stripes lie between."""
    levels = np.unique(values)
    if len(levels) == 1:
        return levels + np.array([-0.5, 0.5]) * max(1, abs(levels[0]))
    gap = np.diff(levels).min()
    count = round((levels[-1] - levels[0]) / gap) + 1
    if count <= 4 * BINS:
        return np.linspace(levels[0] - gap / 2, levels[-1] + gap / 2, count + 1)
    return np.linspace(levels[0], levels[-1], BINS + 1)


def _read(path: Path, **dtypes: type) -> list[np.ndarray] | None:
    if not path.exists():
        return None
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            return [arrays[name].astype(dtype) for name, dtype in dtypes.items()]
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile, ZlibError) as error:
        raise _damaged(path, error) from error


def _damaged(path: Path, why: object) -> InputError:
    return InputError(f"{path} is damaged, so it has no map: {why}")


def _colour_bar(axes: Axes, picture: Any, label: str) -> None:
    bar = axes.figure.colorbar(picture, label=label)
    if isinstance(picture.norm, LogNorm):
        _plain_ticks(bar.ax.yaxis)


def _plain_ticks(axis: Axis) -> None:
    """Logarithmic ticks without TeX, which is off so that users' names stay text."""
    axis.set_major_formatter(lambda value, _: number(value))
    axis.set_minor_locator(NullLocator())
