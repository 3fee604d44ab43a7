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
    """The level and room, the keys held, the room's open doors, the phase of its lasers, and the position.

    A level's four keys are its milestones. Its last two doors need two of them, so a state that has spent
    more than two on other doors is lost, and is in no cell.
    """

    _KEYS, _ROOMS_WITH_DOORS, _ROOMS_WITH_LASERS = 4, (1, 5, 17), (0, 7, 12)
    _PYRAMID = tuple((4 - row + i, row - 1) for row in range(1, 5) for i in range(2 * row + 1))

    def read(self, ram: bytes) -> tuple[int, tuple[int, ...] | None]:
        airborne, dying = ram[88] > 0 or ram[86] != 255, ram[55] > 0
        room, (held, opened) = ram[3], self._keys(ram)
        phase = ram[0] // 32 % 4 if room in self._ROOMS_WITH_LASERS else 0
        cell = opened.get(room, 0), phase, ram[42] // 8, ram[43] // 16
        lost = opened[1] + opened[5] > 2
        return ram[57] << 8 | held << 5 | room, None if airborne or dying or lost else cell

    def missing_milestones(self, rows: np.ndarray, info: Info) -> np.ndarray:
        found = [held + sum(opened.values()) for held, opened in map(self._keys, _memories(info))]
        return np.maximum(self._KEYS - np.array(found), 0)

    def _keys(self, ram: bytes) -> tuple[int, dict[int, int]]:
        """The keys held, and the doors opened in each room. Half a byte lists what is left in a room."""
        opened = {room: 2 - (ram[67 + room // 2] & 0b1100).bit_count() for room in self._ROOMS_WITH_DOORS}
        return (ram[65] & 0b11110).bit_count(), opened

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
