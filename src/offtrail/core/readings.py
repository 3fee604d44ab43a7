"""Choosing how each leaf of an observation space is read: as a vector, categories, a grid or a picture."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from offtrail.core.errors import InputError
from offtrail.core.parts import Part, Path, Reading, bounds, label_of, picture_shape
from offtrail.core.spaces import ARRAY_SPACES, map_space

SMALLEST_PICTURE_SIDE = 8
SMALLEST_MAP_SIDE = 5  # a narrower array that is not square is a stack of vectors
LARGEST_GRID_SIDE = 25  # MiniGrid and NetHack declare symbols as 0..255, so only size tells them from pixels
LARGEST_TABLE = 64 * 64  # the most cells of a plane that is a table of floats or a map of many symbols
FEW_SYMBOLS = 64
MOST_SYMBOLS = 2**15 - 1
MOST_ONE_HOT_CODES = 2**13


def parts_of(
    space: gym.Space[Any], symbolic: bool | None = None, readings: Sequence[Mapping[str, Any]] | None = None
) -> list[Part]:
    """The leaves of a space, each read as `readings` says or else as its own space suggests.

    Raises:
        InputError: If weights that were trained under `readings` would misread this space.
    """
    stored = {_unstaged(reading["path"]): reading for reading in readings or ()}
    stored |= {tuple(reading["path"]): reading for reading in readings or ()}
    parts = []
    for path, leaf in leaves(space):
        reading = stored.get(path) or stored.get(_unstaged(path))
        parts.append(_choose(path, leaf, symbolic) if reading is None else _as_stored(path, leaf, reading))
    if readings:
        _check_order([reading["path"] for reading in readings], [part.path for part in parts])
    return parts


def values_of(part: Part) -> Reading:
    """Under "values", what a part's bounds decide about the meaning of its numbers. For amounts, nothing."""
    space: Any = part.space
    if part.kind == "categories":
        first = np.ravel(part.start)
        ends = first, first + np.ravel(part.sizes) - 1
        low, high = (end.tolist() if np.ptp(end) else int(end[0]) for end in ends)
        return {"values": f"{low} to {high}"}
    if part.kind == "vector" and not part.planar:
        return {}
    least, most = bounds(space)
    if (part.kind, part.dtype) == ("grid", np.uint8) and most - least < 256 and _is_map(space):
        return {"values": f"up to 256 symbols from {least:g}"}  # so further symbols may be added
    return {"values": f"{least:g} to {most:g}"}


def leaves(space: gym.Space[Any]) -> list[tuple[Path, Any]]:
    """The leaves that hold numbers, with their paths. Text, such as MiniGrid's mission, is left out."""
    found: dict[Path, Any] = {}
    map_space(found.setdefault, space)
    for leaf in found.values():
        if not isinstance(leaf, ARRAY_SPACES) and (leaf.dtype is None or leaf.dtype.kind != "U"):
            raise InputError(
                f"Observations of type {type(leaf).__name__} are not supported. Wrap the env so that it "
                "gives Box, Discrete, MultiDiscrete or MultiBinary observations, or a Dict or Tuple of those."
            )
    return [(path, leaf) for path, leaf in found.items() if isinstance(leaf, ARRAY_SPACES)]


def _unstaged(path: Sequence[Any]) -> Path:
    """PotER moves the env's observation under the key "observation"."""
    return tuple(path[1:] if path and path[0] == "observation" else path)


def _as_stored(path: Path, leaf: gym.Space[Any], reading: Mapping[str, Any]) -> Part:
    part, kind, shape = Part.from_reading(path, leaf, reading), reading["kind"], tuple(reading["shape"])
    if kind == "vector" and not part.planar:
        possible = True
    elif kind == "categories":
        possible = isinstance(leaf, gym.spaces.Discrete | gym.spaces.MultiDiscrete)
    else:
        possible = 2 <= len(leaf.shape or ()) <= 4
    if not possible or part.shape != shape:
        raise InputError(
            f"The observation{part.label} was stored as a {kind} of shape {shape}, which does not fit {leaf}."
        )
    if "values" in reading and reading["values"] != (values := values_of(part)["values"]):
        raise InputError(
            f"The observation{part.label} was stored with the values {reading['values']}, but here has "
            f"{values}, so they would be misread. Give both envs the same bounds, wide enough for either."
        )
    return part


