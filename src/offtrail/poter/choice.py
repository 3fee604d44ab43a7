"""Which cells and deaths the settings mean for an env, or why PotER cannot work on it."""

from collections.abc import Callable
from typing import Any

from gymnasium.vector import VectorEnv

from offtrail.cells.base import CellFunction, Cells, CoordinateCells, FunctionCells, InfoCells
from offtrail.cells.pixels import PixelCells
from offtrail.cells.ram import GAMES, RamCells, game_of
from offtrail.core.errors import InputError, choose
from offtrail.core.imports import import_object
from offtrail.core.observations import ObservationCodec
from offtrail.envs.task import Task
from offtrail.poter.settings import CurriculumSettings

DeathFunction = Callable[[float, bool, bool, dict[str, Any]], bool]
KINDS = ("auto", "observation", "info", "coordinates", "ram", "pixels")


def cell_kind(settings: CurriculumSettings, codec: ObservationCodec, env_id: str, on_a_grid: bool) -> str:
    """`settings.cell` with "auto" resolved: one of the other `KINDS`, or `module:function`."""
    kind = settings.cell if ":" in settings.cell else choose("curriculum.cell", settings.cell, KINDS)
    if kind != "auto":
        return kind
    if settings.coordinates is not None or settings.bounds is not None:
        return "coordinates"
    if codec.kind == "picture":
        return "ram" if game_of(env_id) else "pixels"
    if on_a_grid and codec.kind == "grid":  # different places look alike from inside
        return "info"
    return "observation" if codec.discrete else "coordinates"


def choose_cells(
    envs: VectorEnv,
    codec: ObservationCodec,
    settings: CurriculumSettings,
    cell: CellFunction | Cells | None,
    task: Task | None,
) -> Cells:
    if cell is not None:
        return cell if isinstance(cell, Cells) else FunctionCells(codec, cell)
    single = getattr(envs.unwrapped, "envs", [envs])[0].unwrapped
    fixed_layout = getattr(envs.unwrapped, "fixed_layout", None)
    env_id = task.id if task else getattr(envs.spec, "id", "")
    uncompiled_grid = hasattr(single, "agent_pos") and hasattr(single, "mission")
    kind = cell_kind(settings, codec, env_id, fixed_layout is not None or uncompiled_grid)
    if uncompiled_grid and task is not None and task.id not in task.ids:
        fixed_layout = task.options.get("layout_seed") is not None
    if fixed_layout is False and ":" not in kind:
        raise InputError(
            "PotER's goals are places, so it needs one layout for all episodes, but this task draws a new "
            "one each time. Fix it with --set task.options.layout_seed=0, or use a bonus in place of PotER."
        )
    return make_cells(kind, codec, settings, env_id)


def make_cells(kind: str, codec: ObservationCodec, settings: CurriculumSettings, env_id: str) -> Cells:
    if ":" in kind:
        return FunctionCells(codec, import_object(kind, "curriculum.cell"), kind)
    match kind:
        case "info":
            return InfoCells()
        case "coordinates":
            return CoordinateCells(codec, settings.coordinates, settings.bounds, settings.bins)
        case "pixels":
            return PixelCells(codec)
        case "ram":
            if game := game_of(env_id):
                return RamCells(game)
            raise InputError(
                f"RAM cells exist for {', '.join(GAMES)}, not for {env_id or 'an env without its task'}. "
                "Set curriculum.cell to pixels or to your own module:function."
            )
    return Cells()


def choose_death(settings: CurriculumSettings, died: DeathFunction | None) -> DeathFunction | None:
    """The user's rule for deaths, if there is one."""
    if died is not None:
        return died
    if ":" in settings.death:
        return import_object(settings.death, "curriculum.death")
    never = choose("curriculum.death", settings.death, ("auto", "never")) == "never"
    return (lambda *step: False) if never else None
