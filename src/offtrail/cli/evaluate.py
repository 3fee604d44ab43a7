"""`offtrail eval`."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Option

from offtrail.cli.options import Folder, Trust
from offtrail.cli.startup import load


def evaluate(
    folder: Folder,
    episodes: Annotated[int | None, Option(metavar="N", help="Up to 100 by default.")] = None,
    video: Annotated[Path | None, Option(metavar="FILE", help="Write an episode to this GIF.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
    seed: Annotated[int, Option(metavar="N", help="Chooses the episodes.")] = 0,
    max_length: Annotated[int | None, Option(metavar="N", help="Cut an episode after N steps.")] = None,
    option: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Change an option of the env.")
    ] = None,
    trust: Trust = False,
) -> None:
    """Play fresh episodes with a trained agent."""
    load("evaluate")
    from offtrail.cli.result import print_cut_episodes
    from offtrail.core.tables import parse_overrides
    from offtrail.experiments.evaluate import evaluate
    from offtrail.experiments.progress import describe

    options = parse_overrides(option or [])
    with redirect_stdout(sys.stderr):  # simulators print banners
        result = evaluate(
            folder, episodes, seed=seed, video=video, max_length=max_length, options=options, trust=trust
        )
    if as_json:
        print(json.dumps(result))
        return
    print(f"{result['env']} after {result['steps']:,} steps, on {result['episodes']} fresh episodes:")
    extras = [f"{name[5:]} {value:.3g}" for name, value in result.items() if name.startswith("task/")]
    print(describe(result), f"length {result['mean_length']:,.0f}", *extras, sep="  ")
    print_cut_episodes(result, "--max-length N")
    if video is not None:
        print(f"Wrote {video}")
