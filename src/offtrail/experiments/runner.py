"""Driving a loop: logging rows, checking the target, saving, and writing the summary."""

import signal
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any

import numpy as np

from offtrail.core.errors import InputError, Notice, RunError, describe_error
from offtrail.core.files import FileHeld, replace
from offtrail.core.spaces import describe
from offtrail.core.state import Stateful, state_keys
from offtrail.envs.episodes import summarise
from offtrail.envs.simulators import raised_by_envs
from offtrail.envs.task import Task
from offtrail.experiments.accounts import clocks, versions
from offtrail.experiments.checkpoint import write_checkpoint
from offtrail.experiments.config import Config
from offtrail.experiments.diagnosis import diagnose
from offtrail.experiments.evaluation.best import BestPolicy
from offtrail.experiments.evaluation.evaluator import Evaluator
from offtrail.experiments.folder import RunFolder
from offtrail.experiments.logs import Logs
from offtrail.experiments.progress import ProgressBar
from offtrail.experiments.stopping import Interrupted, stop_requests
from offtrail.loops.base import Loop

FIRST_CHECKPOINT_SECONDS = 15.0
NO_SUCCESS = (
    "Nothing defines success for this env, so until_success cannot stop the run before its budget. Use "
    "--until-return R, set task.success_return, or put is_success in the info of an episode's last step."
)

Callback = Callable[[dict[str, Any]], bool | None]


