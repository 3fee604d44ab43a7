"""Which envs and which cells the settings of a search mean for a task."""

from offtrail.cells.automatic import AutomaticCells, RamByteCells
from offtrail.cells.base import CellFunction, Cells, FunctionCells, InfoCells
from offtrail.cells.games import GAME_CELLS
from offtrail.cells.views import PositionCells, ViewCells
from offtrail.core.errors import InputError, choose
from offtrail.core.imports import FROM_PYTHON, import_object
from offtrail.core.observations import ObservationCodec
from offtrail.envs.suites.atari import STACK, AtariTask
from offtrail.envs.suites.minigrid import MiniGridTask
from offtrail.envs.task import Task

KINDS = ("auto", "observation", "info", "view", "position", "ram", "pixels")
_MINIGRID = MiniGridTask, "MiniGrid"
_OF_A_SUITE = {"ram": (AtariTask, "Atari games"), "position": _MINIGRID, "view": _MINIGRID}  # auto: the first
CellChoice = str | CellFunction | Cells


def resolve_cell(cell: CellChoice, task: Task) -> CellChoice:
    """One of `KINDS`, with "auto" replaced where the suite has cells of its own, or the user's cells."""
    if not isinstance(cell, str):
        return cell
    if ":" in cell or cell.startswith(FROM_PYTHON):
        return import_object(cell, "search.cell")
    kind = choose("search.cell", cell, KINDS)
    for own, (suite, name) in _OF_A_SUITE.items():
        if kind == own and not isinstance(task, suite):
            raise InputError(f"search.cell={own} is only for {name}.")
        if kind == "auto" and isinstance(task, suite):
            return own
    return kind


def lean_task(task: Task, cell: CellChoice, needs_observations: bool) -> Task:
    """The task, with observations that cost no more than the cells need."""
    if not isinstance(task, AtariTask):
        return task
    depths: dict[CellChoice, int] = {} if needs_observations else {"ram": 0, "pixels": 1}
    return task.for_search(depths.get(cell, STACK) if isinstance(cell, str) else STACK)


def make_cells(cell: CellChoice, task: Task, codec: ObservationCodec) -> Cells:
    """The cells for the result of `resolve_cell`."""
    if not isinstance(cell, str):
        return cell if isinstance(cell, Cells) else FunctionCells(codec, cell)
    if cell == "ram" and isinstance(task, AtariTask):
        return GAME_CELLS[task.game]() if task.game in GAME_CELLS else RamByteCells(codec)
    if cell == "pixels" and codec.kind != "picture":
        raise InputError("search.cell=pixels needs an observation that holds a picture.")
    plain = {"observation": Cells, "info": InfoCells, "view": ViewCells, "position": PositionCells}
    return plain[cell]() if cell in plain else AutomaticCells(codec)
