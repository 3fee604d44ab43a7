"""Starting a search, going on with one, and saving it as it runs."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from offtrail.core.errors import InputError, RunError, shell_quote
from offtrail.core.files import write_text
from offtrail.core.imports import FROM_PYTHON, restricted_imports
from offtrail.core.spaces import describe
from offtrail.core.tables import merge
from offtrail.envs.registry import env_name, find_task
from offtrail.envs.restoring import EnvCrash
from offtrail.envs.task import Task
from offtrail.experiments.accounts import clocks, versions
from offtrail.experiments.checkpoint import read_checkpoint, restoring, write_checkpoint
from offtrail.experiments.config.sources import import_rule, named_modules, read_settings
from offtrail.experiments.folder import Run, RunFolder, new_folder, refuse_existing
from offtrail.experiments.logs import Logs
from offtrail.experiments.progress import ProgressBar, format_return
from offtrail.experiments.search import results
from offtrail.experiments.search.config import KIND, SearchConfig
from offtrail.experiments.stopping import Interrupted, stop_requests
from offtrail.kernels.compiling import announcing_compilation
from offtrail.search.paths import Path as SearchPath
from offtrail.search.records import best_json, crash_json
from offtrail.search.searching import Search

FIRST_CHECKPOINT_SECONDS = 1.0
MOST_ROWS = 1000


def search(
    env: str | os.PathLike[str] | Callable[..., Any] | None = None,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    progress: bool = True,
    trust: bool = False,
    **settings: Any,
) -> Run:
    """Search one episode of an env for its best path, and write a folder with `best.json`.

    Args:
        env: A Gymnasium id, `module:Id`, a maze file, or a function that makes an env.
        out: A folder that holds no run. By default, a new one under `runs/`.
        config: A TOML file of settings, which the keywords override.
        progress: Whether to show the progress.
        trust: Whether to import the modules named by a `config` in a search's folder.
        settings: `steps`, `seed`, `threads`, `until_return`, `until_dry`, and sections as dicts:
            `search={"cell": function}`, `task={"options": {...}}`. Without `steps`, it stops when dry.

    Raises:
        InputError: For a mistake in the arguments or an env that does not repeat itself, before anything
            is written.
        RunError: If the search cannot go on. Its last checkpoint stays. If the env raised, `crash.json`
            holds the way to that.
    """
    began = clocks()
    settings |= {} if env is None else {"env": env_name(env)}
    in_file = read_settings(config, settings)
    table = merge(in_file, settings)
    if not table.get("env"):
        raise InputError("Name an env, as in: offtrail search TrapSnake-v0")
    table = {"until_dry": "steps" not in table} | table
    if out is not None:
        refuse_existing(RunFolder(out))
    with import_rule(config, in_file, settings, trust):
        task = _task(SearchConfig.from_table(table), env)
        if maze := task.defaults.get("task", {}).get("options", {}).get("saved"):  # a maze file's text
            table = merge(table, {"task": {"options": {"saved": maze}}})
        checked = SearchConfig.from_table(table)
        with announcing_compilation(progress), closing(_search(checked, task)) as searcher:
            crash = None
            try:
                searcher.begin()
            except EnvCrash as error:  # a find, which gets its folder
                crash = error
            label = f"{Path(checked.run.env).name}-search"
            folder = RunFolder(new_folder(label, checked.run.seed) if out is None else out)
            with folder.writing():
                refuse_existing(folder)
                return SearchRunner(folder, checked, task, searcher, began).run(progress, crash)


def resume_search(
    folder: str | Path,
    steps: int | str | None = None,
    *,
    env: Callable[..., Any] | None = None,
    trust: bool = False,
    progress: bool = True,
    **functions: Mapping[str, Any],
) -> Run:
    """`offtrail.resume` for a search's folder. With `steps`, it goes on to that total whatever it finds."""
    began, found = clocks(), RunFolder(folder)
    table = merge(found.read_config(), functions)
    if steps is not None:
        table |= {"steps": steps, "until_dry": False, "until_return": None}
    config = SearchConfig.from_table(table)
    if env is not None and env_name(env) != config.run.env and not config.run.env.startswith(FROM_PYTHON):
        raise InputError(f"This search is of {config.run.env}, and cannot go on in another env.")
    if steps is None and found.is_finished():
        return Run(found.path, found.read_summary())
    with restricted_imports(not trust, named_modules({"env": env})):
        task = _task(config, env)
        with closing(_search(config, task)) as searcher, found.writing():
            runner = SearchRunner(found, config, task, searcher, began)
            if found.checkpoint.exists() or found.summary.exists():
                with restoring(found.checkpoint):
                    runner.load_state_dict(read_checkpoint(found.checkpoint))
            if steps is not None and config.run.steps < searcher.steps:
                raise InputError(f"The search already has {searcher.steps:,} steps. Give a larger total.")
            return runner.run(progress)


