"""`offtrail report`."""

import math
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from offtrail.core.errors import InputError


def report(
    folders: Annotated[
        list[Path], Argument(metavar="DIR...", help="Folders of runs or searches, or folders that hold them.")
    ],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The page. Default: report.html in the first DIR.")
    ] = None,
    format: Annotated[str, Option(metavar="png|pdf", help="How the figures are saved.")] = "png",
    ranges: Annotated[
        list[str] | None,
        Option("--range", metavar="ENV=LOW:HIGH", help="The returns that score 0 and 1 on an env."),
    ] = None,
    labels: Annotated[
        list[str] | None,
        Option("--label", metavar="NAME=LABEL", help="What to call a method or env. May be repeated."),
    ] = None,
    order: Annotated[
        list[str] | None, Option(metavar="NAME", help="A method or env to put first. May be repeated.")
    ] = None,
    baseline: Annotated[
        str | None,
        Option(metavar="NAME", help="The method to improve on. Default: the most similar without a bonus."),
    ] = None,
    entries: Annotated[
        str | None,
        Option("--map", metavar="X,Y", help="The two entries of the observation whose visits are drawn."),
    ] = None,
    width: Annotated[float, Option(metavar="INCHES", help="The width of each panel.")] = 3.25,
) -> None:
    """Compare runs: a table here, and an HTML page with curves, intervals and exploration maps."""
    from offtrail import reports
    from offtrail.reports.terminal import print_report

    result = reports.report(
        folders,
        out,
        format=format,
        ranges=dict(map(_parse_range, ranges or [])),
        labels=labels or (),
        order=order or (),
        baseline=baseline,
        map=None if entries is None else entries.split(","),
        width=width,
    )
    print_report(result)


def _parse_range(text: str) -> tuple[str, tuple[float, float]]:
    env, _, bounds = text.rpartition("=")
    try:
        low, high = map(float, bounds.split(":"))
        if env and -math.inf < low < high < math.inf:
            return env.strip(), (low, high)
    except ValueError:
        pass
    raise InputError(
        f"--range takes ENV=LOW:HIGH with LOW below HIGH, such as CartPole-v1=0:500, not {text!r}."
    )
