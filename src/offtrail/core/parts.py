"""One leaf of an observation space, and the standard form in which it is stored."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from offtrail.core.arrays import categories, check_all, finite_floats

Path = tuple[str | int, ...]
Reading = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Part:
    """One leaf of an observation, and how it is read. `core.readings` chooses that from the space.

    | kind | shape | dtype |
    |---|---|---|
    | vector | (n,) | float32 or float64 |
    | categories | (n,), counted from 0 | int32 or int64 |
    | grid | (height, width, channels), counted from 0 | uint8 or int16 |
    | picture | (channels, height, width) | uint8 or float32 |

    Attributes:
        normalise: Whether `obs_norm=auto` standardises it by running moments.
        unit: What networks divide its numbers by when they are not standardised.
        planar: For a vector: whether a convolutional encoder reads it as a picture.
        digits: For categories: whether networks read each as its digits in base 256.
        background: For a grid: whether networks read its commonest symbol once, and not in every cell.
    """

    path: Path
    space: gym.Space[Any]
    kind: Literal["vector", "categories", "grid", "picture"]
    dtype: type
    normalise: bool = False
    unit: float = 1.0
    planar: bool = False
    digits: bool = False
    background: bool = False

    @property
    def reading(self) -> Reading:
        """The part as plain data, without its space."""
        dtype = np.dtype(self.dtype).name
        described = {"path": list(self.path), "kind": self.kind, "shape": list(self.shape), "dtype": dtype}
        return described | {name: getattr(self, name) for name in _OPTIONS}

    @classmethod
    def from_reading(cls, path: Path, space: gym.Space[Any], reading: Mapping[str, Any]) -> "Part":
        options = {name: reading[name] for name in _OPTIONS}
        return cls(path, space, reading["kind"], np.dtype(reading["dtype"]).type, **options)

    @cached_property
    def label(self) -> str:
        return label_of(self.path)

    @cached_property
    def given_shape(self) -> tuple[int, ...]:
        return tuple(self.space.shape or ())

    @cached_property
    def shape(self) -> tuple[int, ...]:
        if self.kind in ("vector", "categories"):
            return (math.prod(self.given_shape),)
        channels, height, width = picture_shape(self.given_shape)
        return (height, width, channels) if self.kind == "grid" else (channels, height, width)

    @cached_property
    def axes(self) -> tuple[int, ...]:
        """The order in which the space's own axes are stored; empty for flat parts."""
        if self.kind in ("vector", "categories"):
            return ()
        channel_axes, plane_axes = split_axes(self.given_shape)
        return plane_axes + channel_axes if self.kind == "grid" else channel_axes + plane_axes

    @cached_property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @cached_property
    def start(self) -> Any:
        """For categories and grids: the first value of each entry."""
        if self.kind == "grid":
            return int(bounds(self.space)[0])
        return getattr(self.space, "start", 0)

    @cached_property
    def sizes(self) -> Any:
        """For categories and grids: how many values each entry takes."""
        if self.kind == "grid":
            return 256 if self.dtype is np.uint8 else int(bounds(self.space)[1]) - self.start + 1
        return getattr(self.space, "nvec", getattr(self.space, "n", None))

    @cached_property
    def levels(self) -> float:
        """What an 8-bit picture's values are multiplied by to reach 0..255."""
        return 255 / bounds(self.space)[1] if (self.kind, self.dtype) == ("picture", np.uint8) else 1.0

    @property
    def integer(self) -> bool:
        """Whether its space holds only whole numbers."""
        return np.dtype(self.space.dtype).kind in "biu"

    @property
    def boolean_planes(self) -> bool:
        """Whether it is a grid of 0s and 1s, such as one with a plane for each kind of object."""
        return self.kind == "grid" and bounds(self.space) == (0, 1)

    def standardise(self, array: np.ndarray, lead: tuple[int, ...], name: str) -> np.ndarray:
        """[*lead, *given_shape] -> [*lead, *shape], contiguous and checked."""
        if self.dtype is np.float32 or self.dtype is np.float64:
            array = finite_floats(array, lead, name, self.dtype)
        elif self.kind == "picture":
            array = self._eight_bit(array, lead, name)
        elif self.dtype is not np.uint8 or array.dtype != np.uint8 or self.start:
            array = categories(array, self.start, self.sizes, lead, name)
        if self.axes:
            array = array.transpose(*range(len(lead)), *(len(lead) + axis for axis in self.axes))
            if array.shape[-1] <= 4 and array.size > 2**13 and not array.flags.c_contiguous:
                # NumPy copies short rows slowly, so a large batch goes a channel at a time.
                array = np.stack(list(np.moveaxis(array, -1, 0)), -1, out=np.empty(array.shape, array.dtype))
        return np.ascontiguousarray(array, self.dtype).reshape(*lead, *self.shape)

    def restore(self, array: np.ndarray, lead: tuple[int, ...]) -> np.ndarray:
        """The inverse of `standardise`; a view wherever the values are stored as given."""
        axes = self.axes or tuple(range(len(self.given_shape)))
        array = array.reshape((*lead, *(self.given_shape[axis] for axis in axes)))
        array = array.transpose((*range(len(lead)), *(len(lead) + np.argsort(axes))))
        if self.levels != 1:
            return array / np.float32(self.levels)
        shifted = self.kind == "categories" or self.start
        return array + np.asarray(self.start, np.int64) if shifted else array

    def _eight_bit(self, array: np.ndarray, lead: tuple[int, ...], name: str) -> np.ndarray:
        if array.dtype == np.uint8:
            return array
        scaled = finite_floats(array, lead, name) * np.float32(self.levels)
        rounded = np.clip(np.rint(scaled), 0, 255)
        if self.integer:
            fault = "a fraction or a value outside its space (declare a float Box for such values)"
            check_all(rounded == scaled, lead, name, fault)
        return rounded


_OPTIONS = ("normalise", "unit", "planar", "digits", "background")


def label_of(path: Path) -> str:
    """A path as it is written in Python, such as ['goal'][0]."""
    return "".join(f"[{key!r}]" for key in path)


def bounds(space: Any) -> tuple[float, float]:
    """The least and the greatest value of a Box, a MultiDiscrete or a MultiBinary."""
    if isinstance(space, gym.spaces.MultiBinary):
        return 0.0, 1.0
    if isinstance(space, gym.spaces.MultiDiscrete):
        return float(space.start.min()), float((space.start + space.nvec).max() - 1)
    return float(space.low.min()), float(space.high.max())


def split_axes(shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The channel axes (stacked frames first) and the two axes of the plane."""
    if len(shape) == 2:
        return (), (0, 1)
    stack = tuple(range(len(shape) - 3))
    first, middle, last = range(len(stack), len(shape))
    a, b, c = shape[-3:]
    channels_last = a == b if (a == b) != (b == c) else c <= a
    return ((*stack, last), (first, middle)) if channels_last else ((*stack, first), (middle, last))


def picture_shape(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """The channels, height and width of an array of 2 to 4 dimensions."""
    channel_axes, (down, across) = split_axes(shape)
    return math.prod(shape[axis] for axis in channel_axes), shape[down], shape[across]
