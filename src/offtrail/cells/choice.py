"""From a setting to cells. Search, PotER and coverage all come here, so a name means the same to each."""

from collections.abc import Callable, Mapping

from offtrail.cells.automatic import AutomaticCells, PictureCells
from offtrail.cells.base import CellFunction, Cells, FunctionCells, InfoCells
from offtrail.core.errors import choose
from offtrail.core.imports import FROM_PYTHON, import_object
from offtrail.core.observations import ObservationCodec

CellChoice = str | CellFunction | Cells
Kinds = Mapping[str, Callable[[ObservationCodec], Cells]]
GENERAL: Kinds = {"auto": AutomaticCells, "observation": Cells, "info": InfoCells, "pixels": PictureCells}


def make_cells(setting: str, cell: CellChoice, codec: ObservationCodec, more: Kinds | None = None) -> Cells:
    """The cells for a function, a `module:function`, or a name among the general kinds and `more`."""
    if not isinstance(cell, str):
        return cell if isinstance(cell, Cells) else FunctionCells(codec, cell)
    if ":" in cell or cell.startswith(FROM_PYTHON):
        return FunctionCells(codec, import_object(cell, setting), cell)
    kinds = {**GENERAL, **(more or {})}
    return kinds[choose(setting, cell, kinds)](codec)