def _task(config: SearchConfig, env: Any) -> Task:
    if env is None and config.run.env.startswith(FROM_PYTHON):
        raise InputError(
            f"This search's env was a {config.run.env}. Pass it again: offtrail.resume(folder, env=make_env)."
        )
    task = find_task(env or config.run.env, config.task.options)
    task.success_return, task.success_at = config.task.success_return, config.task.success_at
    return task


def _search(config: SearchConfig, task: Task) -> Search:
    return Search(task, config.run.seed, config.search, threads=config.run.threads, budget=config.run.steps)


class SearchRunner:
    """Advances a search to its end, with rows of metrics, checkpoints and a summary."""

    def __init__(
        self, folder: RunFolder, config: SearchConfig, task: Task, search: Search, began: np.ndarray
    ) -> None:
        self._folder, self._config, self._task, self._search = folder, config, task, search
        self._began, self._rows = began, 0
        self._requests: list[int] = []

    @property
    def stopped_by(self) -> str | None:
        run, search = self._config.run, self._search
        if run.until_return is not None and search.record and search.record.score >= run.until_return:
            return "target"
        return "dry" if run.until_dry and search.dry else "budget" if search.steps >= run.steps else None

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._search.load_state_dict(state["search"])
        self._rows, self._began = state["rows"], self._began - state["seconds"]

    def run(self, progress: bool, crash: EnvCrash | None = None) -> Run:
        """Search to the end, unless the env has had a `crash` already."""
        folder, table = self._folder, self._config.to_table()
        folder.write_config(table)
        resume = f"offtrail resume {shell_quote(folder.path)}{' --trust' if named_modules(table) else ''}"
        try:
            if crash := crash or self._search_on(progress):
                raise self._report(crash)
            self._finish()
        except BaseException as error:
            if isinstance(error, Exception) and self._search.started:
                with suppress(RunError):
                    self._summarise("failed", str(error))
            if crash:
                error.add_note(f"Once the env is mended, the search can go on: {resume}")
            elif not isinstance(error, InputError):  # which would only come again
                error.add_note(f"To go on from the last checkpoint: {resume}")
            raise
        return Run(folder.path, folder.read_summary())

    def _search_on(self, progress: bool) -> EnvCrash | None:
        folder, run = self._folder, self._config.run
        logs = Logs(folder, self._config, self._rows, self._search.steps)  # type: ignore[arg-type]
        early = run.until_dry or run.until_return is not None
        bar = ProgressBar(self._search.steps, run.steps, may_stop_early=early, enabled=progress)
        if progress:
            how = "copying its state" if self._search.restoring == "copy" else "replay"
            print(f"Searching {run.env} in {folder.path}, returning by {how}", flush=True)
        with stop_requests() as self._requests, closing(logs), closing(bar):
            try:
                self._advance(logs, bar)
            except EnvCrash as crash:
                if self._search.started:
                    self._save(logs, "running")
                return crash
        return None

    def _advance(self, logs: Logs, bar: ProgressBar) -> None:
        search, total, longest = self._search, self._config.run.steps, self._config.log.checkpoint_seconds
        every = max(self._config.log.every, total // MOST_ROWS)
        search.advance(0)  # it begins here if it had no checkpoint
        self._save(logs, "running")
        interval = min(FIRST_CHECKPOINT_SECONDS, longest)
        due, logged = time.monotonic() + interval, -1
        while not self.stopped_by:
            search.advance(1)
            search.advance(
                min(-search.steps % every, total - search.steps),
                partial(self._should_pause, due),
            )
            row = self._figures()
            bar.show(row, describe_search(row))
            if search.steps // every > logged or self.stopped_by:
                logs.write(row)
                logged = search.steps // every
            if self._requests:
                self._save(logs, "interrupted")
                raise Interrupted(f"Stopped and saved at step {search.steps:,}.", self._requests[0])
            if (now := time.monotonic()) >= due:
                self._save(logs, "running")
                interval, cost = min(2 * interval, longest), time.monotonic() - now
                due = now + max(interval, 20 * cost)  # saving takes a twentieth of the time at most
        self._save(logs, "running")

    def _should_pause(self, due: float) -> bool:
        return bool(self._requests or self.stopped_by) or time.monotonic() >= due

    def _finish(self) -> None:
        self._search.close()  # the env may allow no second one
        results.confirm(self._task, self._best(), self._search.restoring == "copy")
        self._summarise("finished")  # first, since a simulator's renderer can end the process
        self._draw()

    def _report(self, crash: EnvCrash) -> RunError:
        """Write `crash.json` and draw what was found before. Returns the error to raise."""
        self._search.close()
        file = self._folder.path / "crash.json"
        write_text(file, crash_json(self._task, self._search.restorer.action_codec, crash))
        if self._search.started and crash.traceback:  # else the env might end this process too
            with suppress(Exception):
                self._draw()
        return RunError(f"The env crashed. {crash}\n{file} has the seed and actions that led there.")

    def _draw(self) -> None:
        places, trail = self._search.map()
        if len(places):
            results.write_map(self._folder.path, places, trail)
        results.write_gif(self._folder.path, self._task, self._best(), places, trail)

    def _best(self) -> SearchPath:
        return self._search.best or self._search.deepest()

    def _figures(self) -> dict[str, Any]:
        search, (cpu, wall) = self._search, (clocks() - self._began).round(3).tolist()
        best = search.record
        return {
            "steps": search.steps,
            "coverage": search.archive.cells,
            "best_return": 0.0 if best is None else best.score,
            "best_length": None if best is None else best.length,
            "cpu_seconds": cpu,
            "wall_seconds": wall,
        }

    def _save(self, logs: Logs, status: str) -> None:
        search, restorer = self._search, self._search.restorer
        codecs = restorer.observation_codec, restorer.action_codec
        logs.sync()
        state = {"search": search.state_dict(), "rows": logs.rows, "seconds": clocks() - self._began}
        state |= {"spaces": [describe(codec.space) for codec in codecs], "readings": codecs[0].readings}
        write_checkpoint(self._folder.checkpoint, state)
        write_text(self._folder.path / "best.json", best_json(self._task, codecs[1], self._best()))
        self._summarise(status)

    def _summarise(self, status: str, error: str | None = None) -> None:
        search, path = self._search, self._best()
        self._folder.write_summary(
            {"kind": KIND, "status": status, "error": error}
            | {"stopped_by": self.stopped_by if status == "finished" else None}
            | self._figures()
            | {"best_return": path.score, "best_length": len(path), "success": path.success}
            | {"steps_to_first_reward": search.steps_to_first_reward, "entries": len(search.archive)}
            | {"restoring": search.restoring, "copying_fault": search.copying_fault or None}
            | {"cell": search.cells.name, "privileged": search.cells.privileged, "versions": versions()}
        )


def describe_search(row: Mapping[str, Any]) -> str:
    length = row["best_length"]
    best = "-" if length is None else f"{format_return(row['best_return'])} in {length:,} steps"
    return f"{row['coverage']:,} cells  best return {best}"
