"""`offtrail sweep`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from offtrail.cli.options import Trust
from offtrail.core.errors import shell_quote


def sweep(
    source: Annotated[
        str, Argument(metavar="FILE_OR_STUDY", help="A TOML file, or one of `offtrail list studies`.")
    ],
    out: Annotated[Path | None, Option(metavar="DIR", help="By default, runs/ and the sweep's name.")] = None,
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Replace a value or a list, as in 'seed=[0,1]'."),
    ] = None,
    only: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Keep the runs with this value, or one of a list.")
    ] = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="Runs at once; by default, one a core or GPU.")
    ] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on a Dask cluster.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the sweep and list its runs.")] = False,
    trust: Trust = False,
) -> None:
    """Run every combination of a file's settings. Run it again to go on with what is unfinished."""
    from offtrail.experiments import sweeps

    jobs = sweeps.plan(source, overrides or (), only or (), trust=trust)
    folder = (out or Path("runs", Path(source).stem)).expanduser()
    if dry_run:
        for job in jobs:
            print(f"{job.state(folder):10}  {job.label}  {folder / job.name}")
        print(f"{len(jobs):,} runs, of {sum(job.settings['steps'] for job in jobs):,} steps in all.")
    else:
        sweeps.run(jobs, folder, workers=workers, scheduler=scheduler)
        print(f"Every run is finished. To compare them: offtrail report {shell_quote(folder)}")
