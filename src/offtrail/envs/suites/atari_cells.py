"""What is known of the memory of some Atari games, and the cells that it gives."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from offtrail.cells.automatic import AutomaticCells
from offtrail.cells.base import NOWHERE, Cells, Info, keys_of, needed
from offtrail.cells.choice import Kinds
from offtrail.core.observations import ObservationCodec


def _ram(info: Info) -> np.ndarray:
    return needed(info, "ram", "Make the env with the option ram=True, and pass its info on.")


class RamCells(Cells):
    """A subclass reads one state's memory at a time."""

    name, privileged = "ram", "the console's RAM"
    steps_per_cell, influence = 4.0, 3

    def read(self, ram: bytes) -> tuple[int, int, int, int]:
        """The keys of the cell and of its region, and its x and y on a map."""
        raise NotImplementedError

    def keys(self, rows: np.ndarray, info: Info) -> np.ndarray:
        return self._read_all(info)[0]

    def locate(self, rows: np.ndarray, info: Info) -> tuple[np.ndarray, np.ndarray]:
        keys, regions, _, _ = self._read_all(info)
        return keys, regions

    def places(self, rows: np.ndarray, info: Info) -> np.ndarray:
        return self._read_all(info)[2:].T

    def _read_all(self, info: Info) -> np.ndarray:
        return np.array([self.read(ram.tobytes()) for ram in _ram(info)], np.int64).reshape(-1, 4).T.copy()


class ByteCells(AutomaticCells):
    """Automatic cells over the console's 128 bytes, for a game whose memory is not mapped."""

    name, privileged, info_keys = "ram", RamCells.privileged, ("ram",)
    steps_per_cell, influence, coarsest = 4.0, 3, 0

    def __init__(self, codec: ObservationCodec) -> None:
        super().__init__(codec)
        self.thumbnails, self._labels = [], np.zeros(128, bool)

    def _read(self, rows: np.ndarray, info: Info) -> tuple[np.ndarray, list[np.ndarray]]:
        return _ram(info).astype(np.float64), []


