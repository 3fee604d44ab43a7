"""`offtrail search`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from offtrail.cli.resume import Trust
from offtrail.cli.startup import load_trainer


def search(
    env: Annotated[
        str | None, Argument(help="A Gymnasium id, module:Id for your own, or a maze file.")
    ] = None,
    steps: Annotated[
        str | None,
        Option(metavar="N", help="Env steps, such as 2M. By default, until it finds no more, or 1M."),
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="0 by default.")] = None,
    until_return: Annotated[
        float | None, Option(metavar="R", help="Stop at a path with this return.")
    ] = None,
    threads: Annotated[int | None, Option(metavar="N", help="Cores to use; 1 by default.")] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="A TOML file of settings.")] = None,
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="SECTION.KEY=VALUE", help="One setting, such as search.cell."),
    ] = None,
    more: Annotated[list[str] | None, Argument(hidden=True)] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="By default, a new folder under runs/.")] = None,
    trust: Trust = False,
) -> None:
    """Find the best path through an episode by returning to its frontier."""
    load_trainer()
    from offtrail.cli.result import print_search
    from offtrail.core.errors import unknown
    from offtrail.core.tables import parse_overrides
    from offtrail.experiments.search import running

    flags = {"env": env, "steps": steps, "seed": seed, "until_return": until_return, "threads": threads}
    settings = parse_overrides([*(overrides or ()), *(more or ())])
    for name in settings.keys() & {"out", "config", "progress", "trust"}:
        raise unknown("setting", name, flags)
    settings |= {key: value for key, value in flags.items() if value is not None}
    print_search(running.search(out=out, config=config, trust=trust, **settings))
