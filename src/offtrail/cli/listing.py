"""`offtrail list`."""

import dataclasses
from typing import Annotated

from typer import Argument

from offtrail.core.errors import choose

LISTS = ("rewards", "agents", "envs", "presets", "studies", "settings")


def show(
    what: Annotated[str | None, Argument(help="rewards, agents, envs, presets, studies or settings.")] = None,
) -> None:
    """List what can be named on the command line."""
    for name in [choose("list", what, LISTS)] if what else LISTS[:-1]:
        rows = _rows(name)
        width = max(len(key) for key, _ in rows)
        if what is None:
            print(f"{name}:")
        for key, text in rows:
            print(f"{'' if what else '  '}{key:<{width}}  {text}")


def _rows(name: str) -> list[tuple[str, str]]:
    from offtrail.agents import AGENTS
    from offtrail.envs.registry import suites
    from offtrail.experiments.config.resolve import presets
    from offtrail.experiments.config.schema import SECTIONS
    from offtrail.experiments.sweeps import studies

    if name == "rewards":
        from offtrail.rewards import METHODS  # which loads PyTorch

        return [(key, (method.__doc__ or "").splitlines()[0]) for key, method in METHODS.items()]
    if name == "agents":
        return [(key, kind.description) for key, kind in AGENTS.items()]
    if name == "envs":
        return [(id, suite) for suite, task in suites() for id in task.ids]
    if name == "presets":
        return [(key, f"{preset['description']} ({preset['source']})") for key, preset in presets().items()]
    if name == "studies":
        return list(studies().items())
    fields = ((section, field) for section, kind in SECTIONS.items() for field in dataclasses.fields(kind))
    return [(f"{section}.{field.name}", field.metadata["help"]) for section, field in fields] + _reward_rows()


def _reward_rows() -> list[tuple[str, str]]:
    """A setting that fewer than half of the methods take names them."""
    from offtrail.core.settings import class_settings
    from offtrail.rewards import METHODS

    owners: dict[tuple[str, str], list[str]] = {}
    for name, method in METHODS.items():
        for field in dataclasses.fields(class_settings(method)):
            owners.setdefault((field.name, field.metadata["help"]), []).append(name)
    return [
        (f"reward.{key}", f"{text} ({', '.join(names)})" if 2 * len(names) < len(METHODS) else text)
        for (key, text), names in owners.items()
    ]
