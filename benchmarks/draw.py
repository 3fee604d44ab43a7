"""Redraw the manual's tables and plots from results/: `python benchmarks/draw.py [--check]`.

A page holds a table between `<!-- table NAME ARGUMENT... -->` and `<!-- end -->`, where NAME is a function
of doc_tables.py. With --check nothing is written, and the exit status is 1 if a page is out of date.
"""

import math
import re
import statistics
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


def plot_recipe(figure) -> None:
    rows = read("learning_recipe")
    tasks = doc_tables.grouped(rows, "env")
    steps = {env: doc_tables.column(seeds, "steps_to_success") for (env,), seeds in tasks.items()}
    order = sorted(steps, key=lambda env: -statistics.median(steps[env]))
    axes = figure.subplots()
    medians = [statistics.median(steps[env]) / 1e6 for env in order]
    axes.barh(range(len(order)), [median if median < math.inf else 0 for median in medians], color="#9ec9e8")
    for y, env in enumerate(order):
        axes.plot([value / 1e6 for value in steps[env]], [y] * len(steps[env]), ".", color="#14476b")
    labels = [f"{env[len('MiniGrid-') : -3]} ({doc_tables.solved(tasks[env,])})" for env in order]
    axes.set_yticks(range(len(order)), labels)
    axes.set(
        xlabel="million steps to 95% success: the median, and each solved seed", title="offtrail train TASK"
    )


def plot_suites(figure) -> None:
    rows = read("suite_scores")
    figure.set_figwidth(10)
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

    for name, plot in {"recipe": plot_recipe, "suites": plot_suites}.items():
        plot(figure := Figure((7.5, 4), layout="constrained"))
        figure.savefig(DOCS / "images" / f"{name}.png", dpi=110)


if __name__ == "__main__":
    main()
