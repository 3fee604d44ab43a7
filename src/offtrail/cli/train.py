"""`offtrail train`."""

import time
from typing import Annotated

from typer import Option

from offtrail.cli import options
from offtrail.cli.startup import load
from offtrail.core.errors import InputError

NEEDS = {"reward": "a --bonus", "curriculum": "--poter", "imitation": "--sil", "search": "--search or --demo"}
NEEDS["hindsight"] = "--her"


def train(
    env: options.Env = None,
    bonus: Annotated[
        str | None, Option(metavar="NAME", help="A method, none, a mix such as e3b+ride, or module:Class.")
    ] = None,
    agent: Annotated[
        str | None, Option(metavar="NAME", help="ppo, a2c, dqn, sac or q; by default, what suits the env.")
    ] = None,
    poter: Annotated[bool, Option("--poter", help="Set sub-goals with PotER.")] = False,
    sil: Annotated[bool, Option("--sil", help="Add self-imitation to ppo or a2c.")] = False,
    search: Annotated[
        bool | None,
        Option("--search/--no-search", help="Find paths by search and learn from them, or never do."),
    ] = None,
    demo: Annotated[
        list[str] | None,
        Option(metavar="PATH", help="Learn from a search's folder, or a JSON file with seed and actions."),
    ] = None,
    her: Annotated[
        bool | None,
        Option("--her/--no-her", help="Relabel the goals of replayed steps in hindsight, or never do."),
    ] = None,
    steps: Annotated[
        str | None, Option(metavar="N", help="Env steps over all envs, such as 2M or 2e6.")
    ] = None,
    seed: options.Seed = None,
    until_success: Annotated[
        float | None, Option(metavar="RATE", help="Stop when fresh episodes succeed at this rate.")
    ] = None,
    until_return: Annotated[
        float | None, Option(metavar="R", help="Stop when the mean return of fresh episodes reaches R.")
    ] = None,
    init: Annotated[str | None, Option(metavar="RUN", help="Start from the weights of this run.")] = None,
    preset: Annotated[str | None, Option(metavar="NAME", help="See `offtrail list presets`.")] = None,
    config: options.ConfigFile = None,
    overrides: options.Overrides = None,
    more: options.MoreOverrides = None,
    threads: options.Threads = None,
    device: Annotated[str | None, Option(metavar="D", help="cpu (the default), cuda or auto.")] = None,
    out: options.Out = None,
    trust: options.Trust = False,
) -> None:
    """Train an agent and write a run folder."""
    began = time.monotonic()
    load("training")
    import numpy as np

    from offtrail.cli.result import print_result
    from offtrail.core.tables import parse_overrides
    from offtrail.experiments.config.resolve import resolve
    from offtrail.experiments.config.schema import overlay
    from offtrail.experiments.config.sources import import_rule, read_settings
    from offtrail.experiments.training import start

    flags: dict[str, object] = {"env": env, "bonus": bonus, "agent": agent, "preset": preset, "init": init}
    flags |= {"poter": poter or None, "sil": sil or None, "search": search, "steps": steps, "seed": seed}
    flags |= {"until_success": until_success, "until_return": until_return}
    flags |= {"threads": threads, "device": device, "her": her, "demo": demo or None}
    changes = parse_overrides([*(overrides or ()), *(more or ())])
    given = overlay(changes, {key: value for key, value in flags.items() if value is not None})
    in_file = read_settings(config, given)
    with import_rule(config, in_file, given, trust):
        resolved = resolve(overlay(in_file, given))
        for name, value in changes.items():
            if isinstance(value, dict) and not resolved.uses(name) and value != {"enabled": False}:
                needs = NEEDS.get(name, f"--agent {name}")
                raise InputError(f"The {name} settings have no effect without {needs}.")
        run = start(resolved, out, np.array([0.0, began]), progress=True)
    print_result(run)
