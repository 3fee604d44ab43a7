"""`offtrail train`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from offtrail.cli.resume import Trust
from offtrail.core.errors import InputError


def train(
    env: Annotated[
        str | None, Argument(help="A Gymnasium id, module:Id for your own, or a maze file.")
    ] = None,
    bonus: Annotated[
        str | None, Option(metavar="NAME", help="A method, none, a mix such as e3b+ride, or module:Class.")
    ] = None,
    agent: Annotated[
        str | None, Option(metavar="NAME", help="ppo (the default), a2c, dqn, sac or q.")
    ] = None,
    poter: Annotated[bool, Option("--poter", help="Set sub-goals with PotER.")] = False,
    sil: Annotated[bool, Option("--sil", help="Add self-imitation to ppo or a2c.")] = False,
    steps: Annotated[
        str | None, Option(metavar="N", help="Env steps over all envs, such as 2M or 2e6.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="0 by default.")] = None,
    until_success: Annotated[
        float | None, Option(metavar="RATE", help="Stop when fresh episodes succeed at this rate.")
    ] = None,
    preset: Annotated[str | None, Option(metavar="NAME", help="See `offtrail list presets`.")] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="A TOML file of settings.")] = None,
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="SECTION.KEY=VALUE", help="One setting; see `offtrail list settings`."),
    ] = None,
    more: Annotated[list[str] | None, Argument(hidden=True)] = None,
    threads: Annotated[int | None, Option(metavar="N", help="Cores to use; 1 by default.")] = None,
    device: Annotated[str | None, Option(metavar="D", help="cpu (the default), cuda or auto.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="By default, a new folder under runs/.")] = None,
    trust: Trust = False,
) -> None:
    """Train an agent and write a run folder."""
    began = time.monotonic()
    import numpy as np

    from offtrail.cli.result import print_result
    from offtrail.experiments.config.resolve import resolve
    from offtrail.experiments.config.schema import applying_sections
    from offtrail.experiments.config.tables import merge, parse_overrides
    from offtrail.experiments.training import read_config, start

    flags: dict[str, object] = {"env": env, "bonus": bonus, "agent": agent}
    flags |= {"poter": poter or None, "sil": sil or None}
    flags |= {"steps": steps, "seed": seed, "until_success": until_success, "preset": preset}
    flags |= {"threads": threads, "device": device}
    changes = parse_overrides([*(overrides or ()), *(more or ())])
    given = {key: value for key, value in flags.items() if value is not None}
    resolved = resolve(merge(read_config(config, trust), changes, given))
    for name, value in changes.items():
        if isinstance(value, dict) and name not in applying_sections(resolved.run):
            needs = {"reward": "a --bonus", "curriculum": "--poter", "imitation": "--sil"}
            raise InputError(
                f"The {name} settings have no effect without {needs.get(name, '--agent ' + name)}."
            )
    print_result(start(resolved, out, progress=True, began=np.array([0.0, began])))