class Runner(Stateful):
    """One process's part of a run, in a folder that the caller has locked.

    Args:
        began: The `clocks` at which this process began to work on the run.
    """

    saved = state_keys(
        "steps_to_success",
        "seconds_to_success",
        rows="_rows",
        logged_steps="_logged_steps",
        evaluator="_evaluator",
        best="_best",
    )

    def __init__(self, folder: RunFolder, config: Config, task: Task, loop: Loop, began: np.ndarray) -> None:
        self._folder, self._config, self._task, self._loop, self._began = folder, config, task, loop, began
        self.steps_to_success: int | None = None
        self.seconds_to_success: float | None = None
        self._rows = self._logged_steps = 0
        self._evaluator = Evaluator(config, task, loop, self._on_evaluation_step)
        self._best = BestPolicy(config, task, loop, self._evaluator)
        self._versions = versions()
        self._requests: list[int] = []
        self._progress = ProgressBar(0, 0, enabled=False)
        self._stopped_by_callback = self._warned = False

    @property
    def steps(self) -> int:
        return self._loop.collector.steps

    @property
    def stopped_by(self) -> str | None:
        """Why training is over, or None while it is not."""
        if self._config.run.stops_early and self.steps_to_success is not None:
            return "target"
        if self._stopped_by_callback:
            return "callback"
        return "budget" if self.steps >= self._config.run.steps else None

    def state_dict(self) -> dict[str, Any]:
        spaces = self._loop.collector.spaces
        return {
            "record": super().state_dict() | {"seconds": self._seconds()},
            "spaces": [describe(spaces.observation_space), describe(spaces.action_space)],
            "readings": self._loop.agent.observation_codec.readings,
            "loop": self._loop.state_dict(),
            "policy": self._best.chosen,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict({"best": self._best.state_dict()} | state["record"])
        self._loop.load_state_dict(state["loop"])
        self._began = self._began - state["record"]["seconds"]

    def run(self, progress: bool = False, callback: Callback | None = None) -> None:
        """Train to the end and evaluate. After any failure the last checkpoint stays."""
        run = self._config.run
        logs = Logs(self._folder, self._config, self._rows, self.steps)
        self._rows = logs.rows
        self._progress = ProgressBar(self.steps, run.steps, may_stop_early=run.stops_early, enabled=progress)
        try:
            with (
                stop_requests() as self._requests,
                closing(logs),
                closing(self._progress),
                closing(self._evaluator),
            ):
                with self._saving_on_stop(logs):
                    self._train(logs, callback)
                    agent = self._loop.agent if self.stopped_by == "target" else self._best.choose()
                self._save(logs)
                self._warn_if_no_target(1)
                with self._saving_on_stop(logs):
                    result = self._evaluator.result(agent) if self._config.log.eval_episodes else {}
                self._summarise("finished", result | {"stopped_by": self.stopped_by})
        except (Interrupted, SystemExit, KeyboardInterrupt):
            self._summarise("interrupted")
            raise
        except Exception as error:
            with suppress(RunError):
                self._summarise("failed", {"error": describe_error(error)})
            raise

    def _train(self, logs: Logs, callback: Callback | None) -> None:
        settings, start = self._config.log, self.steps
        if not self._folder.checkpoint.exists():
            self._logged_steps = start
            self._save(logs)
        self._summarise("running")
        due = time.monotonic() + min(FIRST_CHECKPOINT_SECONDS, settings.checkpoint_seconds)
        while True:
            # The row comes first, so that a run that was stopped during a check repeats that check.
            every = 1 if self.stopped_by else settings.every
            if self.steps // every > self._logged_steps // every:
                self._log(logs, callback)
            if self.stopped_by:
                return
            self._stop_if_asked()
            if (now := time.monotonic()) >= due and self.steps > start:
                with suppress(FileHeld):  # the next save makes up for it
                    self._save(logs)
                    self._summarise("running")
                # A large replay buffer is slow to write, and may take a twentieth of the time at most.
                cost = time.monotonic() - now
                due = now + max(settings.checkpoint_seconds, 20 * cost if cost > 1 else 0)
            self._loop.advance()

    def _log(self, logs: Logs, callback: Callback | None) -> None:
        self._best.consider()
        if self.steps_to_success is None and self._evaluator.is_solved():
            self.steps_to_success, self.seconds_to_success = self.steps, self._seconds()[0]
        self._warn_if_no_target(self._loop.collector.num_envs)
        row = self._training_figures() | self._loop.take_metrics()
        logs.write(row)
        self._rows, self._logged_steps = logs.rows, self.steps
        self._progress.show(row)
        if callback is not None:
            try:
                answer = callback(row)
            except Exception:
                self._save(logs)  # the run itself is sound
                raise
            self._stopped_by_callback = isinstance(answer, bool | np.bool_) and bool(answer)

    def _warn_if_no_target(self, episodes: int) -> None:
        """Only the ends of `episodes` show whether the env defines success."""
        due = self._config.run.until_success and self._loop.collector.episodes >= episodes
        if due and self._evaluator.target is None and not self._warned:
            self._warned = True
            warnings.warn(NO_SUCCESS, Notice, stacklevel=2)

    def _on_evaluation_step(self, played: int, episodes: int) -> None:
        self._stop_if_asked()
        self._progress.show_evaluation(played, episodes)

    @contextmanager
    def _saving_on_stop(self, logs: Logs) -> Iterator[None]:
        """Save when a signal stops the run, or the code of an env or a callback does."""
        try:
            yield
        except (Interrupted, SystemExit, KeyboardInterrupt) as stop:
            if not (isinstance(stop, KeyboardInterrupt) and signal.SIGINT in self._requests):  # the second
                self._save(logs)
            raise
        except Exception as error:
            if self._requests and raised_by_envs(error):  # the same signal has ended a simulator's process
                self._save(logs)
                self._stop_if_asked()
            raise

    def _stop_if_asked(self) -> None:
        if self._requests:
            raise Interrupted(f"Stopped and saved at step {self.steps:,}.", self._requests[0])

    def _seconds(self) -> list[float]:
        return (clocks() - self._began).round(3).tolist()

    def _training_figures(self) -> dict[str, Any]:
        collector, (cpu, wall) = self._loop.collector, self._seconds()
        counts = {"steps": self.steps, "episodes": collector.episodes}
        return counts | summarise(collector.recent) | {"cpu_seconds": cpu, "wall_seconds": wall}

    def _save(self, logs: Logs) -> None:
        logs.sync()
        write_checkpoint(self._folder.checkpoint, self.state_dict())
        for name, write in self._loop.files().items():
            replace(self._folder.path / name, write)

    def _summarise(self, status: str, facts: Mapping[str, Any] | None = None) -> None:
        target = self._evaluator.target
        summary = (
            {"status": status, "error": None, "stopped_by": None}
            | self._training_figures()
            | {"evaluation_episodes": 0, "return_interval": None, "success_interval": None, "cut_episodes": 0}
            | {"target": target and {target.metric: target.value}}
            | {"steps_to_success": self.steps_to_success, "seconds_to_success": self.seconds_to_success}
            | self._loop.summary()
            | self._best.summary()
            | dict(facts or {})
            | {"observations": self._loop.agent.observation_codec.readings, "versions": self._versions}
        )
        if status == "finished":
            with suppress(InputError):  # a damaged row must not cost the result
                summary["diagnosis"] = diagnose(self._config, summary, self._folder.read_metrics())
        self._folder.write_summary(summary)
