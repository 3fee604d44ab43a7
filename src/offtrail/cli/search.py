"""`offtrail search`."""

from typing import Annotated

from typer import Option

from offtrail.cli import options
from offtrail.cli.startup import load


def search(
    env: options.Env = None,
    steps: Annotated[
        str | None,
        Option(metavar="N", help="Env steps, such as 2M. By default, until it finds no more, or 1M."),
    ] = None,
    seed: options.Seed = None,
    until_return: Annotated[
        float | None, Option(metavar="R", help="Stop at a path with this return.")
    ] = None,
    threads: options.Threads = None,
    config: options.ConfigFile = None,
    overrides: options.Overrides = None,
    more: options.MoreOverrides = None,
    out: options.Out = None,
    trust: options.Trust = False,
) -> None:
    """Find the best path through an episode by returning to its frontier."""
    load("search.running")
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
