"""Which cells and deaths the settings mean for an env, or why PotER cannot work on it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gymnasium.vector import VectorEnv

from offtrail.cells import choice
from offtrail.cells.base import Cells
from offtrail.core.errors import InputError, choose
from offtrail.core.imports import import_object
from offtrail.core.observations import ObservationCodec
from offtrail.envs.registry import suite_of
from offtrail.poter.cells import CoordinateCells, ForegroundCells
from offtrail.poter.settings import CurriculumSettings

DeathFunction = Callable[[float, bool, bool, dict[str, Any]], bool]


def choose_cell(envs: VectorEnv, codec: ObservationCodec, settings: CurriculumSettings, env_id: str) -> str:
    """`settings.cell` with "auto" resolved. The envs of a world of tiles tell if it has a `fixed_layout`."""
    fixed_layout = getattr(envs.unwrapped, "fixed_layout", None)
    if fixed_layout is False and ":" not in settings.cell:
        raise InputError(
            "PotER's goals are places, so it needs one layout for all episodes, but this task draws a new "
            "one each time. Fix it with --set task.options.layout_seed=0, or use a bonus in place of PotER."
        )
    if settings.cell.lower() != "auto":
        return settings.cell
    if settings.coordinates is not None or settings.bounds is not None:
        return "coordinates"
    if codec.kind == "picture":
        return "position" if "position" in suite_of(env_id).cells(env_id) else "foreground"
    if fixed_layout and codec.kind == "grid":  # different places look alike from inside
        return "info"
    return "observation" if codec.discrete else "coordinates"


def make_cells(
    cell: choice.CellChoice, codec: ObservationCodec, settings: CurriculumSettings, env_id: str
) -> Cells:
    """The cells of a general kind, of the env's suite, or of PotER's own."""
    own: choice.Kinds = {
        "coordinates": partial(CoordinateCells, settings=settings),
        "foreground": ForegroundCells,
    }
    return choice.make_cells("curriculum.cell", cell, codec, {**suite_of(env_id).cells(env_id), **own})


def choose_death(settings: CurriculumSettings) -> DeathFunction | None:
    """The rule for deaths, unless it is the task's own."""
    if ":" in settings.death:
        return import_object(settings.death, "curriculum.death")
    never = choose("curriculum.death", settings.death, ("auto", "never")) == "never"
    return (lambda *step: False) if never else None
