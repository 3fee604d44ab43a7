"""Redraw the manual's tables and curves from results/: `python benchmarks/draw.py [--check]`.

A page holds a table between `<!-- table NAME ARGUMENT... -->` and `<!-- end -->`, where NAME is a function
of doc_tables.py. With --check nothing is written, and the exit status is 1 if a page is out of date.
"""

import re
import sys
from pathlib import Path

import doc_tables
from tables import read

DOCS = Path(__file__).parents[1] / "docs"
REGION = re.compile(r"(<!-- table (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def table(match: re.Match) -> str:
    name, *arguments = match[2].split()
    heading, *rows = getattr(doc_tables, name)(*arguments) or [["Not run"]]
    lines = [f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows)]
    return "\n".join([match[1], *lines, "", match[3]])


def plot_suites(figure) -> None:
    rows = read("suite_scores")
    for place, name in enumerate(dict.fromkeys(row["run"] for row in rows), 1):
        axes = figure.add_subplot(2, 4, place)
        own = [row for row in rows if row["run"] == name and "unseen" not in row["policy"]]
        score = next(key for key in ("task/progress", "success_rate", "mean_return") if own[-1][key])
        for row in own:
            if row["policy"] == "random":
                axes.axhline(float(row[score]), color="grey", linestyle=":")
                continue
            curve = [point for point in read(f"suite_curves/{name}-{row['policy']}") if point[score]]
            steps = [float(point["steps"]) / 1e3 for point in curve]
            axes.plot(steps, doc_tables.column(curve, score), label=row["policy"])
        axes.set(title=name, xlabel="thousand steps", ylabel=score)
        axes.legend(fontsize="small")


def main() -> None:
    pages = {page: page.read_text(encoding="utf-8") for page in DOCS.rglob("*.md")}
    stale = {page: new for page, text in pages.items() if (new := REGION.sub(table, text)) != text}
    if "--check" in sys.argv:
        sys.exit(f"Run benchmarks/draw.py to update {', '.join(map(str, stale))}" if stale else 0)
    for page, text in stale.items():
        page.write_text(text, encoding="utf-8")

    from matplotlib.figure import Figure

    plot_suites(figure := Figure((10, 4), layout="constrained"))
    figure.savefig(DOCS / "images" / "suites.png", dpi=110)


if __name__ == "__main__":
    main()
