"""Cells group the states that count as one place. They should depend only on what the agent controls."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from offtrail.core.arrays import own_info
from offtrail.core.errors import InputError
from offtrail.core.observations import ObservationCodec
from offtrail.core.state import Stateful
from offtrail.kernels.hashing import hash_rows

Info = Mapping[str, np.ndarray]
CellFunction = Callable[[Any, dict[str, Any]], Any]
NOWHERE = np.iinfo(np.int64).min
"""The key of a state that is in no cell. It is never a goal or a place to return to."""


class Sample(NamedTuple):
    """The first steps of an episode, from which cells learn their scale.

    Attributes:
        rows: Packed observations [steps + 1, width], from the reset on.
        actions: Packed actions [steps, width].
        seed: The seed of its reset, if known. Samples under one seed show what the agent does not control.
        info: The arrays [steps + 1, ...] of `info` that the cells read.
    """

    rows: np.ndarray
    actions: np.ndarray
    seed: int | None = None
    info: Info = MappingProxyType({})


class Cells(Stateful):
    """Each distinct observation is a cell. Subclasses group states in other ways.

    Attributes:
        name: The value of the setting that chooses them.
        privileged: What they read that the agent does not observe, if anything.
        influence: The radius d_o of PotER's repulsion that suits them.
        steps_per_cell: About how many steps it takes to cross a cell. It is 1 where cells are exact, and
            0 if a search is to measure it.
        levels: How many resolutions they have. A search raises `level` when it finds nothing more.
        coarsest: The lowest level, down to which a search goes if it finds too many cells.
        fitted: False while they still need `fit`.
        info_keys: The arrays of `info` that `fit` needs in its samples.
        screen: The height and width of the env's rendered frame, if `places` are its pixels.
    """

    name = "observation"
    privileged: str | None = None
    influence = 1
    steps_per_cell = 0.0
    level, levels, coarsest = 0, 1, 0
    fitted = True
    info_keys: tuple[str, ...] = ()
    screen: tuple[int, int] | None = None

    def __init__(self, codec: ObservationCodec | None = None) -> None:
        """Every kind can be made from the codec of the observations."""

    def fit(self, samples: list[Sample]) -> None:
        """Learn the cells' scale from the starts of episodes with random actions."""

    def keys(self, rows: np.ndarray, info: Info) -> np.ndarray:
        """An int64 key [env] for packed observations [env, width] and their info, or `NOWHERE`."""
        return hash_rows(rows)

    def locate(self, rows: np.ndarray, info: Info) -> tuple[np.ndarray, np.ndarray]:
        """The `keys`, and a key for each state's region: a group of cells, such as a room."""
        return self.keys(rows, info), np.zeros(len(rows), np.int64)

    def map_keys(self, rows: np.ndarray, info: Info, level: int) -> np.ndarray:
        """The keys for a map, which keeps to the level at which it was begun."""
        present, self.level = self.level, level
        try:
            return self.keys(rows, info)
        finally:
            self.level = present

    def ranks(self, rows: np.ndarray, info: Info) -> np.ndarray:
        """A small whole number for each state [n]. A search strongly prefers the lowest."""
        return np.zeros(len(rows), np.int8)

    def places(self, rows: np.ndarray, info: Info) -> np.ndarray:
        """Where a map shows these states, as (x, y) [env, 2], or -1."""
        position = info.get("position")
        drawable = position is not None and position.shape == (len(rows), 2) and position.dtype.kind in "iu"
        return position if position is not None and drawable else np.full((len(rows), 2), -1)


def keys_of(numbers: np.ndarray) -> np.ndarray:
    """A key for each row of whole numbers [env, n]."""
    return hash_rows(np.ascontiguousarray(numbers, np.int64).view(np.uint8))


def needed(info: Info, name: str, fix: str) -> np.ndarray:
    if name not in info:
        raise InputError(f"These cells need info[{name!r}], which is missing. {fix}")
    return info[name]


class InfoCells(Cells):
    """The env's own `info["cell"]`. On MiniGrid it is the position, the carried object and the doors."""

    name = "info"
    privileged = 'info["cell"]'

    def keys(self, rows: np.ndarray, info: Info) -> np.ndarray:
        cells = needed(info, "cell", "Pass the env's info on, or choose other cells.")
        if cells.dtype.kind not in "biu":
            raise InputError(f'info["cell"] must hold whole numbers, not {cells.dtype}.')
        return keys_of(cells.reshape(len(rows), -1))


class FunctionCells(Cells):
    """The user's `cell(observation, info)`, for one env: one or more whole numbers, or None for no cell."""

    def __init__(self, codec: ObservationCodec, function: CellFunction, name: str = "function") -> None:
        self._codec, self._function, self.name = codec, function, name
        self._label = getattr(function, "__name__", type(function).__name__)
        self.privileged = f"whatever {self._label}() reads from info"

    def keys(self, rows: np.ndarray, info: Info) -> np.ndarray:
        keys = np.full(len(rows), NOWHERE)
        for i, row in enumerate(rows):
            cell = self._function(_scalars(self._codec.unpack(row)), own_info(info, i))
            if cell is None:
                continue
            numbers = np.ravel(cell)
            kind = numbers.dtype.kind
            if not numbers.size or not (kind in "biu" or (kind == "f" and (numbers % 1 == 0).all())):
                raise InputError(
                    f"{self._label}() must return a whole number, a tuple of them or None, not {cell!r}. "
                    "Round coordinates down to a coarse grid."
                )
            keys[i] = keys_of(numbers[None])[0]
        return keys


def _scalars(observation: Any) -> Any:
    """Arrays without axes become numbers, as a single env gives them."""
    if isinstance(observation, dict):
        return {key: _scalars(value) for key, value in observation.items()}
    if isinstance(observation, tuple):
        return tuple(map(_scalars, observation))
    return observation[()] if isinstance(observation, np.ndarray) else observation


def arrays_of(info: Mapping[str, Any], ends: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """The arrays of a vector env's info. Where an episode `ends`, they hold the values of its last state."""
    arrays = {key: value for key, value in info.items() if isinstance(value, np.ndarray) and value.ndim}
    for key in ("final_obs", "_final_obs", "_final_info"):
        arrays.pop(key, None)
    if ends is not None:
        for key, last in arrays_of(info.get("final_info", {})).items():
            arrays[key] = (
                arrays[key].astype(np.result_type(arrays[key], last)) if key in arrays else last.copy()
            )
            arrays[key][ends] = last[ends]
    return arrays
