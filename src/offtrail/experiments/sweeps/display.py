"""A sweep's progress: a line as each run ends, and one live bar on a terminal."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from offtrail.core.errors import printable
from offtrail.experiments.folder import RunFolder
from offtrail.experiments.progress import ProgressBar, describe
from offtrail.experiments.sweeps.jobs import Job


class Display:
    """Counts the `jobs` that have ended.

    Attributes:
        errors: The error of each job that failed, by its name.
    """

    def __init__(self, out: Path, jobs: Sequence[Job], quiet: bool) -> None:
        self._out, self._total, self._quiet = out, len(jobs), quiet
        self.left, self._steps = len(jobs), 0
        self.errors: dict[str, str] = {}
        self._live = sys.stdout.isatty() and not quiet
        self._bar = ProgressBar(0, sum(job.settings["steps"] for job in jobs), enabled=self._live)

    def close(self) -> None:
        self._bar.close()

    def say(self, text: str) -> None:
        if not self._quiet:
            print(printable(text), flush=True)

    def ended(self, job: Job, error: str | None) -> None:
        self.left, self._steps = self.left - 1, self._steps + job.settings["steps"]
        count = f"[{self._total - self.left}/{self._total}] {job.label}"
        if error is None:
            self.say(f"{count}: {describe(RunFolder(self._out / job.name).read_summary())}")
        else:
            self.errors[job.name] = error
            self.say(f"{count} FAILED: {error}")

    def update(self, running: int, steps: Iterable[int] = ()) -> None:
        """Redraw the bar. `steps` is how far each running job has got."""
        if self._live:
            counts = f"{self._total - self.left} of {self._total} ended, {len(self.errors)} failed"
            self._bar.show(self._steps + sum(steps), f"{counts}, {running} running")