def _check_order(stored: Sequence[Sequence[Any]], paths: Sequence[Path]) -> None:
    """Networks know parts by their places. A lone part may have any name, and PotER adds its stage last."""
    theirs, ours = [tuple(path) for path in stored], list(paths)
    if len(theirs) > len(ours) and theirs[-1] == ("stage",):
        theirs = [_unstaged(path) for path in theirs[:-1]]
    elif len(ours) > len(theirs) and ours[-1] == ("stage",):
        ours = [_unstaged(path) for path in ours[:-1]]
    if theirs != ours and max(len(theirs), len(ours)) > 1:
        there, here = (", ".join(map(label_of, each)) or "one array" for each in (theirs, ours))
        raise InputError(
            f"The observation was stored with the parts {there}, but here has {here}. Declare the same keys "
            "in the same order, as in Dict([(key, space), ...])."
        )


def _choose(path: Path, space: Any, symbolic: bool | None) -> Part:
    if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        return _categories(path, space)
    if isinstance(space, gym.spaces.MultiBinary):
        planes = len(space.shape) in (3, 4) and min(picture_shape(space.shape)[1:]) >= SMALLEST_MAP_SIDE
        if planes and symbolic is not False:
            return _grid(path, space)
        return Part(path, space, "vector", np.float32, normalise=True)
    integer = space.dtype.kind in "biu"
    wide = max(map(abs, bounds(space))) > 2**24 if integer and space.low.size else space.dtype.itemsize > 4
    floats = np.float64 if wide else np.float32
    if not 2 <= len(space.shape) <= 4:
        return Part(path, space, "vector", floats, normalise=True)

    channels, height, width = picture_shape(space.shape)
    low, high = bounds(space)
    like_pixels = low == 0 and high in (1, 255)
    unit = high if like_pixels else 1.0
    if integer and high - low < MOST_SYMBOLS and (_is_map(space) if symbolic is None else symbolic):
        return _grid(path, space, unit if channels == 1 else 1.0)
    if min(height, width) < SMALLEST_PICTURE_SIDE or (len(space.shape) == 2 and not like_pixels):
        return Part(path, space, "vector", floats, normalise=True)
    if integer and like_pixels:
        return Part(path, space, "picture", np.uint8, unit=255.0)
    if symbolic is None and height * width <= (LARGEST_TABLE if channels == 1 else LARGEST_GRID_SIDE**2):
        return Part(path, space, "vector", floats, normalise=True, unit=unit, planar=True)
    return Part(path, space, "picture", np.float32, normalise=True, unit=unit)


def _is_map(space: gym.spaces.Box) -> bool:
    """Whether the entries of an integer array are symbols, and not amounts."""
    channels, height, width = picture_shape(space.shape)
    low, high = bounds(space)
    if high - low < FEW_SYMBOLS:
        return True
    if (low, high) == (0, 255) and channels % 3 == 0:
        return max(height, width) <= LARGEST_GRID_SIDE
    if (low, high) == (0, 255) and (channels > 1 or min(height, width) > LARGEST_GRID_SIDE):
        return False
    return height * width <= LARGEST_TABLE and (height == width or min(height, width) >= SMALLEST_MAP_SIDE)


def _grid(path: Path, space: Any, unit: float = 1.0) -> Part:
    low, high = bounds(space)
    many, large = high - low > 255, math.prod(picture_shape(space.shape)[1:]) > LARGEST_GRID_SIDE**2
    dtype = np.int16 if many else np.uint8
    return Part(path, space, "grid", dtype, normalise=many, unit=unit, background=large)


def _categories(path: Path, space: Any) -> Part:
    sizes = np.asarray(space.nvec if isinstance(space, gym.spaces.MultiDiscrete) else space.n, np.float64)
    many = bool(sizes.sum() > MOST_ONE_HOT_CODES)
    if many and 2 <= sizes.ndim <= 4 and np.ptp(bounds(space)) < MOST_SYMBOLS:
        return _grid(path, space)
    return Part(path, space, "categories", np.int64 if sizes.max() > 2**31 else np.int32, digits=many)
