"""Which panels a report has. What is not drawn is added to its notes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.axes import Axes

from offtrail.core.errors import InputError
from offtrail.reports import exploration, figures
from offtrail.reports.comparison import Comparison, Group
from offtrail.reports.formatting import some
from offtrail.reports.runs import RunRecord
from offtrail.reports.statistics import Estimate
from offtrail.reports.tables import ResultTable

# Drawing is the slow part, and nobody reads more. Tables are never cut.
MOST_LEARNING_ROWS = 12
MOST_SINGLE_RUNS = 6
MOST_INTERVALS = 40
SECTIONS = ("learning", "aggregates", "profiles", "improvement", "exploration", "searches")


class Panel(NamedTuple):
    """A figure, with its place on the page: one of the `SECTIONS`, and the heading of its row there."""

    section: str
    heading: str
    name: str
    axes: Axes


def learning(comparison: Comparison, notes: list[str]) -> Iterator[Panel]:
    """A row for each env, and further rows where there are more methods than colours."""
    place = {method: divmod(index, figures.COLOURS) for index, method in enumerate(comparison.scores)}
    colours = {method: f"C{colour}" for method, (_, colour) in place.items()}
    rows: dict[tuple[int, str], list[Group]] = defaultdict(list)
    for group in comparison.groups.values():
        if group.finished:
            rows[place[group.method][0], group.env].append(group)
    order = sorted(rows, key=lambda row: row[0])
    for row in order[:MOST_LEARNING_ROWS]:
        groups, heading = rows[row], row[1] + (f" ({row[0] + 1})" if row[0] else "")
        for metric, name in [("mean_return", "return"), ("coverage", "coverage")]:
            if any(metric in group.curves for group in groups):
                yield Panel("learning", heading, name, figures.mean_curves(groups, colours, metric))
        for unit in ("steps", "seconds") if any(group.has_success for group in groups) else ():
            yield Panel("learning", heading, f"solved by {unit}", figures.share_solved(groups, colours, unit))
    if rest := sorted({env for _, env in order[MOST_LEARNING_ROWS:]}):
        notes.append(f"Curves are not drawn for {some(rest)}. Report on fewer runs, or see curves.csv.")


def scores(comparison: Comparison, tables: Mapping[str, ResultTable], notes: list[str]) -> Iterator[Panel]:
    """The intervals of the two tables of scores, and the performance profiles."""
    for table in (tables[name] for name in ("aggregates", "improvement") if name in tables):
        columns = [key for key, cell in table.rows[0].items() if isinstance(cell, Estimate)]
        rows = [table.rows[index] for index in _best(table, columns[0], MOST_INTERVALS)]
        if len(rows) < len(table.rows):
            notes.append(f'The figures of "{table.title}" show the {MOST_INTERVALS} best methods.')
        for column in columns:
            yield Panel(table.name, "", column, figures.intervals(rows, column))
    if not comparison.complete:
        return
    best = [comparison.complete[index] for index in _best(tables["aggregates"], "IQM", figures.COLOURS)]
    if len(best) < len(comparison.complete):
        notes.append(f"The performance profiles show the {figures.COLOURS} methods with the best IQM.")
    coloured = list(comparison.scores) if len(comparison.scores) <= figures.COLOURS else best
    colours = {method: f"C{coloured.index(method)}" for method in best}
    yield Panel("profiles", "", "profiles", figures.profiles(comparison, colours))


def _best(table: ResultTable, column: str, most: int) -> list[int]:
    """The numbers of the `most` rows with the highest estimates, in the table's order."""
    return sorted(sorted(range(len(table.rows)), key=lambda i: -table.rows[i][column].value)[:most])


def single_runs(
    comparison: Comparison, entries: Sequence[int | str] | None, notes: list[str]
) -> Iterator[Panel]:
    """The first seed of each method. The maps of one env's observations share their axes."""
    groups = list(comparison.groups.values())[:MOST_SINGLE_RUNS]
    if len(comparison.groups) > len(groups):
        notes.append(f"Exploration is drawn for the first {len(groups)} of {len(comparison.groups):,} rows.")
    samples = [_or_note(exploration.read_sample, group.runs[0].folder, notes) for group in groups]
    unmapped = []
    for group, sample in zip(groups, samples, strict=True):
        run = group.runs[0]
        heading = f"{group.env}: {group.method.name}, seed {run.seed}"
        heading += "" if run.status == "finished" else f" ({run.status})"
        phases = _or_note(exploration.early_and_late, run.folder, notes) or []
        for name, axes in (*exploration.metric_panels(run), *exploration.grid_panels(phases)):
            yield Panel("exploration", heading, name, axes)
        if sample and (entries or not phases):
            pairs = zip(groups, samples, strict=True)
            beside = [s for g, s in pairs if s and g.env == group.env and s.names == sample.names]
            try:
                axes = exploration.visit_map(sample, entries or exploration.default_entries(beside), beside)
                yield Panel("exploration", heading, "map", axes)
            except InputError as error:
                unmapped.append(f"No map of {group.env}. {error}")
        elif entries:
            unmapped.append(f"No map of {group.env}: its run kept no vector observations in coverage.npz.")
    if unmapped and len(unmapped) == len(groups):
        raise InputError(unmapped[0])
    notes += dict.fromkeys(unmapped)


def searches(records: Sequence[RunRecord], notes: list[str]) -> Iterator[Panel]:
    for record in records[:MOST_SINGLE_RUNS]:
        heading = f"{record.env}, seed {record.seed} ({record.folder.name})"
        for name, axes in exploration.metric_panels(record):
            yield Panel("searches", heading, name, axes)
        if drawn := _or_note(exploration.search_map, record.folder, notes):
            yield Panel("searches", heading, "map", drawn)
    if len(records) > MOST_SINGLE_RUNS:
        notes.append(f"The first {MOST_SINGLE_RUNS} of {len(records):,} searches are drawn.")


def _or_note(read: Callable[[Path], Any], folder: Path, notes: list[str]) -> Any:
    try:
        return read(folder)
    except InputError as error:
        notes.append(str(error))
        return None
