"""Starting a search, going on with one, and its runner."""

import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from offtrail.core.errors import InputError, RunError
from offtrail.core.files import write_text
from offtrail.core.imports import FROM_PYTHON, restricted_imports
from offtrail.core.tables import merge
from offtrail.envs.registry import env_name
from offtrail.envs.restoring import EnvCrash
from offtrail.envs.task import Task
from offtrail.experiments.accounts import clocks
from offtrail.experiments.checkpoint import describe_spaces, last_state, restoring
from offtrail.experiments.config.sources import import_rule, named_modules, read_settings, task_of
from offtrail.experiments.folder import Run, RunFolder, refuse_existing
from offtrail.experiments.progress import describe_search
from offtrail.experiments.runner import Runner
from offtrail.experiments.search import results
from offtrail.experiments.search.config import KIND, SearchConfig
from offtrail.kernels.compiling import announcing_compilation
from offtrail.search.paths import Path as SearchPath
from offtrail.search.records import best_json, crash_json
from offtrail.search.searching import Search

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
        task = task_of(SearchConfig.from_table(table), env)
        checked = SearchConfig.from_table(merge(table, {"task": {"options": task.stored_options}}))
        with announcing_compilation(progress), closing(_search(checked, task)) as searcher:
            runner = SearchRunner(checked, task, searcher, began)
            runner.begin()
            return runner.start(out, f"{Path(checked.run.env).name}-search", progress)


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
        task = task_of(config, env)
        with closing(_search(config, task)) as searcher, found.writing():
            runner = SearchRunner(config, task, searcher, began)
            if (state := last_state(found, "search")) is None:
                runner.begin()
            else:
                with restoring(found.checkpoint):
                    runner.load_state_dict(state)
            del state  # a mapped file stays on the disk for as long as this refers to it
            if steps is not None and config.run.steps < searcher.steps:
                raise InputError(f"The search already has {searcher.steps:,} steps. Give a larger total.")
            return runner.run(found, progress)


def _search(config: SearchConfig, task: Task) -> Search:
    return Search(task, config.run.seed, config.search, threads=config.run.threads, budget=config.run.steps)


class SearchRunner(Runner):
    """Advances a search, and writes its best path, its pictures and the way to any crash."""

    def __init__(self, config: SearchConfig, task: Task, search: Search, began: np.ndarray) -> None:
        super().__init__(config, began)
        self._task, self._search = task, search
        self._every = max(self._every, config.run.steps // MOST_ROWS)
        self._crash: EnvCrash | None = None

    @property
    def steps(self) -> int:
        return self._search.steps

    @property
    def stopped_by(self) -> str | None:
        run, search = self._config.run, self._search
        if run.until_return is not None and search.record and search.record.score >= run.until_return:
            return "target"
        return "dry" if run.until_dry and search.exhausted else super().stopped_by

    def begin(self) -> None:
        """Try the env before anything is written. A crash is a find, so it waits for its folder."""
        try:
            self._search.begin()
        except EnvCrash as crash:
            self._crash = crash

    def run(self, folder: RunFolder, progress: bool, changes: Sequence[str] = ()) -> Run:
        run = super().run(folder, progress, changes)
        self._draw()  # last, since a simulator's renderer can end the process
        return run

    def state_dict(self) -> dict[str, Any]:
        spaces = describe_spaces(self._search.restorer.observation_codec, self._search.restorer.action_codec)
        return super().state_dict() | spaces | {"search": self._search.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._search.load_state_dict(state["search"])

    def _title(self) -> str:
        how = "copying its state" if self._search.restoring == "copy" else "replay"
        return f"Searching {self._config.run.env} in {self._folder.path}, returning by {how}"

    def _work(self) -> dict[str, Any]:
        try:
            if self._crash is None:
                return super()._work()
        except EnvCrash as crash:
            self._crash = crash
        raise self._report(self._crash)

    def _advance(self) -> None:
        """Search up to the next row, unless a stop or a checkpoint is due before."""
        stop = min((self.steps // self._every + 1) * self._every, self._config.run.steps)
        self._search.advance(1)
        self._search.advance(stop - self.steps, self._should_pause)
        self._progress.show(self.steps, describe_search(self._figures()))

    def _should_pause(self) -> bool:
        return bool(self._requests or self.stopped_by) or time.monotonic() >= self._due

    def _finish(self) -> dict[str, Any]:
        self._save()
        self._search.close()  # the env may allow no second one
        results.confirm(self._task, self._best(), self._search.restoring == "copy")
        return {}

    def _files(self) -> dict[str, Any]:
        text = best_json(self._task, self._search.restorer.action_codec, self._best())
        return {"best.json": lambda file: file.write(text.encode())}

    def _figures(self) -> dict[str, Any]:
        best = self._search.record
        path = {"best_return": best.score if best else 0.0, "best_length": best.length if best else None}
        return super()._figures() | {"coverage": self._search.archive.cells} | path

    def _summary(self) -> dict[str, Any]:
        search, path = self._search, self._best()
        return (
            super()._summary()
            | {"kind": KIND, "best_return": path.score, "best_length": len(path), "success": path.success}
            | {"steps_to_first_reward": search.steps_to_first_reward, "entries": len(search.archive)}
            | {"restoring": search.restoring, "copying_fault": search.copying_fault or None}
            | {"cell": search.cells.name, "privileged": search.cells.privileged}
        )

    def _summarise(self, status: str, facts: Mapping[str, Any] | None = None) -> None:
        if self._search.started:
            super()._summarise(status, facts)

    def _report(self, crash: EnvCrash) -> RunError:
        """Save, write `crash.json`, and draw what was found before. Returns the error to raise."""
        if self._search.started:
            self._save()
        self._search.close()
        file = self._folder.path / "crash.json"
        write_text(file, record := crash_json(self._task, self._search.restorer.action_codec, crash))
        if self._search.started and crash.traceback:  # else the env might end this process too
            with suppress(Exception):
                self._draw()
        advice = "Once the env is mended, the search can go on."
        if not json.loads(record)["reproduced"]:
            advice = (
                "They did not crash a new env. If you have changed what the env's state holds, "
                "start a new search, as this one's saved states come from the earlier code."
            )
        return RunError(f"The env crashed. {crash}\n{file} has the seed and actions that led there. {advice}")

    def _draw(self) -> None:
        places, trail = self._search.map()
        if len(places):
            results.write_map(self._folder.path, places, trail)
        results.write_gif(self._folder.path, self._task, self._best(), places, trail)

    def _best(self) -> SearchPath:
        return self._search.best or self._search.deepest()
