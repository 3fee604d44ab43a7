"""Any action as one row of numbers."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from offtrail.core.arrays import as_array, categories, check_shape, finite_floats
from offtrail.core.errors import InputError


class ActionCodec:
    """Packs actions into rows of `width` numbers: float32 for a Box, else int64 choices counted from 0.

    Attributes:
        continuous: Whether the space is a Box.
        sizes: The number of choices of each discrete entry; empty for a Box.
        features: The length of an action as a network's input: one-hot choices, or the Box's entries.
    """

    def __init__(self, space: gym.Space[Any]) -> None:
        self.space = space
        self.shape = tuple(space.shape or ())
        self.width = math.prod(self.shape)
        self.continuous = isinstance(space, gym.spaces.Box)
        self.dtype: type = np.float32 if self.continuous else np.int64
        self._start = np.ravel(getattr(space, "start", 0))
        self.sizes: list[int]
        match space:
            case gym.spaces.Box():
                self.sizes = []
            case gym.spaces.Discrete():
                self.sizes = [int(space.n)]
            case gym.spaces.MultiDiscrete():
                self.sizes = space.nvec.ravel().tolist()
            case gym.spaces.MultiBinary():
                self.sizes = [2] * self.width
            case _:
                raise InputError(
                    f"Actions of type {type(space).__name__} are not supported. Wrap the env so that it "
                    "takes Discrete, Box, MultiDiscrete or MultiBinary actions."
                )
        self.features = self.width if self.continuous else sum(self.sizes)

    def pack(self, actions: Any, lead: tuple[int, ...], name: str = "actions") -> np.ndarray:
        """Actions with the leading shape `lead`, checked, as a new array [*lead, width]."""
        array = as_array(actions, name)
        if array.shape != (*lead, self.width):
            check_shape(array, lead + self.shape, name)
        array = array.reshape(*lead, self.width)
        if self.continuous:
            return finite_floats(array, lead, name)
        return categories(array, self._start, np.array(self.sizes), lead, name)

    def unpack(self, rows: np.ndarray) -> np.ndarray:
        """The rows as actions that the env takes, clipped to a Box's bounds."""
        shape = rows.shape[:-1] + self.shape
        if isinstance(self.space, gym.spaces.Box):
            rows = np.clip(rows, self.space.low.ravel(), self.space.high.ravel())
            rows = rows if np.dtype(self.space.dtype).kind == "f" else np.rint(rows)
        else:
            rows = rows + self._start
        return rows.reshape(shape).astype(self.space.dtype, copy=False)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Uniformly random rows; normal ones where a Box is unbounded."""
        if not isinstance(self.space, gym.spaces.Box):
            return rng.integers(self.sizes, size=(count, self.width))
        if not self.space.is_bounded():
            return rng.standard_normal((count, self.width), np.float32)
        rows = rng.uniform(self.space.low.ravel(), self.space.high.ravel(), (count, self.width))
        return rows.astype(np.float32)


def one_hot(actions: np.ndarray, sizes: list[int]) -> np.ndarray:
    """Packed choices [n, width] as float32 [n, sum(sizes)], their codes side by side."""
    codes = np.zeros((len(actions), sum(sizes)), np.float32)
    codes[np.arange(len(actions))[:, None], actions + np.cumsum([0, *sizes[:-1]])] = 1
    return codes
