"""`offtrail list`."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Annotated

from typer import Argument

from offtrail.core.errors import choose

Rows = Iterable[tuple[str, str]]


def _rewards() -> Rows:
    from offtrail.rewards import METHODS

    return [(name, (method.__doc__ or "").splitlines()[0]) for name, method in METHODS.items()]


def _agents() -> Rows:
    from offtrail.agents import AGENTS

    return [(name, kind.description) for name, kind in AGENTS.items()]


def _envs() -> Rows:
    from offtrail.envs.registry import suites

    return [(id, suite) for suite, task in suites() for id in task.ids]


def _presets() -> Rows:
    from offtrail.experiments.config.resolve import presets

    return [(name, f"{preset['description']} ({preset['source']})") for name, preset in presets().items()]


def _studies() -> Rows:
    from offtrail.experiments.sweeps import studies

    return studies().items()


def _settings() -> Rows:
    from offtrail.experiments.config.schema import SECTIONS

    for section, settings in SECTIONS.items():
        for field in dataclasses.fields(settings):
            yield f"{section}.{field.name}", field.metadata["help"]
    yield "reward.KEYWORD", "Any keyword of the bonus, such as beta; a run's config.toml has them all"


_LISTS: dict[str, Callable[[], Rows]] = {
    "rewards": _rewards,
    "agents": _agents,
    "envs": _envs,
    "presets": _presets,
    "studies": _studies,
    "settings": _settings,
}


def show(
    what: Annotated[str | None, Argument(help="rewards, agents, envs, presets, studies or settings.")] = None,
) -> None:
    """List what can be named on the command line."""
    for name in [choose("list", what, _LISTS)] if what else [name for name in _LISTS if name != "settings"]:
        rows = list(_LISTS[name]())
        width = max(len(key) for key, _ in rows)
        if what is None:
            print(f"{name}:")
        for key, text in rows:
            print(f"{'' if what else '  '}{key:<{width}}  {text}")
