"""From what the user set to a whole config: the recipe, the suite's defaults, a preset, then the user."""

import dataclasses
import functools
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from offtrail.core.errors import InputError, choose
from offtrail.core.observations import ObservationCodec
from offtrail.core.spaces import Spaces
from offtrail.envs.registry import find_task
from offtrail.envs.task import FROM_PYTHON, Task
from offtrail.experiments.config.schema import Config, run_settings
from offtrail.experiments.config.tables import Table, merge, read_table

PATIENCE = 10  # a run that stops at success may take this many times the usual steps
_HERE = Path(__file__).parents[1]
_read_own = functools.cache(read_table)
_kinds: dict[str, str] = {}


@functools.cache
def presets() -> dict[str, Table]:
    """The presets by name. Each is a config table with a `description` and a `source`."""
    return {path.stem: read_table(path) for path in sorted((_HERE / "presets").glob("*.toml"))}


def resolve(given: Mapping[str, Any], task: Task | None = None) -> Config:
    """Fill in every default and check every setting. One env is built, once a task, to read its spaces."""
    from offtrail import rewards

    layers = [given]
    if (name := run_settings(given).preset) is not None:
        name = choose("preset", name, presets())
        preset = {
            key: value for key, value in presets()[name].items() if key not in ("description", "source")
        }
        layers = [preset, {**given, "preset": name}]
    chosen = Config.from_table(_flatten(layers))
    if not chosen.run.env:
        raise InputError("Name an env, such as MiniGrid-DoorKey-8x8-v0, or give a config file that does.")
    allow_imports(chosen.user_modules())
    task = task or find_task(chosen.run.env, chosen.task.options)
    recipes, kind = _read_own(_HERE / "recipes.toml"), _kind(task)
    defaults = [recipes["all"], recipes[kind], {"task": {"clip_rewards": task.clip_rewards}}, task.defaults]
    if chosen.run.poter or chosen.run.sil:
        from offtrail.experiments import guidance

        defaults.append(guidance.defaults(chosen, task))
    config = Config.from_table(_flatten([*defaults, *layers], kind))

    run, reward = config.run, config.reward
    if run.until_success is not None and not any("steps" in layer for layer in layers):
        run = dataclasses.replace(run, steps=PATIENCE * run.steps)
    if run.until_success is not None and not config.log.eval_episodes:
        raise InputError("until_success needs fresh episodes to confirm it: set log.eval_episodes above 0.")
    if run.bonus != "none" and not run.bonus.startswith(FROM_PYTHON):
        reward = rewards.resolve_options(run.bonus, reward)
    config = dataclasses.replace(config, run=run, reward=reward)
    try:
        tomli_w.dumps(config.to_table())
    except TypeError as error:
        raise InputError(
            f"A setting cannot be written to config.toml ({error}). To use Python objects, pass a "
            "function that makes the env, or a reward that you have built."
        ) from error
    return config


def allow_imports(modules: list[str]) -> None:
    """Let the user's own modules be found in the current folder, after everything installed."""
    if modules and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def _flatten(layers: list[Mapping[str, Any]], kind: str = "") -> Table:
    """Lay the tables over each other, each followed by its settings for the kind, agent and bonus."""
    flat: Table = {}
    for _ in range(3):  # the agent may choose the bonus, and the bonus further settings
        choices = {
            "by_kind": kind,
            "by_agent": flat.get("agent", "ppo"),
            "by_bonus": flat.get("bonus", "none"),
        }
        flat = {}
        for layer in layers:
            special = [layer.get(key, {}).get(str(choice).lower(), {}) for key, choice in choices.items()]
            flat = merge(flat, {key: value for key, value in layer.items() if key not in choices}, *special)
    return flat


def _kind(task: Task) -> str:
    key = repr((task.id, task.options))
    if key not in _kinds or task.id.startswith(FROM_PYTHON):
        envs = task.make(1, 0)
        spaces = Spaces.of(envs)
        if not task.id.startswith(FROM_PYTHON):  # the user's function may hand out the same env again
            envs.close()
        _kinds[key] = ObservationCodec(spaces.observation_space).kind
    return _kinds[key]
