"""Starting a run, and going on with one."""

import dataclasses
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import torch

from offtrail.core.errors import InputError
from offtrail.core.imports import object_label, restricted_imports
from offtrail.core.observations import ObservationCodec
from offtrail.core.seeds import derive_seed
from offtrail.core.spaces import Spaces
from offtrail.core.threads import computing
from offtrail.envs.registry import env_name, find_task
from offtrail.envs.task import Task
from offtrail.experiments.accounts import clocks
from offtrail.experiments.building import build_loop, build_task
from offtrail.experiments.checkpoint import (
    check_spaces_fit,
    last_state,
    read_checkpoint,
    restoring,
    saved_policy,
    write_checkpoint,
)
from offtrail.experiments.config import Config
from offtrail.experiments.config.finetuning import find_source
from offtrail.experiments.config.resolve import resolve
from offtrail.experiments.config.schema import overlay
from offtrail.experiments.config.sources import import_rule, named_modules, read_settings, saved_config
from offtrail.experiments.folder import Run, RunFolder, refuse_existing
from offtrail.experiments.search import resume_search
from offtrail.experiments.trainer import Callback, Trainer
from offtrail.kernels.compiling import announcing_compilation
from offtrail.loops.base import Loop
from offtrail.loops.strategies.paths.finder import PathFinder


def train(
    env: str | Callable[..., Any] | None = None,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    progress: bool = True,
    trust: bool = False,
    callback: Callback | None = None,
    **settings: Any,
) -> Run:
    """Train an agent and write a run folder.

    Args:
        env: A Gymnasium id, `module:Id`, a maze file, or a function that makes an env or a vector env.
        out: A folder that holds no run. By default, a new one under `runs/`.
        config: A TOML file of settings, which the keywords override.
        progress: Whether to show the progress.
        trust: Whether to import the modules named by the `init` run, or by a `config` in a run's folder.
        callback: Called with each row of `metrics.jsonl`. If it returns True, training ends there.
        settings: Any setting of `config.toml`, a section as a dict: `bonus="e3b"`, `steps=2_000_000`,
            `ppo={"lr": 3e-4}`. `bonus` may also be a reward, or a function from spaces to one.

    Raises:
        InputError: For a mistake in the arguments, before anything is written.
        RunError: If the run cannot go on. Its last checkpoint stays.
    """
    began = clocks()
    bonus = None
    if not isinstance(settings.get("bonus", ""), str):
        bonus, settings["bonus"] = settings["bonus"], _name_bonus(settings["bonus"])
    if env is not None:
        settings["env"] = env_name(env)
    in_file = read_settings(config, settings)
    given = overlay(in_file, settings)
    with import_rule(config, in_file, settings, trust):
        task = find_task(env, Config.from_table(given).task.options) if callable(env) else None
        return start(
            resolve(given, task), out, began, task=task, bonus=bonus, progress=progress, callback=callback
        )


def start(
    config: Config,
    out: str | Path | None,
    began: np.ndarray,
    *,
    task: Task | None = None,
    bonus: Any = None,
    progress: bool = False,
    callback: Callback | None = None,
) -> Run:
    """Train a resolved config in a new folder. Its time counts from the `clocks` in `began`.

    Everything is built, and so checked, before the folder is touched.
    """
    if out is not None:
        refuse_existing(RunFolder(out))
    task = build_task(config, task)
    with (
        announcing_compilation(progress),
        computing(config.run.threads),
        task.closing(_make_envs(config, task)) as envs,
        closing(_first_loop(config, task, envs, bonus)) as loop,
    ):
        return Trainer(config, task, loop, began, callback).start(out, _label(config), progress)


