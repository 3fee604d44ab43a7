"""A sweep's progress: a line as each run ends, and one live bar on a terminal."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from rich import progress
from rich.console import Console

from offtrail.experiments.folder import RunFolder
from offtrail.experiments.progress import describe
from offtrail.experiments.sweeps.jobs import Job


class Display:
    """Counts the runs that have ended.

    Attributes:
        errors: The error of each job that failed, by its name.
    """

    def __init__(self, out: Path, total: int, quiet: bool) -> None:
        self._out, self._total, self._ended = out, total, 0
        self.errors: dict[str, str] = {}
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, quiet=quiet)
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.TimeRemainingColumn(),
            console=self._console,
            auto_refresh=False,
            transient=True,
            speed_estimate_period=3600,
            disable=quiet or not self._console.is_terminal,
        )
        self._task = self._bar.add_task("starting", total=total)
        self._drawn = 0.0

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    @property
    def left(self) -> int:
        return self._total - self._ended

    def say(self, text: str, style: str | None = None) -> None:
        self._console.print("".join(letter if letter.isprintable() else " " for letter in text), style=style)

    def ended(self, job: Job, error: str | None) -> None:
        self._ended += 1
        count = f"[{self._ended}/{self._total}] {job.label}"
        if error is None:
            self.say(f"{count}: {describe(RunFolder(self._out / job.name).read_summary())}")
        else:
            self.errors[job.name] = error
            self.say(f"{count} FAILED: {error}", "red")

    def update(self, running: int, shares: Iterable[float] = ()) -> None:
        """Redraw, twice a second at most. `shares` is how far each running job has got."""
        if self._bar.disable or time.monotonic() < self._drawn + 0.5:
            return
        self._drawn = time.monotonic()
        text = f"{self._ended} of {self._total} ended, {len(self.errors)} failed, {running} running"
        self._bar.update(self._task, completed=self._ended + sum(shares), description=text, refresh=True)
