"""Cells from the console's memory that cover the whole of Montezuma's Revenge and of Pitfall."""

import numpy as np

from offtrail.cells.base import NOWHERE, Cells, Info, needed


class GameCells(Cells):
    """A subclass reads one state's memory. A region is a room, and the agent is in no cell in mid-air."""

    name = "ram"
    privileged = "the console's RAM"
    steps_per_cell = 4.0

    def read(self, ram: bytes) -> tuple[int, tuple[int, ...] | None]:
        """The region, and the bytes that tell its cells apart or None."""
        raise NotImplementedError

    def place(self, ram: bytes) -> tuple[int, int]:
        raise NotImplementedError

    def keys(self, rows: np.ndarray, info: Info) -> np.ndarray:
        return self.locate(rows, info)[0]

    def locate(self, rows: np.ndarray, info: Info) -> tuple[np.ndarray, np.ndarray]:
        found = [self.read(ram) for ram in _memories(info)]
        keys = [NOWHERE if cell is None else int.from_bytes(cell) << 16 | room for room, cell in found]
        return np.array(keys, np.int64), np.array([room for room, _ in found], np.int64)

    def places(self, rows: np.ndarray, info: Info) -> np.ndarray:
        return np.array([self.place(ram) for ram in _memories(info)])


def _memories(info: Info) -> list[bytes]:
    return [ram.tobytes() for ram in needed(info, "ram", "Make the env with the option ram=True.")]


class MontezumaCells(GameCells):
    """The level and room, the number of keys held, which of the room's doors are shut, and the position.

    A level has four keys, and its last two doors need two of them. A state that has spent more than two on
    the other doors is lost, like one in which the agent is dying, and so is in no cell.
    """

    _PYRAMID = tuple((4 - row + i, row - 1) for row in range(1, 5) for i in range(2 * row + 1))

    def read(self, ram: bytes) -> tuple[int, tuple[int, ...] | None]:
        airborne, dying = ram[88] > 0 or ram[86] != 255, ram[55] > 0
        shut = {room: ram[67 + room // 2] & 0b1100 for room in (1, 5, 17)}  # half a byte for each room
        lost = shut[1].bit_count() + shut[5].bit_count() < 2
        region = ram[57] << 8 | (ram[65] & 0b11110).bit_count() << 5 | ram[3]
        cell = shut.get(ram[3], 0), ram[42] // 8, ram[43] // 16
        return region, None if airborne or dying or lost else cell

    def place(self, ram: bytes) -> tuple[int, int]:
        column, row = self._PYRAMID[ram[3] % len(self._PYRAMID)]
        return 21 * column + ram[42] // 8, 9 * (row + 4 * ram[57]) + (255 - ram[43]) // 16


def _jungle() -> dict[int, int]:
    """The position of each of Pitfall's 255 screens, which a shift register numbers. The start is 127."""
    positions, screen = {}, 196
    for step in range(255):
        positions[screen] = (step + 127) % 255
        screen = (screen << 1 & 255) | (screen & 0b10111000).bit_count() % 2
    return positions


class PitfallCells(GameCells):
    """The screen, the number of treasures left, and the position."""

    _JUNGLE = _jungle()

    def read(self, ram: bytes) -> tuple[int, tuple[int, ...] | None]:
        airborne, dying = ram[103] > 0, ram[30] > 0
        return ram[1], None if airborne or dying else (ram[113], ram[97] // 8, ram[105] // 16)

    def place(self, ram: bytes) -> tuple[int, int]:
        return 20 * self._JUNGLE.get(ram[1], 0) + ram[97] // 8, ram[105] // 16


GAME_CELLS = {"montezuma_revenge": MontezumaCells, "pitfall": PitfallCells}
