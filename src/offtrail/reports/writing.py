"""From run folders to a report: one HTML page, with its panels and tables in a folder beside it."""

import base64
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import Any

import jinja2
import matplotlib

from offtrail.core.errors import InputError, RunError, choose, printable
from offtrail.core.files import subfolder, write_output
from offtrail.reports import figures, panels, tables
from offtrail.reports.comparison import compare
from offtrail.reports.notes import cautions
from offtrail.reports.runs import load_records
from offtrail.reports.tables import ResultTable

DPI = 200
OUR_FILES = re.compile(
    rf"({'|'.join(panels.SECTIONS)})-\d+(-[\w-]+)?\.(png|pdf)"
    r"|(results|curves|diagnoses|aggregates|improvement|scales|settings|runs|searches|left_out)\.csv"
)


@dataclass(frozen=True)
class Report:
    """What `report` wrote. `tables` holds those that have rows, by name."""

    page: Path
    files: Path
    headline: str
    notes: list[str]
    tables: dict[str, ResultTable]


def report(
    folders: Iterable[str | Path] | str | Path,
    out: str | Path | None = None,
    *,
    format: str = "png",
    ranges: Mapping[str, tuple[float, float]] | None = None,
    labels: Mapping[str, str] | Sequence[str] = (),
    order: Sequence[str] = (),
    baseline: str | None = None,
    map: Sequence[int | str] | None = None,
    width: float = figures.COLUMN_WIDTH,
) -> Report:
    """Compare the runs in and below `folders`.

    Args:
        folders: Folders of runs or searches, or folders that hold them at any depth.
        out: The HTML file. By default it is report.html in the first folder.
        format: "png" or "pdf", for the files of the panels.
        ranges: For any env, the returns that score 0 and 1.
        labels: What to call any method or env, by its default name; or a list of "NAME=LABEL".
        order: The methods and envs that come first, by name or label.
        baseline: The method that the probability of improvement is measured against.
        map: The two entries of the observation whose visits are drawn, by number or name.
        width: Of each panel, in inches.
    """
    roots = [Path(folders)] if isinstance(folders, str | Path) else [Path(folder) for folder in folders]
    format = choose("figure format", format, ["png", "pdf"])
    if out is not None and Path(out).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page: give a file name that ends in .html, not {str(out)!r}.")
    if map is not None and (isinstance(map, str) or len(map) != 2):
        raise InputError(f"--map takes two entries of the observation, such as 0,1, not {map!r}.")
    if not 2 <= width <= 20:
        raise InputError(f"--width is a panel's width in inches, from 2 to 20, not {width}.")
    records, problems = load_records(roots)
    runs, searches = ([record for record in records if record.is_search == kind] for kind in (False, True))
    comparison = compare(runs, ranges, labels=labels, order=order, baseline=baseline)
    left_out = tables.left_out(comparison, problems)
    every = [left_out, *(make(comparison) for make in tables.OF_A_COMPARISON), tables.searches(searches)]
    filled = {table.name: table for table in every if table.rows}
    counted = sum(len(group.finished) for group in comparison.groups.values())
    headline = (
        f"Runs compared: {counted:,}. Left out: {len(left_out.rows):,}. "
        f"Methods: {len(comparison.scores):,}. Envs: {len(comparison.scales):,}."
    ) + (f" Searches: {len(searches):,}." if searches else "")

    notes = list(cautions(comparison))
    with matplotlib.rc_context(figures.style(width)):  # type: ignore[arg-type]
        drawn = chain(
            panels.learning(comparison, notes),
            panels.scores(comparison, filled, notes),
            panels.single_runs(comparison, map, notes),
            panels.searches(searches, notes),
        )
        contents, pictures = _render(drawn, format)
    contents |= {f"{name}.csv": table.as_csv().encode() for name, table in filled.items()}
    page = (roots[0] / "report.html" if out is None else Path(out)).expanduser()
    result = Report(
        page, page.with_name(f"{page.stem}_files"), headline, [printable(n) for n in notes], filled
    )
    engine = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    template = engine.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    try:
        _write(result, template.render(vars(result), pictures=pictures).lstrip().encode(), contents)
    except (OSError, RunError) as error:
        cause = error.__cause__ or error
        raise InputError(f"Cannot write the report: {cause}. Choose another place with --out.") from error
    return result


def _render(drawn: Iterable[panels.Panel], format: str) -> tuple[dict[str, bytes], dict[str, Any]]:
    """Each panel's file by its name, and the page's pictures by section and heading."""
    contents: dict[str, bytes] = {}
    pictures: dict[str, Any] = defaultdict(lambda: defaultdict(list))
    counts: Counter[str] = Counter()
    for section, heading, name, axes in drawn:
        figure, saved = figures.figure_of(axes), {kind: io.BytesIO() for kind in ("png", format)}
        figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
        figure.set_layout_engine(None)  # or each saving would draw everything twice
        for kind, buffer in saved.items():
            figure.savefig(buffer, format=kind, dpi=DPI)
        counts[section] += 1
        words = re.sub(r"[^A-Za-z0-9]+", "-", f"{name} {heading}")[:80].strip("-")
        contents[f"{section}-{counts[section]}-{words}.{format}"] = saved[format].getvalue()
        pictures[section][printable(heading)].append(
            (name, base64.b64encode(saved["png"].getvalue()).decode())
        )
    return contents, pictures


def _write(result: Report, page: bytes, contents: Mapping[str, bytes]) -> None:
    for stale in subfolder(result.files).iterdir():
        if OUR_FILES.fullmatch(stale.name) and stale.name not in contents:
            stale.unlink()
    for name, data in contents.items():
        write_output(result.files / name, data)
    write_output(result.page, page)
