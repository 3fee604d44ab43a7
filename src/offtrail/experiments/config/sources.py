"""Where a user's settings come from: a file under the overrides, and whose word names the code to import."""

import dataclasses
import inspect
import itertools
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from offtrail.core.errors import InputError, Notice, shell_quote
from offtrail.core.imports import FROM_PYTHON, restricted_imports
from offtrail.core.tables import Table, flatten, merge, read_table
from offtrail.envs.registry import env_name, find_task, suite_of
from offtrail.envs.task import Task
from offtrail.experiments.config.schema import Config
from offtrail.experiments.folder import RunFolder, read_changes

_TARGETS = {"until_success", "until_return"}
# In these settings a colon names no module.
_NO_CODE = ("device", "init", "demo", "wandb", "options", "description")


def read_settings(path: str | Path | None, overrides: Mapping[str, Any]) -> Table:
    """The settings in a file, without those of an env, a target or a bonus that `overrides` replace."""
    if path is None:
        return {}
    table, path = read_table(path), Path(path)
    if changes := read_changes(path):
        text = f"{path} cannot repeat its run exactly, because that run was changed {'; '.join(changes)}."
        warnings.warn(text, Notice, stacklevel=2)
    if is_from_run(path) and path == RunFolder(path.parent).config and table.get("kind") != "search":
        # A run's own config means the textbook's value where it lacks a setting, and not the recipe's.
        config = Config.from_table(table := RunFolder(path.parent).read_config())
        table[config.run.agent] = config.to_table()[config.run.agent]
    if overrides.keys() & _TARGETS:
        table = {key: value for key, value in table.items() if key not in _TARGETS}
    if "env" in overrides and (options := _section(_section(table, "task"), "options")):
        old = str(table.get("env"))
        table["task"]["options"] = suite_of(old).options_for(str(overrides["env"]), old, options)
    if (
        "bonus" in table
        and str(overrides.get("bonus", table["bonus"])).lower() != str(table["bonus"]).lower()
    ):
        _drop_for_new_bonus(table, overrides["bonus"], is_from_run(path))
    return table


def saved_config(
    folder: RunFolder,
    env: Any = None,
    functions: Mapping[str, Any] | None = None,
    changes: Mapping[str, Any] | None = None,
    *,
    learning: bool = True,
) -> Config:
    """A run's config, with the env and the functions that the caller passes in place of their names.

    Without `learning`, only the functions that the agent needs in order to act have to be passed.
    """
    table, passed = folder.read_config(), flatten(functions or {})
    recorded = flatten(table)
    for name, function in passed.items():
        if "." not in name or name not in recorded or not callable(function):
            raise InputError(f"{name} is not a function among this run's settings, and cannot be changed.")
    config = Config.from_table(merge(table, functions or {}, changes or {}))
    for name, value in recorded.items():
        section, _, key = name.partition(".")
        needed = key and name not in passed and (learning or section == config.run.agent)
        if needed and isinstance(value, str) and value.startswith(FROM_PYTHON):
            raise InputError(
                f"This run's {name} was a {value}. Pass it again, as {section}={{{key!r}: ...}}."
            )
    if env is None or (name := env_name(env)) == config.run.env:
        return config
    options = {key: value for key, value in config.task.options.items() if _accepts(env, key)}
    task = dataclasses.replace(config.task, options=options)
    return Config(dataclasses.replace(config.run, env=name), config.reward, config.sections | {"task": task})


def task_of(config: Any, env: Any = None) -> Task:
    """The task of a run's or a search's config. `env` takes the place of its name."""
    if env is None and config.run.env.startswith(FROM_PYTHON):
        raise InputError(
            f"This run's env was a {config.run.env}. Pass it again in Python, as in "
            "offtrail.resume(folder, env=make_env) or offtrail.evaluate(folder, env=make_env)."
        )
    task = find_task(env or config.run.env, config.task.options)
    task.success_return, task.success_at = config.task.success_return, config.task.success_at
    return task


def command(verb: str, path: Path, table: Mapping[str, Any]) -> str:
    """The command line that does `verb` with the run that has these settings."""
    unused = () if verb == "resume" else ("bonus", "reward", "search", "log")
    modules = named_modules({key: value for key, value in table.items() if key not in unused})
    return f"offtrail {verb} {shell_quote(path)}{' --trust' if modules else ''}"


def is_from_run(path: str | Path | None) -> bool:
    """Whether a file of settings lies in a run's folder, which may come from anyone."""
    return path is not None and RunFolder(Path(path).parent).holds_output()


def import_rule(
    path: str | Path | None, in_file: Mapping[str, Any], overrides: Mapping[str, Any], trust: bool
) -> AbstractContextManager[None]:
    """If any settings come from a run's folder, allow only the modules that the user's own settings name."""
    foreign = is_from_run(path)
    inherits = any("init" in table for top in (in_file, overrides) for table in (top, *_cases(top)))
    own = named_modules(overrides) | (set() if foreign else named_modules(in_file))
    return restricted_imports((foreign or inherits) and not trust, own)


def named_modules(table: Mapping[str, Any]) -> set[str]:
    """The modules that settings name as `module:name`."""
    return {module for text in _texts(table) for module in re.findall(r"([\w.-]+)\s*:\s*\w", text)}


def _section(table: Table, name: str) -> Table:
    """A section, or an empty one in place of a mistake that the schema will report."""
    return section if isinstance(section := table.get(name), dict) else {}


def _drop_for_new_bonus(table: Table, bonus: Any, from_run: bool) -> None:
    """A run's config holds defaults that nobody asked for: its bonus's options, and the automatic aids."""
    reward = _section(table, "reward")
    for key in [key for key in reward if from_run or not _takes(str(bonus), key, reward[key])]:
        del reward[key]
    if from_run:
        for agent, key in itertools.product(("ppo", "a2c"), ("dares", "keep_best")):
            _section(table, agent).pop(key, None)
        if _section(table, "search").get("enabled") == "auto":
            del table["search"]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = [child for key, child in value.items() if key not in _NO_CODE]
    if isinstance(value, list):
        yield from (text for child in value for text in _texts(child))
    elif isinstance(value, str):
        yield value


def _cases(table: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    cases = table.get("case")
    return [case for case in cases if isinstance(case, Mapping)] if isinstance(cases, list) else []


def _accepts(env: Any, option: str) -> bool:
    """Whether an env that replaces a run's own is a function that takes one of its options."""
    try:
        inspect.signature(env).bind_partial(**{option: None})
    except (TypeError, ValueError):
        return False
    return True


def _takes(bonus: str, option: str, value: Any) -> bool:
    from offtrail import rewards

    try:
        rewards.resolve_options(bonus, {option: value})
    except InputError as error:
        return not str(error).startswith("Unknown option")
    return True
