"""From what the user set to a whole config: the recipe, the suite's defaults, a preset, then the user."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from offtrail.core.errors import InputError, choose
from offtrail.core.imports import FROM_PYTHON
from offtrail.core.observations import ObservationCodec
from offtrail.core.tables import Table, merge, read_table
from offtrail.envs.registry import find_task
from offtrail.envs.task import Task
from offtrail.experiments.config import finetuning
from offtrail.experiments.config.schema import Config, overlay, run_settings
from offtrail.experiments.config.strategy_defaults import strategy_defaults
from offtrail.experiments.config.task_defaults import (
    fitting_replay,
    goal_defaults,
    goal_entries,
    learner_defaults,
    turn_defaults,
    wants_hindsight,
)

PATIENCE = 10  # a run that stops at a target may take this many times the usual steps
_DATA = Path(__file__).parents[1]
_tasks: dict[str, Task] = {}  # so that a sweep builds each env once


@functools.cache
def presets() -> dict[str, Table]:
    """The presets by name. Each is a config table with a `description` and a `source`.

    One that names a `base` is laid over that preset.
    """
    files = {path.stem: read_table(path) for path in sorted((_DATA / "presets").glob("*.toml"))}
    return {name: merge(files.get(table.pop("base", ""), {}), table) for name, table in files.items()}


@functools.cache
def _recipes() -> Table:
    return read_table(_DATA / "recipes.toml")


def resolve(given: Mapping[str, Any], task: Task | None = None) -> Config:
    """Fill in every default and check every setting. One env is built to read its spaces."""
    from offtrail import rewards

    layers, source = _user_layers(given)
    chosen = Config.from_table(_flatten(layers))
    if not chosen.run.env:
        raise InputError("Name an env, such as MiniGrid-DoorKey-8x8-v0, or give a config file that does.")
    task = task or find_task(chosen.run.env, chosen.task.options)
    probed = _probed(task)
    codec = ObservationCodec.of(probed.spaces)
    automatic = not ("bonus" in given or chosen.run.preset or chosen.run.poter or chosen.run.sil)
    her = chosen.run.her or (automatic and wants_hindsight(chosen, given, source, probed))
    planes = codec.kind == "grid" and all(part.boolean_planes for part in codec.parts if part.kind == "grid")
    defaults = [
        {
            "search": isinstance(given.get("search"), Mapping) and not chosen.run.demo
        },  # its settings ask for it
        learner_defaults(chosen, given, probed, codec) if automatic and not her else {},
        *(_recipes()[name] for name in ["all", codec.kind, *["planes"] * planes, *["goals"] * her]),
        {"task": {"clip_rewards": task.clip_rewards, "options": task.stored_options}},
        {"sac": turn_defaults(probed)},
        task.defaults,
        strategy_defaults(chosen, task),
        goal_defaults(chosen, layers, probed) if her else {},
    ]
    config = Config.from_table(_flatten([*defaults, *layers], codec.kind, automatic))

    run, reward = config.run, config.reward
    if run.stops_early and not any("steps" in layer for layer in layers):
        run = dataclasses.replace(run, steps=PATIENCE * run.steps)
    if run.stops_early and not config.log.eval_episodes:
        raise InputError("A run stops early only on evaluation episodes: set log.eval_episodes above 0.")
    if run.bonus != "none" and not run.bonus.startswith(FROM_PYTHON):
        if run.her:
            reward = {"observe": probed.goal_places.achieved.name} | reward  # type: ignore[union-attr]
        reward = rewards.resolve_options(run.bonus, reward)
    if config.searches == "auto" and not run.demo and (run.agent == "q" or not config.task.reward_weight):
        del config.sections["search"]
    if not any("buffer_size" in layer.get(run.agent, ()) for layer in layers):
        config.sections[run.agent] = fitting_replay(config.learner, codec)
    if getattr(config.learner, "heading", False):
        config.sections[run.agent] = dataclasses.replace(
            config.learner, heading=goal_entries(config, probed, codec)
        )
    config = dataclasses.replace(config, run=run, reward=reward)
    if source is not None:
        finetuning.check_network_fits(config, source)
    try:
        tomli_w.dumps(config.to_table())
    except TypeError as error:
        raise InputError(
            f"A setting cannot be written to config.toml ({error}). To use Python objects, pass a "
            "function that makes the env, or a reward that you have built."
        ) from error
    return config


def _user_layers(given: Mapping[str, Any]) -> tuple[list[Mapping[str, Any]], Config | None]:
    """The preset, the network of the `init` run, and the user's own settings; and that run's config."""
    run, source = run_settings(given), None
    layers: list[Mapping[str, Any]] = []
    if run.preset is not None:
        name = choose("preset", run.preset, presets())
        layers.append({k: v for k, v in presets()[name].items() if k not in ("description", "source")})
        given = {**given, "preset": name}
    if run.init is not None:
        source = Config.from_table(finetuning.find_source(run.init, run.seed).read_config())
        layers.append(finetuning.inherited_settings(source))
    return [*layers, given], source


def _flatten(layers: list[Mapping[str, Any]], kind: str = "", automatic: bool = False) -> Table:
    """Lay the tables over each other, each followed by those of its conditional tables that apply."""
    choices = {"by_kind": kind, "by_agent": "", "by_bonus": ""}

    def applying() -> Iterator[Table]:
        return (table for layer in layers for table in _applying(layer, choices, automatic))

    for name, default in (("agent", "ppo"), ("bonus", "none")):  # the agent may choose the bonus
        named = [table[name] for table in applying() if name in table]
        choices[f"by_{name}"] = str(named[-1]).strip().lower() if named else default
    return overlay(*applying())


def _applying(layer: Any, choices: Mapping[str, str], automatic: bool) -> Iterator[Table]:
    if not all(isinstance(table, Mapping) for table in (layer, *(layer.get(key, {}) for key in choices))):
        raise InputError(f"{', '.join(choices)} hold a table for each name, as in by_agent.dqn.steps = 1000.")
    yield {key: value for key, value in layer.items() if key not in (*choices, "automatic")}
    nested = [layer[key][choice] for key, choice in choices.items() if choice in layer.get(key, {})]
    for table in nested + ([layer["automatic"]] if automatic and "automatic" in layer else []):
        yield from _applying(table, choices, automatic)


def _probed(task: Task) -> Task:
    """An equal task, which may already know what only one of its envs shows."""
    if task.id.startswith(FROM_PYTHON):
        return task
    return _tasks.setdefault(repr((task.id, task.options)), task)
