"""Showing progress and results: a live bar on a terminal, plain lines anywhere else."""

import sys
import time
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

SECONDS_BETWEEN_LINES = 5.0
QUIET_EVALUATION_SECONDS = 1.0


class ProgressBar:
    """The progress from step `start` to step `total`. It prints nothing unless `enabled`."""

    def __init__(self, start: int, total: int, *, may_stop_early: bool = False, enabled: bool = True) -> None:
        self._left = "left at most" if may_stop_early else "left"
        self._steps, self._total, self._enabled = start, total, enabled
        self._began = self._updated = time.monotonic()
        self._since = start, 0.0  # the steps and seconds from which speed is measured
        self._printed = -SECONDS_BETWEEN_LINES
        self._evaluating = False
        self._bar: Any = None

    def show(self, steps: int, text: str) -> None:
        """Show the steps so far, with the speed, `text`, and the time that is left."""
        seconds = time.monotonic() - self._began
        speed = max(steps - self._since[0], 1) / max(seconds - self._since[1], 1e-9)
        left = str(timedelta(seconds=min(round(max(0, self._total - steps) / speed), 10**12)))
        if not self._since[1]:  # the first stretch includes compiling, so it says little about the rest
            self._since, left = (steps, seconds), "?"
        self._steps, self._evaluating = steps, False
        self._draw(f"{steps:,} steps  {speed:,.0f}/s  {text}  {left} {self._left}")

    def show_evaluation(self, played: int, episodes: int) -> None:
        """Show how far an evaluation has got, once it has lasted long enough to be noticed."""
        if not self._evaluating:
            self._evaluating, self._updated = True, time.monotonic()
        elif time.monotonic() >= self._updated + QUIET_EVALUATION_SECONDS:
            where = f"{self._steps:,} steps  " if self._steps else ""
            self._draw(f"{where}Evaluating: {played:,} of {episodes:,} episodes")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()

    def _draw(self, text: str) -> None:
        self._updated = time.monotonic()
        if not self._enabled:
            return
        if sys.stdout.isatty():
            self._bar = self._bar or self._start_bar()
            self._bar.update(self._bar.task_ids[0], completed=self._steps, description=text, refresh=True)
        elif (seconds := self._updated - self._began) >= self._printed + SECONDS_BETWEEN_LINES:
            self._printed = seconds
            print(text, flush=True)

    def _start_bar(self) -> Any:
        from rich import progress

        text = progress.TextColumn("{task.description}", markup=False)
        bar = progress.Progress(progress.BarColumn(None), text, auto_refresh=False, expand=True)
        bar.add_task("", total=self._total)
        bar.start()
        return bar


def describe(result: Mapping[str, Any]) -> str:
    """The mean return and the success rate, with any intervals, and a dash for what is not known."""
    words = []
    for name, key, show in (("return", "mean_return", format_return), ("success", "success_rate", _percent)):
        interval = result.get(f"{name}_interval")
        value = "-" if result[key] is None else show(result[key])
        words.append(f"{name} {value}" + (f" [{', '.join(map(show, interval))}]" if interval else ""))
    return "  ".join(words)


def describe_search(row: Mapping[str, Any]) -> str:
    length = row["best_length"]
    best = "-" if length is None else f"{format_return(row['best_return'])} in {length:,} steps"
    return f"{row['coverage']:,} cells  best return {best}"


def format_return(score: float) -> str:
    return f"{score:,.0f}" if abs(score) >= 100 else f"{score:.3g}"


def _percent(rate: float) -> str:
    return f"{rate:.0%}"
