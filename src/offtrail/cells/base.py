"""Cells group the states that count as one place. They should depend only on what the agent controls."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from offtrail.core.errors import InputError
from offtrail.core.observations import ObservationCodec
from offtrail.core.state import Stateful
from offtrail.kernels.hashing import hash_rows

Info = Mapping[str, np.ndarray]
CellFunction = Callable[[Any, dict[str, Any]], Any]
MOST_AUTOMATIC_COORDINATES = 3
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
    """

    name = "observation"
    privileged: str | None = None
    influence = 1
    steps_per_cell = 0.0
    level, levels, coarsest = 0, 1, 0
    fitted = True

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

    def missing_milestones(self, rows: np.ndarray, info: Info) -> np.ndarray:
        """How many known milestones of the task each state [n] has yet to pass. A search prefers few."""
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


class CoordinateCells(Cells):
    """A regular grid over some entries of the observation, counted through its flattened parts."""

    name = "coordinates"

    def __init__(
        self, codec: ObservationCodec, coordinates: list | None, bounds: list | None, bins: int
    ) -> None:
        self._codec, self.bins = codec, bins
        self._parts = [i for i, part in enumerate(codec.parts) if part.kind == "vector"]
        spaces = [codec.parts[i].space for i in self._parts]
        limits = [
            [np.broadcast_to(getattr(space, side, default), space.shape or ()).ravel() for space in spaces]
            for side, default in (("low", 0), ("high", 1))
        ]
        count = sum(map(len, limits[0]))
        if not count:
            raise InputError("curriculum.cell=coordinates needs an observation that holds a vector.")
        if coordinates is None and count > MOST_AUTOMATIC_COORDINATES:
            raise InputError(
                f"An observation of {count} numbers never repeats, so PotER cannot use it as a cell. "
                "Choose the two or three that give the agent's position, "
                "as in --set curriculum.coordinates=[0,1]."
            )
        self.coordinates = list(range(count)) if coordinates is None else coordinates
        if not self.coordinates or not all(type(i) is int and 0 <= i < count for i in self.coordinates):
            raise InputError(
                f"curriculum.coordinates must list numbers from 0 to {count - 1}, but is {coordinates}."
            )
        own = np.array([np.concatenate(side) for side in limits], float).T[self.coordinates]
        self.bounds = _checked_bounds(own if bounds is None else bounds, self.coordinates)

    def _bins(self, rows: np.ndarray) -> np.ndarray:
        parts = self._codec.split(rows)
        values = np.concatenate([parts[i] for i in self._parts], 1)[:, self.coordinates]
        low, high = self.bounds.T
        return ((values - low) / (high - low) * self.bins).clip(0, self.bins - 1).astype(np.int64)

    def keys(self, rows: np.ndarray, info: Info) -> np.ndarray:
        return keys_of(self._bins(rows))

    def places(self, rows: np.ndarray, info: Info) -> np.ndarray:
        return np.pad(self._bins(rows), ((0, 0), (0, 1)))[:, :2]


def _checked_bounds(bounds: Any, coordinates: list[int]) -> np.ndarray:
    try:
        array = np.array(bounds, float)
    except (TypeError, ValueError):
        array = np.zeros(0)
    if array.shape != (len(coordinates), 2) or not ((abs(array) < 1e30).all() and (np.diff(array) > 0).all()):
        raise InputError(
            f"PotER needs a finite [low, high] for each of the coordinates {coordinates}, as in "
            f"--set curriculum.bounds={str([[-5, 5]] * len(coordinates)).replace(' ', '')}."
        )
    return array


class FunctionCells(Cells):
    """The user's `cell(observation, info)`, for one env: one or more whole numbers, or None for no cell."""

    def __init__(self, codec: ObservationCodec, function: CellFunction, name: str = "function") -> None:
        self._codec, self._function, self.name = codec, function, name
        self._label = getattr(function, "__name__", type(function).__name__)
        self.privileged = f"whatever {self._label}() reads from info"

    def keys(self, rows: np.ndarray, info: Info) -> np.ndarray:
        keys = np.full(len(rows), NOWHERE)
        for i, row in enumerate(rows):
            cell = self._function(_scalars(self._codec.unpack(row)), of_env(info, i))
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
    arrays.pop("final_obs", None)
    if ends is not None:
        for key, last in arrays_of(info.get("final_info", {})).items():
            arrays[key] = (
                arrays[key].astype(np.result_type(arrays[key], last)) if key in arrays else last.copy()
            )
            arrays[key][ends] = last[ends]
    return arrays


def of_env(info: Info, env: int) -> dict[str, Any]:
    """One env's part of `arrays_of`."""
    present = (
        key for key in info if not key.startswith("_") and (f"_{key}" not in info or info[f"_{key}"][env])
    )
    return {key: info[key][env] for key in present}
