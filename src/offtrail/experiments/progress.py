"""Showing a run's progress: a live bar on a terminal, plain lines anywhere else."""

import sys
import time
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

SECONDS_BETWEEN_LINES = 5.0


class Progress:
    def __init__(self, start: int, total: int, may_stop_early: bool) -> None:
        self._left = "left at most" if may_stop_early else "left"
        self._total, self._began = total, time.monotonic()
        self._since = start, 0.0  # the steps and seconds from which speed is measured
        self._printed = -SECONDS_BETWEEN_LINES
        self._bar = None
        if sys.stdout.isatty():
            from rich import progress

            text = progress.TextColumn("{task.description}", markup=False)
            self._bar = progress.Progress(progress.BarColumn(None), text, auto_refresh=False, expand=True)
            self._task = self._bar.add_task("starting", total=total, completed=start)
            self._bar.start()

    def show(self, row: Mapping[str, Any]) -> None:
        steps, seconds = row["steps"], time.monotonic() - self._began
        speed = max(steps - self._since[0], 1) / max(seconds - self._since[1], 1e-9)
        left = str(timedelta(seconds=min(round(max(0, self._total - steps) / speed), 10**12)))
        if not self._since[1]:  # the first stretch includes compiling, so it says little about the rest
            self._since, left = (steps, seconds), "?"
        text = f"{steps:,} steps  {speed:,.0f}/s  {describe(row)}  {left} {self._left}"
        if self._bar is not None:
            self._bar.update(self._task, completed=steps, description=text, refresh=True)
        elif seconds - self._printed >= SECONDS_BETWEEN_LINES:
            self._printed = seconds
            print(text, flush=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()


def describe(result: Mapping[str, Any]) -> str:
    """The mean return and the success rate, with a dash for what is not known."""
    score, success = result["mean_return"], result["success_rate"]
    score = "-" if score is None else f"{score:,.0f}" if abs(score) >= 100 else f"{score:.3g}"
    return f"return {score}  success {'-' if success is None else format(success, '.0%')}"
