"""Cells from the console's memory, for the four Atari games of the PotER paper."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from offtrail.cells.base import NOWHERE, Cells, Info, keys_of, needed


class Reading(NamedTuple):
    """What memory [128, env] says, each [env].

    Attributes:
        cell: The numbers that make the cell.
        x, y: The agent's pixel on the 160 x 210 screen.
        first_scene: Whether it is in the scene in which the game starts, which pictures show.
        present: False while it is in no cell.
    """

    cell: tuple[np.ndarray, ...]
    x: np.ndarray
    y: np.ndarray
    first_scene: np.ndarray
    present: np.ndarray | bool = True


def _montezuma(ram: np.ndarray) -> Reading:
    level, room, x, y, inventory = ram[[57, 3, 42, 43, 65]]
    # Else a deadly fall would look like a short way to the places that it passes, or become a goal.
    airborne = (ram[88] > 0) | (ram[86] != 255)
    dying = (ram[55] > 0) | (ram[2] == 6)
    cell = level, room, x // 8, y // 8, inventory
    return Reading(cell, x + 3, 318 - y, (room == 1) & (level == 0), ~(dying | airborne))


def _freeway(ram: np.ndarray) -> Reading:
    height, crossings = ram[[14, 103]]
    return Reading((crossings, height // 8), np.full_like(height, 47), 197 - height, crossings == 0)


def _gravitar(ram: np.ndarray) -> Reading:
    scene, x, y = ram[[1, 31, 32]]
    return Reading((scene, x // 8, y // 8), x + 5, y + 33, scene <= 2)


def _private_eye(ram: np.ndarray) -> Reading:
    street, x, jump = ram[[92, 63, 97]]
    return Reading((street, x // 8, jump // 32), x, 165 - jump // 2, street == 0)


GAMES: dict[str, Callable[[np.ndarray], Reading]] = {
    "Freeway": _freeway,
    "Gravitar": _gravitar,
    "MontezumaRevenge": _montezuma,
    "PrivateEye": _private_eye,
}


def game_of(env_id: str) -> str | None:
    """The key of `GAMES` for an id such as ALE/Freeway-v5."""
    return next((game for game in GAMES if env_id.lower().startswith(f"ale/{game.lower()}-")), None)


class RamCells(Cells):
    """The scene, the agent's position in steps of 8, and in Montezuma's Revenge what it carries."""

    name = "ram"
    privileged = "the console's RAM"
    influence = 3

    def __init__(self, game: str) -> None:
        self._game = GAMES[game]

    def _read(self, info: Info) -> Reading:
        ram = needed(info, "ram", "Make the env with the option ram=True, and pass its info on.")
        return self._game(ram.T.astype(np.int64))

    def keys(self, rows: np.ndarray, info: Info) -> np.ndarray:
        reading = self._read(info)
        return np.where(reading.present, keys_of(np.stack(reading.cell, 1)), NOWHERE)

    def places(self, rows: np.ndarray, info: Info) -> np.ndarray:
        reading = self._read(info)
        return np.where(reading.first_scene, [reading.x, reading.y], -1).T
