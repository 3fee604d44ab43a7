"""An archive of the best way known to each cell."""

import ctypes
import math
import platform
from typing import Any, NamedTuple

import numpy as np

from offtrail.core.errors import InputError
from offtrail.core.state import Stateful, fill, snapshot
from offtrail.envs.restoring.faults import NotCopyable
from offtrail.envs.restoring.starts import size_of
from offtrail.kernels.hash_table import make_slots
from offtrail.kernels.hashing import hash_rows
from offtrail.search import selection
from offtrail.search.selection import SHORTEST

KEPT_WHEN_FULL = 0.75
_BLOCK = 1024  # entries are moved so many at a time, so that no second copy of them all is made
_WHOLE_ARRAYS = ("regions", "totals", "random")


class Entry(NamedTuple):
    """A visit that the archive has kept."""

    item: Any
    score: float
    length: int


class Archive(Stateful):
    """Keeps the shortest visit to each cell, and the one with the highest return, and chooses among them.

    It never holds more than `limit` entries. When it is full, it drops the quarter that is least likely to
    be chosen, but never its first entry. Adding and choosing take logarithmic time.

    Attributes:
        store: The arrays that compiled code works on.
        items: What each entry holds. With `like`, they are rows shaped as those of that array.
        rows: For each entry, `width` bytes of its packed observation.
    """

    def __init__(
        self, limit: int = 100_000, seed: int = 0, like: np.ndarray | None = None, width: int = 0
    ) -> None:
        if not isinstance(limit, int | np.integer) or not 16 <= limit <= 50_000_000:
            raise InputError(f"limit must be a whole number from 16 to 50,000,000, but is {limit!r}.")
        self.limit, self.store = int(limit), selection.make_store(int(limit), seed)
        like = np.empty(0, object) if like is None else like
        self.items = np.zeros((limit, *like.shape[1:]), like.dtype)
        self.rows = np.zeros((limit, width), np.uint8)
        self._totals = self.store.totals[0]

    def __len__(self) -> int:
        """The number of entries."""
        return int(self._totals["size"])

    @property
    def cells(self) -> int:
        """The number of cells held."""
        return int(self._totals["cells"])

    @property
    def found(self) -> int:
        """The number of cells ever added. One that was dropped counts again when it is found again."""
        return int(self._totals["found"])

    @property
    def entries(self) -> np.ndarray:
        return self.store.entries[: len(self)]

    def add(self, cell: Any, score: float, length: int, item: Any = None, region: Any = 0) -> bool:
        """Count a visit, and keep `item` if it is the best way to its cell. Returns whether it was kept.

        Args:
            cell: A whole number, text, or a tuple or array of numbers.
            score: The episode's return so far.
            length: The episode's steps so far.
            item: What you need to come back, such as the actions or a copy of the env's state.
            region: Like `cell`, for a group of cells. Seldom visited regions are preferred.
        """
        if not math.isfinite(score):
            raise InputError(f"score must be finite, but is {score}.")
        self.make_room(2)
        kept = selection.offer_one(self.store, _key(cell), _key(region), float(score), int(length))
        for index in kept:
            if index >= 0:
                self.items[index] = item
        return max(kept) >= 0

    def choose(self) -> Entry:
        """An entry to explore from. Those that are seldom chosen or visited are preferred."""
        if not len(self):
            raise InputError("The archive is empty. Add the state after the reset first.")
        index = selection.draw(self.store)
        entry = self.store.entries[index]
        return Entry(self.items[index], float(entry["score"]), int(entry["length"]))

    def make_room(self, count: int) -> None:
        """Make sure that `count` more entries fit. Dropping entries renumbers the others."""
        if len(self) + count > self.limit:
            self.keep_best(min(int(KEPT_WHEN_FULL * self.limit), self.limit - count))

    def keep_best(self, count: int) -> None:
        """Drop all entries but the first and those most likely to be chosen."""
        self._keep_only(self._ranked()[:count])

    def put(self, indices: np.ndarray, items: np.ndarray) -> None:
        """Give entries their items. A later one replaces an earlier one."""
        self.items[indices] = items

    def forget_counts(self) -> None:
        """Make every entry as likely to be chosen as a new one."""
        for name, value in {"chosen": 0, "tried": 0, "useless": 0, "open": True}.items():
            self.entries[name] = value
        self.store.regions["visits"] = 0
        self.reweigh()

    def reweigh(self) -> None:
        """Take in a change of the entries that may have raised their weights."""
        selection.set_weights(self.store.tree, selection.weights(self.store))

    def state_dict(self) -> dict[str, Any]:
        items = self.items[: len(self)]
        state = {name: getattr(self.store, name) for name in _WHOLE_ARRAYS}
        state |= {"keys": self.store.keys[: len(self)], "entries": self.entries}
        state = snapshot(state | {"weights": self.store.tree[len(self.store.tree) // 2 :][: len(self)]})
        state |= {"rows": self.rows[: len(self)]}
        return state | {"items": snapshot(items.tolist(), "Archive") if items.dtype == object else items}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if len(state["keys"]) > self.limit:
            raise InputError(
                f"This state has {len(state['keys']):,} entries, over the limit of {self.limit:,}."
            )
        self.entries[:] = np.zeros((), selection.ENTRY)
        for name in (*_WHOLE_ARRAYS, "keys", "entries"):
            fill(getattr(self.store, name), state[name])
        self.items[: len(self)] = unlisted(state["items"])
        self.rows = self.rows[:, : state["rows"].shape[1]]
        fill(self.rows, state["rows"])
        self.store.slots[:] = make_slots(self.store.keys, len(self))
        selection.set_weights(self.store.tree, np.array(state["weights"]))  # stale ones too, to draw the same

    def _ranked(self) -> np.ndarray:
        """The first entry, and then the others from the most likely to be chosen to the least."""
        weights = selection.weights(self.store)
        weights[0] = np.inf
        return np.argsort(-weights)

    def _keep_only(self, indices: np.ndarray) -> None:
        kept, size = np.sort(indices), len(self)
        for array in (self.store.keys, self.store.entries, self.items, self.rows):
            for start in range(0, len(kept), _BLOCK):
                block = kept[start : start + _BLOCK]
                array[start : start + len(block)] = array[block]
            array[len(kept) : size] = np.zeros((), array.dtype)
        self._totals["size"] = len(kept)
        self._totals["cells"] = np.count_nonzero(self.entries["kind"] == SHORTEST)
        self.store.slots[:] = make_slots(self.store.keys, len(self))
        self.reweigh()


class CopyArchive(Archive):
    """Its items are copies of an env's state, as bytes of any length. They stay within `most_bytes`."""

    def __init__(self, limit: int, seed: int, most_bytes: int, width: int = 0) -> None:
        super().__init__(limit, seed, width=width)
        self._most_bytes, self._bytes, self._largest = most_bytes, 0, 0

    def make_room(self, count: int) -> None:
        """Raises `NotCopyable` once the states are too large for a useful number of them to fit."""
        super().make_room(count)
        if 2 * count * self._largest > self._most_bytes:
            raise NotCopyable(
                f"A copy of its state takes {self._largest / 1e6:.3g} MB, and too few of those fit in "
                "search.max_megabytes."
            )
        if self._bytes > (room := self._most_bytes - count * self._largest):
            ranked = self._ranked()
            self._keep_only(ranked[self._sizes()[ranked].cumsum() <= KEPT_WHEN_FULL * room])

    def put(self, indices: np.ndarray, items: np.ndarray) -> None:
        for index, item in zip(indices.tolist(), items, strict=True):
            old, self.items[index] = self.items[index], item
            self._bytes += size_of(item) - (size_of(old) if old else 0)
            self._largest = max(self._largest, size_of(item))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"largest": self._largest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._bytes, self._largest = int(self._sizes().sum()), state["largest"]

    def _keep_only(self, indices: np.ndarray) -> None:
        super()._keep_only(indices)
        self._bytes = int(self._sizes().sum())
        if platform.libc_ver()[0] == "glibc":  # it keeps the gaps, which states that grow never fit again
            ctypes.CDLL(None).malloc_trim(0)

    def _sizes(self) -> np.ndarray:
        return np.fromiter(map(size_of, self.items[: len(self)]), np.int64, len(self))


def listed(items: np.ndarray) -> Any:
    """Items in a form that can be saved: an array of objects becomes a list."""
    return items.tolist() if items.dtype == object else items


def unlisted(items: Any) -> np.ndarray:
    return np.fromiter(items, object, len(items)) if isinstance(items, list) else np.asarray(items)


def _key(cell: Any) -> int:
    if isinstance(cell, int | np.integer) and -(2**63) <= cell < 2**63:
        return int(cell)
    if isinstance(cell, str | bytes):
        data = (cell.encode() if isinstance(cell, str) else cell) + b"."
    else:
        try:
            numbers = np.asarray(cell, np.float64) + 0.0  # so that -0.0 is 0.0
        except (TypeError, ValueError):
            numbers = np.array(np.nan)
        if not numbers.size or np.isnan(numbers).any():
            raise InputError(
                f"A cell must be a whole number, text, or a flat tuple of numbers, not {cell!r}."
            )
        data = numbers.tobytes()
    return int(hash_rows(np.frombuffer(data + len(data).to_bytes(8), np.uint8)[None])[0])
