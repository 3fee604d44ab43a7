"""From run folders to a report: one HTML page, with its figures and tables in a folder beside it."""

import base64
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.figure import Figure

from offtrail.core.errors import InputError, choose
from offtrail.reports import exploration, figures, tables
from offtrail.reports.comparison import Comparison, Group, Method, compare
from offtrail.reports.notes import cautions
from offtrail.reports.runs import load_runs
from offtrail.reports.tables import Table
from offtrail.reports.wording import printable, some

# Drawing is the slow part, and nobody reads more. Tables are never cut.
MOST_LEARNING_FIGURES = 12
MOST_CLOSE_UPS = 6
MOST_ROWS = 40
OUR_FILES = re.compile(
    r"(learning|aggregates|profiles|improvement|exploration)-\d+\.(png|pdf)"
    r"|(results|aggregates|improvement|scales|settings|runs|left_out)\.csv"
)


@dataclass(frozen=True)
class Report:
    """What `report` wrote. `tables` holds those that have rows, by name."""

    page: Path
    files: Path
    headline: str
    notes: list[str]
    tables: dict[str, Table]


def report(
    folders: Iterable[str | Path] | str | Path,
    out: str | Path | None = None,
    *,
    format: str = "png",
    ranges: Mapping[str, tuple[float, float]] | None = None,
) -> Report:
    """Compare the runs in and below `folders`.

    Args:
        folders: Run folders, or folders that hold them at any depth.
        out: The HTML file. By default it is report.html in the first folder.
        format: "png" or "pdf", for the copies of the figures.
        ranges: For any env, the returns that score 0 and 1.
    """
    roots = [Path(folders)] if isinstance(folders, str | Path) else [Path(folder) for folder in folders]
    format = choose("figure format", format, ["png", "pdf"])
    if out is not None and Path(out).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page: give a file name that ends in .html, not {str(out)!r}.")
    runs, problems = load_runs(roots)
    comparison = compare(runs, ranges)
    makers = (
        tables.results,
        tables.aggregates,
        tables.improvements,
        tables.scales,
        tables.settings,
        tables.runs,
    )
    every = [tables.left_out(comparison, problems), *(make(comparison) for make in makers)]
    counted = sum(len(group.finished) for group in comparison.groups.values())
    headline = (
        f"Runs compared: {counted:,}. Left out: {len(every[0].rows):,}. "
        f"Methods: {len(comparison.scores):,}. Envs: {len(comparison.scales):,}."
    )
    page = (roots[0] / "report.html" if out is None else Path(out)).expanduser()
    notes = [printable(note) for note in cautions(comparison)]
    filled = {table.name: table for table in every if table.rows}
    result = Report(page, page.with_name(f"{page.stem}_files"), headline, notes, filled)
    try:
        _write(result, comparison, format)
    except OSError as error:
        raise InputError(f"Cannot write the report: {error}. Choose another place with --out.") from error
    return result


def _write(result: Report, comparison: Comparison, format: str) -> None:
    result.files.mkdir(parents=True, exist_ok=True)
    for stale in result.files.iterdir():
        if OUR_FILES.fullmatch(stale.name):
            stale.unlink()
    for table in result.tables.values():
        table.write_csv(result.files / f"{table.name}.csv")
    pictures: list[dict[str, str]] = []
    with matplotlib.rc_context(figures.STYLE):  # type: ignore[arg-type]
        for kind, description, figure in _figures(comparison, result):
            path = result.files / f"{kind}-{1 + sum(other['kind'] == kind for other in pictures)}.{format}"
            figure.canvas.print_figure(png := io.BytesIO(), format="png", dpi=130)
            if format == "png":
                path.write_bytes(png.getvalue())
            else:
                figure.savefig(path)
            encoded = base64.b64encode(png.getvalue()).decode()
            pictures.append({"kind": kind, "description": printable(description), "base64": encoded})
    engine = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    template = engine.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    result.page.write_text(template.render(vars(result), pictures=pictures).lstrip(), "utf-8")


def _figures(comparison: Comparison, result: Report) -> Iterator[tuple[str, str, Figure]]:
    """Each figure's kind, description and drawing. What is not drawn is added to the report's notes."""
    place = {method: divmod(index, figures.COLOURS) for index, method in enumerate(comparison.scores)}
    colours = {method: f"C{colour}" for method, (_, colour) in place.items()}
    sheets: dict[tuple[int, str], list[Group]] = defaultdict(list)
    for group in comparison.groups.values():
        if group.finished:
            sheets[place[group.method][0], group.env].append(group)
    order = sorted(sheets)
    for sheet in order[:MOST_LEARNING_FIGURES]:
        yield "learning", f"Learning curves on {sheet[1]}", figures.learning(sheets[sheet], colours)
    if rest := sorted({env for _, env in order[MOST_LEARNING_FIGURES:]}):
        result.notes.append(printable(f"Curves are missing on {some(rest)}. Report on fewer runs for them."))
    for name, even in [("aggregates", None), ("improvement", 0.5)]:
        if table := result.tables.get(name):
            yield name, table.title, figures.intervals(table, MOST_ROWS, even)
            if len(table.rows) > MOST_ROWS:
                result.notes.append(f'The figure "{table.title}" shows the {MOST_ROWS} best methods.')
    if comparison.complete:
        yield "profiles", "Performance profiles", figures.profiles(comparison, _profiled(comparison, result))
    yield from _close_ups(comparison, result)


def _profiled(comparison: Comparison, result: Report) -> dict[Method, str]:
    """The methods whose profiles are drawn, with their colours: all, or the best that colours tell apart."""
    if len(comparison.scores) <= figures.COLOURS:
        return {
            method: f"C{i}" for i, method in enumerate(comparison.scores) if method in comparison.complete
        }
    if len(comparison.complete) > figures.COLOURS:
        result.notes.append(f"The performance profiles show the {figures.COLOURS} methods with the best IQM.")
    rows = zip(comparison.complete, result.tables["aggregates"].rows, strict=True)
    best = sorted(rows, key=lambda pair: -pair[1]["IQM"].value)[: figures.COLOURS]
    return {method: f"C{index}" for index, (method, _) in enumerate(best)}


def _close_ups(comparison: Comparison, result: Report) -> Iterator[tuple[str, str, Figure]]:
    groups = list(comparison.groups.values())
    for group in groups[:MOST_CLOSE_UPS]:
        run = group.runs[0]
        title = f"{group.env}: {group.method.name}, seed {run.seed}"
        title += "" if run.status == "finished" else f" ({run.status})"
        try:
            phases = exploration.early_and_late(run.folder)
        except InputError as error:
            phases = []
            result.notes.append(printable(str(error)))
        yield "exploration", title, exploration.close_up(run, title, phases)
    if len(groups) > MOST_CLOSE_UPS:
        result.notes.append(f"Exploration is drawn for the first {MOST_CLOSE_UPS} of {len(groups):,} rows.")
