"""Bringing stored states up to the present format. Each step works on plain data and builds nothing."""

from pathlib import Path
from typing import Any

from offtrail.core.errors import InputError
from offtrail.core.migration import cells, loops, nets, poter, runs, search

FORMAT = 3  # of run folders
STATE_FORMAT = 3  # of the states of rewards
PICKLED_TYPES: list[Any] = [bytes]  # beyond what `torch.load` allows. Format 2 may hold empty bytes


def check_format(data: Any, path: Path) -> None:
    """Raise unless a summary or a checkpoint has a format that this version reads."""
    found = data.get("format") if isinstance(data, dict) else None
    if not isinstance(found, int):
        raise InputError(f"{path} was not written by offtrail.")
    if found > FORMAT:
        raise InputError(f"{path} has format {found}, but this offtrail reads up to {FORMAT}. Upgrade it.")


def upgrade_checkpoint(state: dict[str, Any]) -> dict[str, Any]:
    """A run's decoded checkpoint in the present format. It is changed in place.

    The bonus inside it has a header of its own, and is upgraded when it is loaded.
    """
    if state["format"] == 1:
        for part in (runs, nets, poter, loops):  # the last moves the others' parts
            part.from_format_1(state)
        state["format"] = 2
    if state["format"] == 2:
        runs.from_format_2(state)
        loops.from_format_2(state)
        search.from_format_2(state)
        nets.from_format_2(state)
        poter.from_format_2(state)
        cells.upgrade_bins(state)
        state["format"] = 3
    return state
