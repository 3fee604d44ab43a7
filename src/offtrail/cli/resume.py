"""`offtrail resume`."""

from typing import Annotated

from typer import Option

from offtrail.cli.options import Folder, Trust
from offtrail.cli.startup import load


def resume(
    folder: Folder,
    steps: Annotated[str | None, Option(metavar="N", help="A new total; it extends a finished run.")] = None,
    device: Annotated[str | None, Option(metavar="D", help="Go on with another device.")] = None,
    threads: Annotated[int | None, Option(metavar="N", help="Go on with this many cores.")] = None,
    trust: Trust = False,
) -> None:
    """Go on with a run or a search from its last checkpoint."""
    load("training")
    from offtrail.cli.result import print_result, print_search
    from offtrail.experiments import training

    run = training.resume(folder, steps, device=device, threads=threads, trust=trust)
    (print_search if run.summary.get("kind") == "search" else print_result)(run)
