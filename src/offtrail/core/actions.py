"""Any action as one row of numbers."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from offtrail.core.arrays import as_array, categories, check_all, check_shape, finite_floats
from offtrail.core.errors import InputError

MOST_FEATURES = 2**16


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
        self._firsts = np.cumsum([0, *self.sizes[:-1]])  # where each entry's choices begin in a mask

    def bounds(self) -> np.ndarray:
        """A Box's lows and highs [2, width]. Where an env gives the largest float, they are infinite."""
        sides = np.array([np.ravel(getattr(self.space, side)) for side in ("low", "high")], np.float64)
        return np.where(abs(sides) < 1e30, sides, np.copysign(np.inf, sides))

    def check_size(self) -> None:
        """Refuse a space that is too large for a network, which has a weight vector for each choice."""
        if self.features > MOST_FEATURES:
            raise InputError(
                f"{self.space} has {self.features:,} choices, but networks take up to {MOST_FEATURES:,}. "
                "Split the action into several smaller choices with MultiDiscrete."
            )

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

    def sample(self, count: int, rng: np.random.Generator, masks: np.ndarray | None = None) -> np.ndarray:
        """Uniformly random rows, among those that `masks` allow; normal ones where a Box is unbounded."""
        if masks is not None:
            scores = np.where(masks, rng.random(masks.shape), -1)
            return np.stack([block.argmax(1) for block in np.split(scores, self._firsts[1:], 1)], 1)
        if not isinstance(self.space, gym.spaces.Box):
            return rng.integers(self.sizes, size=(count, self.width))
        if not self.space.is_bounded():
            return rng.standard_normal((count, self.width), np.float32)
        rows = rng.uniform(self.space.low.ravel(), self.space.high.ravel(), (count, self.width))
        return rows.astype(np.float32)

    def pack_masks(self, masks: Any, name: str = "action masks", count: int | None = None) -> np.ndarray:
        """Each env's mask as a new Boolean row [features], true for the legal choices.

        A mask is flat, or has an array for each entry of the action. None allows everything.
        """
        if not isinstance(masks, np.ndarray) or masks.dtype == object:
            rows = [np.ones(self.features) if mask is None else _flat(mask, name) for mask in masks]
        else:
            rows = masks.reshape(len(masks), math.prod(masks.shape[1:]))  # type: ignore[assignment]
        for size in {len(row) for row in rows} - {self.features}:
            raise InputError(f"{name} should have {self.features} entries for {self.space}, but has {size}.")
        array = as_array(rows, name).reshape(len(rows), self.features)
        check_shape(array, (len(rows) if count is None else count, self.features), name)
        legal = array.astype(bool)
        if array.dtype != bool:
            check_all(array == legal, (len(array),), name, "a value other than 0 (illegal) or 1 (legal)")
        return legal

    def playable(self, masks: np.ndarray) -> np.ndarray:
        """Whether each mask [n, features] leaves a choice for every entry of the action."""
        return np.asarray(np.logical_or.reduceat(masks, self._firsts, 1).all(1))

    def check_masks(self, masks: np.ndarray) -> None:
        if not (playable := self.playable(masks)).all():
            raise InputError(
                f"The action mask of env {playable.argmin()} leaves no legal action, though its episode "
                "goes on. End the episode there, or allow an action that does nothing."
            )

    def allows(self, actions: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Whether each of the packed actions [n, width] is legal under its mask [n, features]."""
        return np.asarray(np.take_along_axis(masks, actions + self._firsts, 1).all(1))


def _flat(mask: Any, name: str) -> np.ndarray:
    if isinstance(mask, tuple | list) and len(mask) and not np.isscalar(mask[0]):
        return np.concatenate([_flat(block, name) for block in mask])
    return as_array(mask, name).ravel()


def one_hot(actions: np.ndarray, sizes: list[int]) -> np.ndarray:
    """Packed choices [n, width] as float32 [n, sum(sizes)], their codes side by side."""
    codes = np.zeros((len(actions), sum(sizes)), np.float32)
    codes[np.arange(len(actions))[:, None], actions + np.cumsum([0, *sizes[:-1]])] = 1
    return codes
