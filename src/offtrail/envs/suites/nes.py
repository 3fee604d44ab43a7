"""Any number of NES consoles on stable-retro's emulator, of which a process can have only one."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from offtrail.core.errors import require

A, B, START, LEFT, RIGHT = 1, 2, 8, 64, 128  # the bits of the pad
RAM_BYTES = 2048
_ORDER = (1, 8, 2, 3, 4, 5, 6, 7, 0)  # of those bits in the emulator's list of buttons, which has a gap
_PADS = (np.arange(256)[:, None] >> _ORDER & 1).astype(np.uint8)


class Console:
    """The emulator with one ROM.

    Attributes:
        switched_on: Its state before the first frame, with empty RAM.
    """

    def __init__(self, rom: str) -> None:
        retro = require("stable_retro", "mario")
        self.rom, self._emulator, self._data = rom, retro.RetroEmulator(rom), retro.data.GameData()
        self._emulator.configure_data(self._data)
        self.write(dict.fromkeys(range(RAM_BYTES), 0))
        self.switched_on = self.state()

    def frame(self, buttons: int) -> None:
        self._emulator.set_button_mask(_PADS[buttons], 0)
        self._emulator.step()

    def ram(self) -> bytes:
        blocks = self._data.memory.blocks
        return blocks[0] + blocks[RAM_BYTES // 2]

    def write(self, values: dict[int, int]) -> None:
        for address, value in values.items():
            self._data.memory.assign(address, "|u1", value)

    def screen(self) -> np.ndarray:
        """The last frame, without the 8 pixels at each edge that a TV hides."""
        return self._emulator.get_screen()

    def state(self) -> bytes:
        return self._emulator.get_state()

    def load(self, state: bytes | None) -> None:
        self._emulator.set_state(state or self.switched_on)

    def close(self) -> None:
        del self._data, self._emulator


_lock = threading.Lock()
_open: list[Any] = []


@contextmanager
def console(rom: str, state: bytes | None = None) -> Iterator[Console]:
    """The process's console, in a saved state or just switched on."""
    with _lock:
        if _open and _open[0].rom != rom:
            _open.pop().close()
        if not _open:
            _open.append(Console(rom))
        _open[0].load(state)
        yield _open[0]
