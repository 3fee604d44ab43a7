"""A report's main tables in the terminal."""

from itertools import groupby

from rich import box
from rich.console import Console
from rich.table import Column
from rich.table import Table as Grid
from rich.text import Text

from offtrail.core.errors import printable
from offtrail.reports.writing import Report

MOST_LEFT_OUT = 20


def print_report(result: Report) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 400  # a file or a pipe gets each row on one line
    envs = 0
    if "results" in result.tables:
        (_, *header), rows = result.tables["results"].as_text()
        for env, some in groupby(rows, key=lambda row: row[0]):
            _print_grid(console, env, header, [row[1:] for row in some])
            envs += 1
    for name in ["aggregates"] * (envs > 1) + ["improvement", "searches"]:
        if table := result.tables.get(name):
            _print_grid(console, table.title, *table.as_text())
    left_out = result.tables["left_out"].as_text()[1] if "left_out" in result.tables else []
    lines = [f"Left out: {folder}: {why}" for folder, why in left_out[:MOST_LEFT_OUT]]
    if len(left_out) > MOST_LEFT_OUT:
        lines.append(f"Left out: {len(left_out) - MOST_LEFT_OUT:,} more, named in left_out.csv.")
    for line in [*lines, *result.notes]:
        console.print(line, style="yellow", soft_wrap=True)
    console.print(result.headline, soft_wrap=True)
    console.print(
        printable(f"Wrote {result.page}, with figures and tables in {result.files}"), soft_wrap=True
    )


def _print_grid(console: Console, title: str, header: list[str], rows: list[list[str]]) -> None:
    columns = [
        Column(
            name.replace(" to ", " to\n").replace("first ", "first\n").replace(" rate", "\nrate"),
            overflow="fold",
        )
        for name in header
    ]
    grid = Grid(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for row in rows:
        grid.add_row(*map(Text, row))
    console.print(title, style="bold", soft_wrap=True)
    console.print(grid, "")
