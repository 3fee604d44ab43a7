"""From a sweep to its runs, with every setting checked."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from offtrail.core.errors import InputError
from offtrail.core.imports import import_user_module
from offtrail.core.tables import Table, flatten
from offtrail.experiments.config.finetuning import find_source
from offtrail.experiments.config.resolve import resolve
from offtrail.experiments.config.schema import Config, run_settings
from offtrail.experiments.config.sources import import_rule, is_from_run, named_modules, read_settings
from offtrail.experiments.sweeps.grid import expand, find_sweep, parse_lists, read_sweep
from offtrail.experiments.sweeps.jobs import Job, fingerprint


def plan(
    source: str | Path | Mapping[str, Any],
    overrides: Iterable[str] = (),
    only: Iterable[str] = (),
    *,
    trust: bool = False,
) -> list[Job]:
    """The distinct runs of a sweep. Every choice's first seed comes before any second seed.

    Args:
        source: A sweep file, a study's name, or a table laid out like a sweep file.
        overrides: Items such as "steps=100k" or "seed=[0,1]", which replace the sweep's values.
        only: Items of the same form. A run is kept if the sweep gives it one of the values of each.
        trust: Whether to import the modules named by an `init` run, or by a `source` in a run's folder.

    Raises:
        InputError: For a mistake anywhere in the sweep.
    """
    wanted, changes = flatten(parse_lists(only)), parse_lists(overrides)
    path = None if isinstance(source, Mapping) else find_sweep(source)
    sweep = read_settings(path, changes) if is_from_run(path) else read_sweep(source)
    choices: dict[str, tuple[Table, list[Any]]] = {}
    for table in expand(sweep, changes):
        if _matches(table, wanted):
            seed = table.pop("seed", 0)
            choices.setdefault(repr(table), (table, []))[1].append(seed)
    if not choices:
        raise InputError(f"No run of this sweep has {_words(wanted)}. See its runs with --dry-run.")
    # Narrowing a sweep may leave a section of its file without a use, which is no mistake.
    written = [changes] if changes or wanted else [table for table, _ in choices.values()]
    sections = {name for table in written for name, value in table.items() if isinstance(value, Mapping)}
    with import_rule(path, sweep, changes, trust):
        return _resolve(list(choices.values()), sections)


def _resolve(choices: list[tuple[Table, list[Any]]], idle: set[str]) -> list[Job]:
    """The jobs for tables and their seeds. Some job must use each of the sections named in `idle`."""
    seeds = {repr(seed): seed for _, listed in choices for seed in listed}
    checked = {text: run_settings({"seed": seed}).seed for text, seed in seeds.items()}
    varied = _varied([flatten(table) for table, _ in choices])
    tried: set[str] = set()
    jobs: dict[tuple[str, int], Job] = {}
    for table, listed in choices:
        shown = {key: value for key, value in flatten(table).items() if key in varied}
        try:
            config = resolve(table) if "init" not in table else _resolve_init(table, listed)
            settings = config.to_table()
            for module in sorted(named_modules(settings)):  # its process may import these and no others
                import_user_module(module, "This sweep")
            pair = repr((config.run.env, config.task.options, config.run.agent, config.run.init))
            if pair not in tried:
                tried.add(pair)
                _try_agent(config)
        except InputError as error:
            if shown:
                error.add_note(f"In the runs with {_words(shown)}. Nothing was started.")
            raise
        idle = {section for section in idle if not config.uses(section)}
        used = (
            key
            for key in shown
            if "." not in key or key == "search.enabled" or config.uses(key.split(".")[0])
        )
        label = _words({key: shown[key] for key in used})
        digest = fingerprint(settings)
        for seed in (checked[repr(seed)] for seed in listed):
            jobs.setdefault((digest, seed), Job(settings, seed, digest, f"{label} seed={seed}".strip()))
    if idle:
        raise InputError(
            f"No run of this sweep uses the {min(idle)} settings. Remove them, or add what does."
        )
    return sorted(jobs.values(), key=lambda job: job.seed)


def _resolve_init(table: Table, seeds: list[Any]) -> Config:
    """Each seed may start from another run, and all must come to the same settings."""
    first, *others = (resolve(table | {"seed": seed}) for seed in seeds)
    if any((other.run.agent, other.sections) != (first.run.agent, first.sections) for other in others):
        raise InputError(f"The runs in {table['init']} have different networks. Name those of one kind.")
    return first


def _try_agent(config: Config) -> None:
    """Build the agent once, as only it knows which spaces it takes."""
    import torch

    from offtrail.experiments.building import build_agent, build_task
    from offtrail.experiments.checkpoint import check_spaces_fit, read_checkpoint

    spaces = build_task(config).spaces
    if config.run.init is not None:
        path = find_source(config.run.init, config.run.seed).checkpoint
        check_spaces_fit(read_checkpoint(path), spaces, config.run.poter, path)
    build_agent(config, spaces, torch.device("cpu"))


def _varied(tables: list[dict[str, Any]]) -> set[str]:
    keys = {key for table in tables for key in table}
    return {key for key in keys if any(table.get(key) != tables[0].get(key) for table in tables)}


def _matches(table: Table, wanted: Mapping[str, Any]) -> bool:
    def plain(value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    given = flatten(table) if wanted else {}
    return all(
        plain(given.get(key)) in map(plain, values if isinstance(values, list) else [values])
        for key, values in wanted.items()
    )


def _words(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())
