"""Driving a loop: logging, confirming success, and saving."""

import time
from contextlib import closing, suppress
from typing import Any

import numpy as np

from offtrail.core.errors import InputError, RunError
from offtrail.core.files import replace
from offtrail.core.seeds import derive_seed
from offtrail.core.spaces import describe
from offtrail.envs.episodes import summarise
from offtrail.envs.task import Task
from offtrail.experiments import guidance
from offtrail.experiments.accounts import clocks, versions
from offtrail.experiments.checkpoint import read_checkpoint, restoring, write_checkpoint
from offtrail.experiments.config.schema import DEFAULT_SUCCESS, Config
from offtrail.experiments.episodes import play
from offtrail.experiments.folder import RunFolder
from offtrail.experiments.logs import Logs
from offtrail.experiments.progress import Progress
from offtrail.experiments.stopping import Interrupted, stop_requests
from offtrail.loops.base import Loop

FIRST_CHECKPOINT_SECONDS = 15.0


class Trainer:
    """One sitting of a run, in a folder that the caller has locked. It goes on from any checkpoint there.

    Args:
        began: The `clocks` at which this sitting began.
    """

    def __init__(self, folder: RunFolder, config: Config, task: Task, loop: Loop, began: np.ndarray) -> None:
        self._folder, self._config, self._task, self._loop = folder, config, task, loop
        self._began = began
        self._record: dict[str, Any] = {
            "rows": 0,
            "logged_steps": 0,
            "next_check": 0,
            "seconds": [0.0, 0.0],
            "steps_to_success": None,
            "seconds_to_success": None,
            "evaluation": None,  # of the present weights, if there has been one
        }
        if folder.checkpoint.exists():
            state = read_checkpoint(folder.checkpoint)
            with restoring(folder.checkpoint):
                loop.load_state_dict(state["loop"])
                self._record = {key: state["record"][key] for key in self._record}
            self._began = began - self._record["seconds"]
        self._versions = versions()

    @property
    def steps(self) -> int:
        return self._loop.collector.steps

    def run(self, show_progress: bool) -> None:
        """Train to the end. Whatever goes wrong, the last checkpoint stays, and the summary says so."""
        logs = Logs(self._folder, self._config, self._record["rows"], self.steps)
        run = self._config.run
        progress = Progress(self.steps, run.steps, run.until_success is not None) if show_progress else None
        try:
            with stop_requests() as requests, closing(logs):
                self._train(logs, progress, requests)
        except Exception as error:
            known = isinstance(error, InputError | RunError)
            with suppress(RunError):
                self._summarise("failed", str(error) if known else f"{type(error).__name__}: {error}")
            raise
        finally:
            if progress is not None:
                progress.close()

    def _train(self, logs: Logs, progress: Progress | None, requests: list[int]) -> None:
        settings, record = self._config.log, self._record
        if not self._folder.checkpoint.exists():
            self._save(logs)
        self._summarise("running")
        due = time.monotonic() + min(FIRST_CHECKPOINT_SECONDS, settings.checkpoint_seconds)
        while not self._finished() and not requests:
            self._loop.advance()
            record["evaluation"] = None
            if self.steps // settings.every > record["logged_steps"] // settings.every or self._finished():
                self._check_success()
                row = self._row()
                logs.write(row)
                if progress is not None:
                    progress.show(row)
            if (now := time.monotonic()) >= due:
                self._save(logs)
                self._summarise("running")
                # A large replay buffer is slow to write, and may take a twentieth of the time at most.
                cost = time.monotonic() - now
                due = now + max(settings.checkpoint_seconds, 20 * cost if cost > 1 else 0)
        self._save(logs)
        if not self._finished():
            self._summarise("interrupted")
            raise Interrupted(f"Stopped and saved at step {self.steps:,}.", requests[0])
        if record["evaluation"] is None and settings.eval_episodes:
            record["evaluation"] = self._evaluate("result", 0.0)
        self._summarise("finished")

    def _finished(self) -> bool:
        solved = self._config.run.until_success is not None and self._record["steps_to_success"] is not None
        return solved or self.steps >= self._config.run.steps

    def _check_success(self) -> None:
        """Short episodes end first, so training overstates success: fresh episodes have to confirm it."""
        record, target = self._record, self._config.run.until_success or DEFAULT_SUCCESS
        if record["steps_to_success"] is not None or not self._config.log.eval_episodes:
            return
        collector = self._loop.collector
        # Long open episodes began under an older policy, so they veto a check only if there are many.
        rate = min(summarise(collector.recent)["success_rate"] or 0.0, collector.solved / 0.7)
        if self.steps < record["next_check"] or not self._loop.may_be_solved(rate, target):
            return
        record["next_check"] = int(self.steps * 1.02)
        if evaluation := self._evaluate("check", target):
            record["evaluation"] = evaluation
            record["steps_to_success"], record["seconds_to_success"] = self.steps, self._seconds()[0]

    def _evaluate(self, purpose: str, target: float) -> dict[str, Any] | None:
        """The result of fresh episodes, or None if their success rate is below `target`."""
        episodes = self._config.log.eval_episodes
        seed = derive_seed(self._config.run.seed, purpose, self.steps)
        with closing(self._task.make(min(episodes, 256), seed, threads=self._config.run.threads)) as envs:
            goals = self._loop.guide.goal_state() if self._loop.guide else None
            staged = guidance.following(envs, self._config, self._task, goals)
            outcomes = play(self._loop.agent, staged, self._task, episodes, seed, target=target)
        result = summarise(outcomes)
        return result if (result["success_rate"] or 0.0) >= target else None

    def _seconds(self) -> list[float]:
        return (clocks() - self._began).round(3).tolist()

    def _row(self) -> dict[str, Any]:
        self._record["logged_steps"] = self.steps
        return self._standing() | self._loop.take_metrics()

    def _standing(self) -> dict[str, Any]:
        collector, (cpu, wall) = self._loop.collector, self._seconds()
        counts = {"steps": self.steps, "episodes": collector.episodes}
        return counts | summarise(collector.recent) | {"cpu_seconds": cpu, "wall_seconds": wall}

    def _save(self, logs: Logs) -> None:
        logs.sync()
        spaces = self._loop.collector.spaces
        state = {
            "record": self._record | {"rows": logs.rows, "seconds": self._seconds()},
            "spaces": [describe(spaces.observation_space), describe(spaces.action_space)],
            "loop": self._loop.state_dict(),
        }
        write_checkpoint(self._folder.checkpoint, state)
        if (seen := self._loop.visits) is not None and self.steps:
            arrays = {"visits": seen.visits, "bonus": seen.bonus, "steps": seen.steps}
            replace(self._folder.path / "visits.npz", lambda file: np.savez_compressed(file, **arrays))  # type: ignore[arg-type]
        if self._loop.collector.episodes:
            guidance.save_picture(self._folder, self._loop, self._task)

    def _summarise(self, status: str, error: str | None = None) -> None:
        evaluation = self._record["evaluation"] or {}
        self._folder.write_summary(
            {"status": status, "error": error}
            | self._standing()
            | evaluation
            | {"evaluation_episodes": self._config.log.eval_episodes if evaluation else 0}
            | {key: self._record[key] for key in ("steps_to_success", "seconds_to_success")}
            | guidance.summary(self._loop)
            | {"versions": self._versions}
        )
