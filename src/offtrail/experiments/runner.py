"""The one runner, for training and for search: it advances, logs rows, saves, and stops on a signal."""

import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from offtrail.core.errors import InputError, RunError, describe_error
from offtrail.core.files import FileHeld, replace
from offtrail.core.signals import Interrupted, stop_requests
from offtrail.core.state import Stateful, state_keys
from offtrail.envs.simulators import raised_by_envs
from offtrail.experiments.accounts import clocks, versions
from offtrail.experiments.checkpoint import write_checkpoint
from offtrail.experiments.config.sources import command
from offtrail.experiments.folder import Run, RunFolder, new_folder, refuse_existing
from offtrail.experiments.logs import Logs
from offtrail.experiments.progress import ProgressBar

FIRST_CHECKPOINT_SECONDS = 4.0
_STOPS = (Interrupted, SystemExit, KeyboardInterrupt)


class Runner(Stateful):
    """One process's part of a run. A subclass says what advances, and what it adds to the folder.

    Args:
        config: A `Config` or a `SearchConfig`.
        began: The `clocks` at which this process began to work on the run.
    """

    saved = state_keys(rows="_rows", logged_steps="_logged_steps")
    _slow_save = 0.0  # the seconds from which saves are spaced to take a twentieth of the time at most

    def __init__(self, config: Any, began: np.ndarray) -> None:
        self._config, self._began, self._every = config, began, config.log.every
        self._rows = self._logged_steps = 0
        self._saved_steps: int | None = None
        self._versions = versions()

    @property
    def steps(self) -> int:
        raise NotImplementedError

    @property
    def stopped_by(self) -> str | None:
        """Why the run is over, or None while it is not."""
        return "budget" if self.steps >= self._config.run.steps else None

    def start(self, out: str | Path | None, label: str, progress: bool) -> Run:
        """Run in a folder that holds no run: `out`, or a new one that is named after `label`."""
        folder = RunFolder(new_folder(label, self._config.run.seed) if out is None else out)
        with folder.writing():
            refuse_existing(folder)
            return self.run(folder, progress)

    def run(self, folder: RunFolder, progress: bool, changes: Sequence[str] = ()) -> Run:
        """Run to the end in a folder that the caller has locked. A failure leaves the last checkpoint."""
        self._folder, run = folder, self._config.run
        folder.write_config(self._config.to_table(), changes)
        self._logs = Logs(folder, self._config, self._rows, self.steps)
        self._rows = self._logs.rows
        self._progress = ProgressBar(self.steps, run.steps, may_stop_early=run.stops_early, enabled=progress)
        if progress:
            print(self._title(), flush=True)
        try:
            with stop_requests() as self._requests, closing(self._logs), closing(self._progress):
                self._summarise("finished", self._work() | {"stopped_by": self.stopped_by})
        except BaseException as error:
            stopped = isinstance(error, _STOPS)
            with suppress(RunError):
                facts = {} if stopped else {"error": describe_error(error)}
                self._summarise("interrupted" if stopped else "failed", facts)
            if not isinstance(error, InputError):  # which would only come again
                resume = command("resume", folder.path, self._config.to_table())
                error.add_note(f"To go on from the last checkpoint: {resume}")
            raise
        return Run(folder.path, folder.read_summary())

    def state_dict(self) -> dict[str, Any]:
        return {"record": super().state_dict() | {"seconds": self._seconds()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state["record"])
        self._began = self._began - state["record"]["seconds"]

    def _title(self) -> str:
        """The line that is printed first."""
        raise NotImplementedError

    def _advance(self) -> None:
        """Take some steps. Between two calls the run can be saved."""
        raise NotImplementedError

    def _finish(self) -> dict[str, Any]:
        """Save for the last time, and give the entries that only a finished run's summary has."""
        raise NotImplementedError

    def _files(self) -> Mapping[str, Callable[[IO[bytes]], Any]]:
        """The files that are written with each checkpoint: for each name, a function that writes it."""
        raise NotImplementedError

    def _figures(self) -> dict[str, Any]:
        """The entries that rows of metrics share with the summary."""
        cpu, wall = self._seconds()
        return {"steps": self.steps, "cpu_seconds": cpu, "wall_seconds": wall}

    def _summary(self) -> dict[str, Any]:
        return {"error": None, "stopped_by": None} | self._figures()

    def _log(self) -> None:
        self._write_row(self._figures())

    def _write_row(self, row: Mapping[str, Any]) -> None:
        self._logs.write(row)
        self._rows, self._logged_steps = self._logs.rows, self.steps

    def _work(self) -> dict[str, Any]:
        """Advance and finish. A stop is saved, whether a signal, an env or a callback asks for it."""
        try:
            self._advance_to_end()
            return self._finish()
        except BaseException as error:
            second = isinstance(error, KeyboardInterrupt) and signal.SIGINT in self._requests
            # The signal that asks for a stop may also have ended a simulator's process.
            signalled = isinstance(error, Exception) and self._requests and raised_by_envs(error)
            if (signalled or isinstance(error, _STOPS)) and not second and self._saved_steps != self.steps:
                self._save()
            if signalled:
                self._stop_if_asked()
            raise

    def _advance_to_end(self) -> None:
        longest, start, began = self._config.log.checkpoint_seconds, self.steps, time.monotonic()
        if self._folder.checkpoint.exists():
            self._summarise("running")
        else:
            self._logged_steps = start
            self._save()
        self._due = began + min(FIRST_CHECKPOINT_SECONDS, longest)
        while True:
            # The row comes first, so that a run that was stopped during a check repeats that check.
            every = 1 if self.stopped_by else self._every
            if self.steps // every > self._logged_steps // every:
                self._log()
            if self.stopped_by:
                return
            self._stop_if_asked()
            if (now := time.monotonic()) >= self._due and self.steps > start:
                with suppress(FileHeld):  # the next save makes up for it
                    self._save()
                cost = time.monotonic() - now
                self._due = now + max(min(now - began, longest), 20 * cost if cost > self._slow_save else 0)
            self._advance()

    def _stop_if_asked(self) -> None:
        if self._requests:
            raise Interrupted(f"Stopped and saved at step {self.steps:,}.", self._requests[0])

    def _seconds(self) -> list[float]:
        return (clocks() - self._began).round(3).tolist()

    def _save(self) -> None:
        self._logs.sync()
        write_checkpoint(self._folder.checkpoint, self.state_dict())
        for name, write in self._files().items():
            replace(self._folder.path / name, write)
        self._saved_steps = self.steps
        self._summarise("running")

    def _summarise(self, status: str, facts: Mapping[str, Any] | None = None) -> None:
        summary = {"status": status, **self._summary(), **(facts or {}), "versions": self._versions}
        self._folder.write_summary(summary)
