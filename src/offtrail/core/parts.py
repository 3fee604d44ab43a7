"""What each leaf of an observation space is: a vector, categories, a symbolic grid or a picture."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from offtrail.core.arrays import categories, check_all, finite_floats
from offtrail.core.errors import InputError

Path = tuple[str | int, ...]

LARGEST_GRID_SIDE = 25  # MiniGrid declares its grids as 0..255, like pictures, so only size tells them apart
MOST_GRID_SYMBOLS = 64
SMALLEST_PICTURE_SIDE = 8


@dataclass(frozen=True, eq=False)
class Part:
    """One leaf of an observation, and the standard form in which offtrail holds it.

    | kind | shape | dtype |
    |---|---|---|
    | vector | (n,) | float32 |
    | categories | (n,), counted from 0 | int32 |
    | grid | (height, width, channels) | uint8 |
    | picture | (channels, height, width) | uint8, or float32 if its bounds are not [0, 1] or [0, 255] |
    """

    path: Path
    space: gym.Space[Any]
    kind: Literal["vector", "categories", "grid", "picture"]
    shape: tuple[int, ...]
    dtype: type
    axes: tuple[int, ...] = ()  # the order in which the space's own axes are held
    sizes: Any = None  # categories and grids: how many values each entry takes
    start: Any = 0  # ... and the first of them
    levels: float = 1.0  # pictures: what to multiply by to reach 0..255

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def given_shape(self) -> tuple[int, ...]:
        return tuple(self.space.shape or ())

    def standardise(self, array: np.ndarray, lead: tuple[int, ...], name: str) -> np.ndarray:
        """[*lead, *given_shape] -> [*lead, *shape], contiguous and checked."""
        if self.kind == "categories" or (self.kind == "grid" and (array.dtype != np.uint8 or self.start)):
            array = categories(array, self.start, self.sizes, lead, name)
        elif self.dtype is np.float32:
            array = finite_floats(array, lead, name)
        elif array.dtype != np.uint8:
            array = np.rint(finite_floats(array, lead, name) * np.float32(self.levels))
            check_all((array >= 0) & (array <= 255), lead, name, "a value outside its space")
        if self.axes:
            array = array.transpose(*range(len(lead)), *(len(lead) + axis for axis in self.axes))
            if array.shape[-1] <= 4 and array.size > 2**13 and not array.flags.c_contiguous:
                # NumPy copies short rows slowly, so a large batch goes a channel at a time.
                array = np.stack(list(np.moveaxis(array, -1, 0)), -1, out=np.empty(array.shape, array.dtype))
        return np.ascontiguousarray(array, self.dtype).reshape(*lead, *self.shape)

    def restore(self, array: np.ndarray, lead: tuple[int, ...]) -> np.ndarray:
        """The inverse of `standardise`; a view wherever the values are held as given."""
        axes = self.axes or tuple(range(len(self.given_shape)))
        array = array.reshape((*lead, *(self.given_shape[axis] for axis in axes)))
        array = array.transpose((*range(len(lead)), *(len(lead) + np.argsort(axes))))
        if self.levels != 1:
            return array / np.float32(self.levels)
        return array + self.start if self.kind == "categories" or self.start else array


def parts_of(space: gym.Space[Any], symbolic: bool | None = None, path: Path = ()) -> list[Part]:
    """The leaves of a space. Text, such as MiniGrid's mission, is left out."""
    match space:
        case gym.spaces.Dict():
            return [part for key, child in space.items() for part in parts_of(child, symbolic, (*path, key))]
        case gym.spaces.Tuple():
            return [part for i, child in enumerate(space) for part in parts_of(child, symbolic, (*path, i))]
        case gym.spaces.Discrete():
            return [Part(path, space, "categories", (1,), np.int32, sizes=space.n, start=space.start)]
        case gym.spaces.MultiDiscrete():
            shape = (space.nvec.size,)
            return [Part(path, space, "categories", shape, np.int32, sizes=space.nvec, start=space.start)]
        case gym.spaces.MultiBinary():
            return [Part(path, space, "vector", (math.prod(space.shape),), np.float32)]
        case gym.spaces.Box():
            return [_box_part(space, symbolic, path)]
    if space.dtype is not None and space.dtype.kind == "U":
        return []
    raise InputError(
        f"Observations of type {type(space).__name__} are not supported. Wrap the env so that it gives "
        "Box, Discrete, MultiDiscrete or MultiBinary observations, or a Dict or Tuple of those."
    )


def _box_part(space: gym.spaces.Box, symbolic: bool | None, path: Path) -> Part:
    shape = space.shape
    vector = Part(path, space, "vector", (math.prod(shape),), np.float32)
    if not 2 <= len(shape) <= 4:
        return vector
    channel_axes, plane_axes = _split_axes(shape)
    channels = math.prod(shape[axis] for axis in channel_axes)
    height, width = (shape[axis] for axis in plane_axes)
    low, high = float(space.low.min()), float(space.high.max())
    whole = np.dtype(space.dtype).kind in "biu"
    if symbolic is None:
        like_minigrid = (low, high) == (0, 255) and channels % 3 == 0
        symbolic = high - low < MOST_GRID_SYMBOLS or (
            like_minigrid and max(height, width) <= LARGEST_GRID_SIDE
        )
    if symbolic and whole and high - low < 256:
        held = (height, width, channels)
        return Part(path, space, "grid", held, np.uint8, plane_axes + channel_axes, 256, int(low))
    eight_bit = low == 0 and high in (1, 255)
    if min(height, width) < SMALLEST_PICTURE_SIDE or (len(shape) == 2 and not eight_bit):
        return vector
    dtype, levels = (np.uint8, 255 / high) if eight_bit else (np.float32, 1.0)
    held = (channels, height, width)
    return Part(path, space, "picture", held, dtype, channel_axes + plane_axes, levels=levels)


def _split_axes(shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The channel axes (stacked frames first) and the two axes of the plane."""
    if len(shape) == 2:
        return (), (0, 1)
    stack = tuple(range(len(shape) - 3))
    first, middle, last = range(len(stack), len(shape))
    a, b, c = shape[-3:]
    channels_last = a == b if (a == b) != (b == c) else c <= a
    return ((*stack, last), (first, middle)) if channels_last else ((*stack, first), (middle, last))
