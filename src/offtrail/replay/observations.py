"""A store of packed observations that holds each distinct frame of a picture once."""

from typing import Any

import numpy as np

from offtrail.core.observations import ObservationCodec
from offtrail.core.parts import Part
from offtrail.core.state import Stateful
from offtrail.kernels.hashing import hash_rows

_BYTES_PER_KEY = 150  # a dict entry and its count


class ObservationStore(Stateful):
    """`slots` rows, read and written by index.

    A picture is split into its channels, and equal ones share memory. So a frame is stored once,
    however many stacks, states and successors it is part of. To spare a copy of what may be
    gigabytes, `state_dict` returns views: write them out before the next `write`.
    """

    def __init__(self, codec: ObservationCodec, slots: int) -> None:
        self._width = codec.width
        self._blocks = [
            (where, _FramePool(part, slots) if part.kind == "picture" else _Plain(part, slots))
            for part, where in zip(codec.parts, codec.slices, strict=True)
        ]
        self._used = 0

    @staticmethod
    def bytes_per_step(codec: ObservationCodec, rows: int) -> int:
        """The memory for one env step that writes `rows` rows and shows one new frame of each picture."""
        total = 0
        for part in codec.parts:
            if part.kind == "picture":
                channels = part.shape[0]
                new = 3 if channels % 3 == 0 else 1  # a colour frame has three
                total += new * (part.nbytes // channels + _BYTES_PER_KEY) + 4 * channels * rows
            else:
                total += part.nbytes * rows
        return total

    def write(self, slots: np.ndarray, rows: np.ndarray) -> None:
        """Put `rows` [n, width] into the distinct `slots` [n]."""
        self._used = max(self._used, int(slots.max(initial=-1)) + 1)
        for where, block in self._blocks:
            block.write(slots, rows[:, where])

    def read(self, slots: np.ndarray) -> np.ndarray:
        """A copy of the rows in `slots`, [*slots.shape, width]."""
        blocks = [block.read(slots) for _, block in self._blocks]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, -1)

    def state_dict(self) -> dict[str, Any]:
        return {"used": self._used, "blocks": [block.save(self._used) for _, block in self._blocks]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._used = state["used"]
        for (_, block), saved in zip(self._blocks, state["blocks"], strict=True):
            block.load(saved)


class _Plain:
    def __init__(self, part: Part, slots: int) -> None:
        self._rows = np.zeros((slots, part.nbytes), np.uint8)

    def write(self, slots: np.ndarray, rows: np.ndarray) -> None:
        self._rows[slots] = rows

    def read(self, slots: np.ndarray) -> np.ndarray:
        return self._rows.take(slots, 0)

    def save(self, used: int) -> dict[str, np.ndarray]:
        return {"rows": self._rows[:used]}

    def load(self, state: dict[str, np.ndarray]) -> None:
        self._rows[: len(state["rows"])] = state["rows"]


class _FramePool:
    """Frames with reference counts, in pages that are added as they are needed."""

    def __init__(self, part: Part, slots: int) -> None:
        channels = part.shape[0]
        self._frame_bytes = part.nbytes // channels
        self._page_size = max(1, 2**22 // self._frame_bytes)
        self._pages: list[np.ndarray] = []
        self._frames_of = np.full((slots, channels), -1, np.int32)
        self._keys: list[int] = []
        self._counts: list[int] = []
        self._by_key: dict[int, int] = {}
        self._free: list[int] = []

    def write(self, slots: np.ndarray, rows: np.ndarray) -> None:
        frames = np.ascontiguousarray(rows).reshape(-1, self._frame_bytes)
        new = [self._keep(key, frame) for key, frame in zip(hash_rows(frames).tolist(), frames, strict=True)]
        old = self._frames_of[slots]
        for index in old[old >= 0].tolist():
            self._counts[index] -= 1
            if not self._counts[index]:
                del self._by_key[self._keys[index]]
                self._free.append(index)
        self._frames_of[slots] = np.reshape(new, old.shape)

    def _keep(self, key: int, frame: np.ndarray) -> int:
        index = self._by_key.get(key)
        if index is None:
            if not self._free:
                self._add_page()
            index = self._by_key[key] = self._free.pop()
            self._keys[index] = key
            self._frame(index)[:] = frame
        self._counts[index] += 1
        return index

    def _add_page(self) -> None:
        self._pages.append(np.zeros((self._page_size, self._frame_bytes), np.uint8))
        self._free += reversed(range(len(self._keys), len(self._keys) + self._page_size))
        self._keys += [0] * self._page_size
        self._counts += [0] * self._page_size

    def _frame(self, index: int) -> np.ndarray:
        return self._pages[index // self._page_size][index % self._page_size]

    def read(self, slots: np.ndarray) -> np.ndarray:
        frames = [self._frame(index) for index in self._frames_of[slots].ravel().tolist()]
        return np.array(frames, np.uint8).reshape(*slots.shape, self._frames_of.shape[1] * self._frame_bytes)

    def save(self, used: int) -> dict[str, Any]:
        return {
            "pages": self._pages,
            "frames_of": self._frames_of[:used],
            "keys": np.array(self._keys, np.int64),
        }

    def load(self, state: dict[str, Any]) -> None:
        self._pages = [np.array(page) for page in state["pages"]]
        self._frames_of[:] = -1
        self._frames_of[: len(state["frames_of"])] = state["frames_of"]
        self._keys = state["keys"].tolist()
        self._counts = np.bincount(self._frames_of[self._frames_of >= 0], minlength=len(self._keys)).tolist()
        self._by_key = {key: index for index, key in enumerate(self._keys) if self._counts[index]}
        self._free = [index for index in reversed(range(len(self._keys))) if not self._counts[index]]
