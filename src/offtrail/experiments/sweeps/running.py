"""Running a sweep: skip what is finished, go on with what is not, and say what failed."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from offtrail.core.cores import cores
from offtrail.core.errors import InputError, RunError
from offtrail.core.files import write_text
from offtrail.core.signals import Interrupted, stop_requests
from offtrail.experiments.folder import RunFolder
from offtrail.experiments.sweeps.cluster import run_on_cluster
from offtrail.experiments.sweeps.display import Display
from offtrail.experiments.sweeps.jobs import PLAN_FILE, Job
from offtrail.experiments.sweeps.local import gpus, run_locally

FOREIGN = "Its folder holds a run with other settings, or a damaged config.toml. Move that folder away."
MOST_ERRORS_SHOWN = 10


def run(
    jobs: Sequence[Job],
    out: str | Path,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> list[Path]:
    """Finish every job in its own folder under `out`, and give those folders.

    Args:
        jobs: What `plan` gave.
        out: The sweep's folder. Sweeps that share one also share the runs that they have in common.
        workers: How many runs go at once here. By default, enough to use every core, or one for each
            GPU. More runs than GPUs share them evenly.
        scheduler: The address of a Dask scheduler, whose workers then do the runs.
        progress: Whether to show the progress.

    Raises:
        RunError: If any run failed, after all the others have ended.
    """
    if scheduler is not None and workers is not None:
        raise InputError(
            "With --scheduler, the cluster decides how many runs go at once. Leave out --workers."
        )
    workers = _local_workers(jobs, workers) if scheduler is None else 0
    home = RunFolder(out)
    out = home.path
    with home.writing():
        write_text(out / PLAN_FILE, "".join(f"{job.name}\n" for job in jobs))
        open_jobs = [(job, state) for job in jobs if (state := job.state(out)) != "finished"]
        display = Display(out, [job for job, _ in open_jobs], quiet=not progress)
        with stop_requests() as stops, closing(display):
            display.say(f"Runs in {out}: {len(jobs) - len(open_jobs):,} finished, {len(open_jobs):,} to do.")
            for job in (job for job, state in open_jobs if state == "foreign"):
                display.ended(job, FOREIGN)
            ready = [job for job, state in open_jobs if state != "foreign"]
            try:
                if scheduler is None:
                    run_locally(ready, out, workers, display, stops)
                elif ready:
                    run_on_cluster(ready, out, scheduler, display, stops)
            except OSError as error:
                raise RunError(f"The sweep cannot go on: {error}. Finished runs are safe.") from error
    if stops and display.left:
        raise Interrupted(f"Stopped with {display.left:,} runs to do. The same command goes on.", stops[0])
    if display.errors:
        lines = [f"  {out / name}: {error}" for name, error in display.errors.items()][:MOST_ERRORS_SHOWN]
        count = f"{len(display.errors):,} of {len(jobs):,} runs failed"
        raise RunError("\n".join([f"{count}. The same command tries them again.", *lines]))
    return [out / job.name for job in jobs]


def _local_workers(jobs: Sequence[Job], workers: int | None) -> int:
    """How many runs go at once, after checking that this machine has the devices."""
    from offtrail.nets.devices import choose_device

    devices = {choose_device(name).type for name in {job.settings["device"] for job in jobs}}
    if workers is None and devices != {"cpu"}:
        anywhere = all(job.settings["device"] in ("cuda", "auto") for job in jobs)
        return len(gpus()) if anywhere else 1  # a run for each core could fill a GPU's memory
    if workers is None:
        return max(1, cores() // max(job.settings["threads"] for job in jobs))
    if workers < 1:
        raise InputError(f"--workers must be at least 1, but is {workers}.")
    return workers
