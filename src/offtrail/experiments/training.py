"""Starting a run, and going on with one."""

import dataclasses
import itertools
import re
import shlex
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from offtrail.core.errors import InputError
from offtrail.core.seeds import derive_seed
from offtrail.envs.registry import find_task
from offtrail.envs.task import FROM_PYTHON
from offtrail.experiments.accounts import clocks
from offtrail.experiments.building import build_loop, build_task, check_trust, computing
from offtrail.experiments.config import Config
from offtrail.experiments.config.resolve import resolve
from offtrail.experiments.config.tables import Table, merge, read_table
from offtrail.experiments.folder import RunFolder
from offtrail.experiments.runner import Trainer


@dataclass(frozen=True)
class Run:
    """A run's folder and its `summary.json`, whose entries are attributes too, as in `run.success_rate`."""

    path: Path
    summary: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        if name in self.__dict__.get("summary", ()):
            return self.summary[name]
        raise AttributeError(name)

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    env: str | Callable[..., Any] | None = None,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    progress: bool = True,
    trust: bool = False,
    **settings: Any,
) -> Run:
    """Train an agent and write a run folder.

    Args:
        env: A Gymnasium id, `module:Id`, a maze file, or a function that makes an env or a vector env.
        out: A folder that holds no run. By default, a new one under `runs/`.
        config: A TOML file of settings, which the keywords override.
        progress: Whether to show the progress.
        trust: Whether to import the modules that `config` names, if it is that of a run folder.
        settings: Any setting of `config.toml`, a section as a dict: `bonus="e3b"`, `steps=2_000_000`,
            `ppo={"lr": 3e-4}`. `bonus` may also be a reward, or a function from spaces to one.

    Raises:
        InputError: For a mistake in the arguments, before anything is written.
        RunError: If the run cannot go on. Its last checkpoint stays.
    """
    began = clocks()
    given = merge(read_config(config, trust), settings, {} if env is None else {"env": env})
    function, bonus, task = None, None, None
    if callable(env):
        function, task = env, find_task(env, given.get("task", {}).get("options", {}))
        given["env"] = task.id
    elif isinstance(env, Path):
        given["env"] = str(env)
    elif not isinstance(env, str | None):
        raise InputError(f"Give an env's id or a function that makes an env, not a {type(env).__name__}.")
    if not isinstance(given.get("bonus", ""), str):
        bonus = given["bonus"]
        if not (bonus is None or callable(bonus) or hasattr(bonus, "compute")):
            raise InputError(f"bonus must be a method's name or a reward, but is {bonus!r}.")
        given["bonus"] = FROM_PYTHON + getattr(bonus, "__name__", type(bonus).__name__) if bonus else "none"
    return start(resolve(given, task), out, function, bonus, progress=progress, began=began)


def read_config(path: str | Path | None, trust: bool) -> Table:
    """The settings in a file. One that a run wrote may be anyone's, so the code it names needs trust."""
    if path is None:
        return {}
    table, beside = read_table(path), RunFolder(Path(path).parent)
    if beside.checkpoint.exists() or beside.summary.exists():
        check_trust(Config.from_table(table).user_modules(), trust)
    return table


def start(
    config: Config,
    out: str | Path | None,
    env: Callable[..., Any] | None = None,
    bonus: Any = None,
    *,
    progress: bool,
    began: np.ndarray,
) -> Run:
    """Train a resolved config in a new folder. Its time counts from the `clocks` in `began`."""
    if out is not None:
        _refuse_existing(RunFolder(out))
    return _sit(config, out, env, bonus, progress=progress, began=began, new=True)


def resume(
    folder: str | Path,
    steps: int | str | None = None,
    *,
    env: Callable[..., Any] | None = None,
    bonus: Any = None,
    trust: bool = False,
    device: str | None = None,
    progress: bool = True,
) -> Run:
    """Go on with a run from its last checkpoint.

    Args:
        folder: The run's folder.
        steps: A new total, which also extends a finished run, past its success if it stopped there.
        env: The function that makes the env, if the run was started with one.
        bonus: The reward, if the run was started with one built in Python.
        trust: Whether to import the modules that the run's config names.
        device: Another device to go on with.
        progress: Whether to show the progress.
    """
    began = clocks()
    found = RunFolder(folder)
    changes = {key: value for key, value in {"steps": steps, "device": device}.items() if value is not None}
    config = Config.from_table(found.read_config() | changes)
    check_trust(config.user_modules(), trust)
    if steps is not None and found.summary.exists():
        summary = found.read_summary()
        if config.run.steps < summary["steps"] and config.run.steps < found.read_config()["steps"]:
            raise InputError(f"The run already has {summary['steps']:,} steps. Give a larger total.")
        if summary["steps_to_success"] is not None:
            config = dataclasses.replace(config, run=dataclasses.replace(config.run, until_success=None))
    return _sit(config, found.path, env, bonus, progress=progress, began=began, new=False)


def _sit(
    config: Config,
    out: str | Path | None,
    env: Callable[..., Any] | None,
    bonus: Any,
    *,
    progress: bool,
    began: np.ndarray,
    new: bool,
) -> Run:
    """Everything is built, and so checked, before the folder is touched."""
    task = build_task(config, env)
    seed = derive_seed(config.run.seed, "envs")
    threads = config.run.threads
    with computing(threads), closing(task.make(config.task.num_envs, seed, threads=threads)) as envs:
        loop = build_loop(config, task, envs, seed, bonus)
        folder = RunFolder(_new_folder(config) if out is None else out)
        with folder.writing():
            if new:
                _refuse_existing(folder)
            trainer = Trainer(folder, config, task, loop, began)
            folder.write_config(config.to_table())
            if progress:
                run = config.run
                print(
                    f"Training {run.agent} with bonus {run.bonus} on {run.env} in {folder.path}", flush=True
                )
            try:
                trainer.run(progress)
            except BaseException as error:
                error.add_note(f"To go on from the last checkpoint: {command('resume', folder.path, config)}")
                raise
    return Run(folder.path, folder.read_summary())


def command(verb: str, path: Path, config: Config) -> str:
    """The command line that does `verb` with a run."""
    trust = " --trust" if config.user_modules(with_bonus=verb == "resume") else ""
    return f"offtrail {verb} {shlex.quote(str(path))}{trust}"


def _refuse_existing(folder: RunFolder) -> None:
    if folder.holds_run():
        raise InputError(
            f"{folder.path} already holds a run. To go on with it: offtrail resume "
            f"{shlex.quote(str(folder.path))}. To start another, give a new --out folder."
        )


def _new_folder(config: Config) -> Path:
    run = config.run
    words = [Path(run.env).name, run.agent, run.bonus, *("poter",) * run.poter, *("sil",) * run.sil]
    name = re.sub(r"[^\w.+-]+", "_", "-".join(words).replace(FROM_PYTHON, ""))[:200].lstrip(".-")
    for number in itertools.count(1):
        path = Path("runs", f"{name}-seed{run.seed}" + (f"-{number}" if number > 1 else ""))
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise InputError(f"Cannot make the folder {path}: {error.strerror}. Give --out.") from error
        break
    return path