def resume(
    folder: str | Path,
    steps: int | str | None = None,
    *,
    env: Callable[..., Any] | None = None,
    bonus: Any = None,
    trust: bool = False,
    device: str | None = None,
    threads: int | None = None,
    progress: bool = True,
    callback: Callback | None = None,
    **functions: Mapping[str, Any],
) -> Run:
    """Go on with a run from its last checkpoint.

    Args:
        folder: The run's folder.
        steps: A new total, which also extends a finished run, past its target if it stopped there.
        env: The function that makes the env, if the run was started with one. Another env may be given
            if its spaces fit, and the run is then recorded under that one.
        bonus: The reward, if the run was started with one built in Python.
        trust: Whether to import the modules that the run's config names.
        device: Another device to go on with.
        threads: Another number of cores to go on with.
        progress: Whether to show the progress.
        callback: As for `train`.
        functions: Functions that the run was given as settings, as in `ppo={"encoder": make_encoder}`.
    """
    began, found = clocks(), RunFolder(folder)
    if found.read_config().get("kind") == "search":
        if callback is not None or bonus is not None or device is not None:
            raise InputError("A search takes no callback, bonus or device.")
        cores: dict[str, Any] = {} if threads is None else {"threads": threads}
        return resume_search(folder, steps, env=env, trust=trust, progress=progress, **cores, **functions)
    earlier = Config.from_table(found.read_config())
    changes = {"steps": steps, "device": device, "threads": threads}
    changes["bonus"] = None if bonus is None else _name_bonus(bonus)
    config = saved_config(found, env, functions, {k: v for k, v in changes.items() if v is not None})
    with ExitStack() as stack:
        stack.enter_context(restricted_imports(not trust, named_modules({"env": env})))
        stack.enter_context(announcing_compilation(progress))
        stack.enter_context(computing(config.run.threads))
        task, same_env = build_task(config, env), config.run.env == earlier.run.env
        envs = stack.enter_context(task.closing(_make_envs(config, task)))
        stack.enter_context(found.writing())
        if (state := last_state(found, "train")) is None:
            loop = _first_loop(config, task, envs, bonus)
        else:
            with restoring(found.checkpoint):
                done = state["loop"]["collector"]["steps"]
                config = config if steps is None else _extended(config, earlier, done, state["record"])
            loop = _loop_for(state, found.checkpoint, config, task, envs, bonus, done)
        runner = Trainer(config, task, stack.enter_context(closing(loop)), began, callback)
        if state is not None:
            with restoring(found.checkpoint):
                if not same_env and not config.run.poter:
                    state["loop"]["collector"].pop("envs", None)
                runner.load_state_dict(state)
        del state  # a mapped file stays on the disk for as long as this refers to it
        if runner.stopped_by and found.is_finished():  # its result stands
            if same_env:
                write_checkpoint(found.checkpoint, runner.state_dict())
            return Run(found.path, found.read_summary())
        if not same_env:
            runner.steps_to_success = runner.seconds_to_success = None
        return runner.run(found, progress, _describe_changes(earlier, config, runner.steps))


def _env_seed(config: Config, steps: int = 0) -> int:
    """A resumed run has another, so that randomness which an env's state leaves out does not repeat."""
    return derive_seed(config.run.seed, "envs", *([steps] if steps else []))


def _make_envs(config: Config, task: Task) -> Any:
    count, seed, threads = config.task.num_envs, _env_seed(config), config.run.threads
    envs = task.make_for_training(count, seed, threads, config.log.eval_episodes > 0)
    if task.reuses_env and config.run.stops_early:
        raise InputError(
            "The function returns the same env in every call, but stopping at a target needs a second one "
            "to evaluate on. Make it build a new env each time."
        )
    if getattr(envs.unwrapped, "workers", None) and ObservationCodec.of(Spaces.of(envs)).kind != "picture":
        torch.set_num_threads(1)  # small networks gain little, and idle threads spin on the workers' cores
    return envs


def _first_loop(config: Config, task: Task, envs: Any, bonus: Any) -> Loop:
    """The loop at step 0, with the weights of the `init` run and the demonstrations, if there are any."""
    if config.run.init is None:
        loop = build_loop(config, task, envs, _env_seed(config), bonus)
    else:
        path = find_source(config.run.init, config.run.seed).checkpoint
        state = read_checkpoint(path)
        loop = _loop_for(state, path, config, task, envs, bonus)
        with restoring(path, "this run's network"):
            loop.agent.load_weights(saved_policy(state))
    if finder := loop.find(PathFinder):
        finder.open(config.run.demo or [])
    return loop


def _loop_for(
    state: Mapping[str, Any], path: Path, config: Config, task: Task, envs: Any, bonus: Any, steps: int = 0
) -> Loop:
    """A new loop that reads observations as the checkpoint's agent did."""
    check_spaces_fit(state, Spaces.of(envs), config.run.poter, path)
    return build_loop(config, task, envs, _env_seed(config, steps), bonus, state["readings"])


def _extended(config: Config, earlier: Config, done: int, record: Mapping[str, Any]) -> Config:
    """The config under a new total of steps. A target that has been reached no longer stops the run."""
    if config.run.steps < min(done, earlier.run.steps):
        raise InputError(f"The run already has {done:,} steps. Give a larger total.")
    if record["steps_to_success"] is None:
        return config
    return dataclasses.replace(
        config, run=dataclasses.replace(config.run, until_success=None, until_return=None)
    )


def _describe_changes(earlier: Config, config: Config, step: int) -> list[str]:
    """The changes after which the config no longer repeats the run."""
    names = ["env", "bonus", "threads", *(["steps"] if config.depends_on_budget else [])] if step else []
    pairs = {name: (getattr(earlier.run, name), getattr(config.run, name)) for name in names}
    return [
        f"at step {step}: {name} from {old!a} to {new!a}" for name, (old, new) in pairs.items() if old != new
    ]


def _name_bonus(bonus: Any) -> str:
    if not (bonus is None or callable(bonus) or hasattr(bonus, "compute")):
        raise InputError(f"bonus must be a method's name or a reward, but is {bonus!r}.")
    return "none" if bonus is None else object_label(bonus)


def _label(config: Config) -> str:
    run = config.run
    words = [Path(run.env).name, run.agent, run.bonus, *("poter",) * run.poter, *("sil",) * run.sil]
    words += ["her"] * run.her + ["search"] * (config.searches is True) + ["demo"] * bool(run.demo)
    return "-".join(words)