class Montezuma:
    """One state of Montezuma's Revenge.

    Attributes:
        grounded: False in mid-air and while dying. Else a deadly fall would look like a short way.
        opened: How many doors are open in each room that has them.
    """

    def __init__(self, ram: bytes) -> None:
        self.level, self.room, self.x, self.y, self.inventory = (ram[i] for i in (57, 3, 42, 43, 65))
        dying = ram[55] or ram[2] == 6  # its timer, and its look, which lasts a step longer
        self.grounded, self.frame = ram[88] == 0 and ram[86] == 255 and not dying, ram[0]
        self.held_keys = (self.inventory & 0b11110).bit_count()
        self.swords, self.score = self.inventory >> 5 & 0b11, int(ram[19:22].hex(), 16)
        self.opened = {room: 2 - (ram[67 + room // 2] & 0b1100).bit_count() for room in (1, 5, 17)}


class MontezumaCells(RamCells):
    """The level and room, the keys and swords held, the room's doors and lasers, and the position.

    A level's four keys are its milestones. Its last two doors need two of them, so a state that has spent
    more than two on other doors is lost, and is in no cell.
    """

    _PYRAMID = tuple((4 - row + i, row - 1) for row in range(1, 5) for i in range(2 * row + 1))

    def read(self, ram: bytes) -> tuple[int, int, int, int]:
        game = Montezuma(ram)
        phase = game.frame // 32 % 4 if game.room in (0, 7, 12) else 0
        region = game.level << 8 | game.held_keys << 5 | game.room | game.swords << 13
        cell = game.opened.get(game.room, 0), phase, game.x // 8, game.y // 16
        lost = game.opened[1] + game.opened[5] > 2
        key = int.from_bytes(cell) << 16 | region if game.grounded and not lost else NOWHERE
        column, row = self._PYRAMID[game.room % len(self._PYRAMID)]
        return key, region, 21 * column + game.x // 8, 9 * (row + 4 * game.level) + (255 - game.y) // 16

    def map_keys(self, rows: np.ndarray, info: Info, level: int) -> np.ndarray:
        """Cells as wide as a step, and without the lasers' phase, as waiting is no progress.

        They hold the score, as the way on from a place is another once a prize has been taken. A room's
        edges are in none: the room changes a frame before the position, which would join opposite edges.
        """
        games = [Montezuma(ram.tobytes()) for ram in _ram(info)]
        places = [(game.opened.get(game.room, 0), game.x // 4, game.y // 4, game.score) for game in games]
        inside = [6 < game.x < 148 and 137 < game.y < 252 for game in games]
        keys, regions = self.locate(rows, info)
        return np.where((keys != NOWHERE) & inside, keys_of(np.column_stack([regions, places])), NOWHERE)

    def ranks(self, rows: np.ndarray, info: Info) -> np.ndarray:
        """How many of the level's four keys are still to be found."""
        games = (Montezuma(ram.tobytes()) for ram in _ram(info))
        return np.array([max(4 - game.held_keys - sum(game.opened.values()), 0) for game in games])


def _jungle() -> dict[int, int]:
    """The position of each of Pitfall's 255 screens, which a shift register numbers. The start is 127."""
    positions, screen = {}, 196
    for step in range(255):
        positions[screen] = (step + 127) % 255
        screen = (screen << 1 & 255) | (screen & 0b10111000).bit_count() % 2
    return positions


class PitfallCells(RamCells):
    """The screen, the number of treasures left, and the position, unless in mid-air or dying."""

    _JUNGLE = _jungle()

    def read(self, ram: bytes) -> tuple[int, int, int, int]:
        screen, x, y = ram[1], ram[97] // 8, ram[105] // 16
        key = NOWHERE if ram[103] or ram[30] else int.from_bytes((ram[113], x, y)) << 16 | screen
        return key, screen, 20 * self._JUNGLE.get(screen, 0) + x, y


class Position(NamedTuple):
    """Where the agent is: the numbers of its cell or None, and its pixel if it is in the first scene."""

    cell: tuple[int, ...] | None
    x: int
    y: int
    first_scene: bool


def _in_montezuma(ram: bytes) -> Position:
    game = Montezuma(ram)
    cell: tuple[int, ...] = game.level, game.room, game.x // 8, game.y // 8, game.inventory
    if opened := game.opened.get(game.room):  # else a key that is spent leads back to the cells of the start
        cell += (opened,)
    return Position(
        cell if game.grounded else None, game.x + 3, 318 - game.y, (game.level, game.room) == (0, 1)
    )


def _in_freeway(ram: bytes) -> Position:
    height, crossings = ram[14], ram[103]
    return Position((crossings, height // 8), 47, 197 - height, crossings == 0)


def _in_gravitar(ram: bytes) -> Position:
    scene, x, y = ram[1], ram[31], ram[32]
    return Position((scene, x // 8, y // 8), x + 5, y + 33, scene <= 2)


def _in_private_eye(ram: bytes) -> Position:
    street, x, jump = ram[92], ram[63], ram[97]
    return Position((street, x // 8, jump // 32), x, 165 - jump // 2, street == 0)


class PositionCells(RamCells):
    """The scene, the agent's position in steps of 8, and in Montezuma's Revenge what it carries."""

    name, screen = "position", (210, 160)

    def __init__(self, position: Callable[[bytes], Position], codec: ObservationCodec) -> None:
        self._position = position

    def read(self, ram: bytes) -> tuple[int, int, int, int]:
        cell, x, y, shown = self._position(ram)
        key = NOWHERE if cell is None else keys_of(np.array([cell]))[0]
        return (key, 0, x, y) if shown else (key, 0, -1, -1)


_MAPPED = {"MontezumaRevenge": MontezumaCells, "Pitfall": PitfallCells}
_POSITIONS = {
    "Freeway": _in_freeway,
    "Gravitar": _in_gravitar,
    "MontezumaRevenge": _in_montezuma,
    "PrivateEye": _in_private_eye,
}


def cells_of(game: str) -> Kinds:
    """`ram`, which is a search's default, and for the four games of the PotER paper `position`."""
    kinds: Kinds = dict.fromkeys(("auto", "ram"), _MAPPED.get(game, ByteCells))
    return {**kinds, "position": partial(PositionCells, _POSITIONS[game])} if game in _POSITIONS else kinds
