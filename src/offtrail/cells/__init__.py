"""What counts as one place, for PotER, search and coverage."""

from offtrail.cells.automatic import AutomaticCells
from offtrail.cells.base import NOWHERE, Cells, Sample

__all__ = ["NOWHERE", "AutomaticCells", "Cells", "Sample"]
