"""Experience as a method sees it: the real transitions in one flat list, over their distinct states."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import torch

from offtrail.core.transitions import Step
from offtrail.kernels.hashing import distinct, hash_rows
from offtrail.nets.devices import to_tensor

Merge = Literal["states", "transitions"]
PIECE = 4096
TINY = 4096  # bytes of observations on which it is quicker to repeat work than to look it up


class Table:
    """Distinct packed observations, with their keys and the outputs of frozen networks on them."""

    def __init__(self, rows: np.ndarray, keys: np.ndarray) -> None:
        self.rows, self.keys = rows, keys
        self.tiny = rows.nbytes <= TINY
        self.outputs: dict[object, tuple[torch.Tensor, np.ndarray]] = {}
        self.on_device: torch.Tensor | None = None


@dataclass(slots=True)
class States:
    """A list of observations, as places in a table. Encoders take it."""

    table: Table
    index: np.ndarray
    unique: bool = False  # known to hold no state twice
    read_by: Any = None  # what last turned it into `tensors`, which the next encoder may reuse
    tensors: Any = None

    @classmethod
    def of(cls, *blocks: np.ndarray) -> list["States"]:
        """Blocks of packed rows [n, width] as lists over one table, which holds its own copy of them."""
        keys = np.concatenate([hash_rows(block) for block in blocks])
        first, inverse = distinct(keys)
        rows = np.empty((len(first), blocks[0].shape[1]), np.uint8)
        table, lists, start, low = Table(rows, keys[first]), [], 0, 0
        for block in blocks:
            stop = start + len(block)
            high = int(first.searchsorted(stop))
            block.take(first[low:high] - start, 0, rows[low:high], "clip")
            lists.append(cls(table, inverse[start:stop]))
            start, low = stop, high
        return lists

    @property
    def keys(self) -> np.ndarray:
        """An int64 for each observation, equal for equal observations."""
        return self.table.keys[self.index]

    @property
    def rows(self) -> np.ndarray:
        return self.table.rows.take(self.index, 0)

    def on(self, device: torch.device) -> torch.Tensor:
        """The rows as a tensor. A table crosses to a GPU once, as uint8."""
        if device.type == "cpu":
            return torch.from_numpy(self.rows)
        if self.table.on_device is None:
            self.table.on_device = to_tensor(self.table.rows, device)
        return self.table.on_device.index_select(0, to_tensor(self.index, device))

    def once(self, function: Callable[["States"], torch.Tensor]) -> torch.Tensor:
        """`function` of the list, worked out for its distinct states only."""
        if not self.unique and not (self.table.tiny and len(self) <= len(self.table.keys)):
            first, inverse = distinct(self.index)
            values = function(States(self.table, self.index[first], unique=True))
            return (
                values
                if len(first) == len(inverse)
                else values.index_select(0, to_tensor(inverse, values.device))
            )
        return function(self)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, chosen: Any) -> "States":
        return States(self.table, self.index[chosen])


@dataclass(slots=True, eq=False)
class Batch:
    """n real transitions. Those of `compute` are in order of time, then of env.

    Attributes:
        observations: The states acted in.
        next_observations: The states reached.
        actions: [n, width]: a Box's entries, or choices counted from 0.
        rewards: [n], the task's own.
        step: [n], each transition's place in time.
        env: [n], and its env.
        starts: [n], whether it is the first of its episode; set by `compute` only.
        episode: [n], a number that no other episode has; set by `compute` only.
        extra: More columns, for a method that trains on experience of its own.
        packed: The samples [time, env, ...] that it was read from.
    """

    observations: States
    next_observations: States
    actions: np.ndarray
    rewards: np.ndarray
    step: np.ndarray
    env: np.ndarray
    packed: Step
    starts: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    episode: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    extra: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, packed: Step) -> "Batch":
        step, env = np.ascontiguousarray(packed.valid.nonzero())
        real = slice(None) if len(step) == packed.valid.size else packed.valid.ravel()
        before, after, actions = (
            rows.reshape(-1, rows.shape[-1])[real]
            for rows in (packed.observations, packed.next_observations, packed.actions)
        )
        reached, left = States.of(after, before)
        return cls(left, reached, actions, packed.rewards.reshape(-1)[real], step, env, packed)

    @property
    def num_envs(self) -> int:
        return self.packed.valid.shape[1]

    def __len__(self) -> int:
        return len(self.step)

    def __getitem__(self, chosen: Any) -> "Batch":
        """Some of the transitions. The result is no longer whole episodes, so it has no `starts`."""
        return Batch(
            self.observations[chosen], self.next_observations[chosen], self.actions[chosen],
            self.rewards[chosen], self.step[chosen], self.env[chosen], self.packed,
            extra={name: column[chosen] for name, column in self.extra.items()},
        )  # fmt: skip

    def between(self, observations: States, next_observations: States, **columns: Any) -> "Batch":
        """A batch of the same length with other experience in it."""
        return replace(self, observations=observations, next_observations=next_observations, **columns)

    def distinct(self, merge: Merge) -> tuple[np.ndarray, np.ndarray]:
        """`first` and `inverse` over equal states reached, or over equal (state, action, state reached)."""
        if merge == "states":
            return distinct(self.next_observations.index)
        columns = self.observations.index[:, None], self.next_observations.index[:, None], self.actions
        rows = np.concatenate([np.ascontiguousarray(column).view(np.uint8) for column in columns], 1)
        return distinct(hash_rows(rows))

    def once(self, function: Callable[["Batch"], torch.Tensor]) -> torch.Tensor:
        """`function` of the batch, worked out for its distinct transitions only, a piece at a time."""
        first, inverse = self.distinct("transitions")
        by_env = np.argsort(self.env[first], kind="stable")  # so that a piece's steps share their states
        pieces = np.array_split(first[by_env], -(-len(first) // PIECE))
        values = torch.cat([function(self[piece]) for piece in pieces])
        return values.index_select(0, to_tensor(np.argsort(by_env)[inverse], values.device))

    def spread(self, values: np.ndarray) -> np.ndarray:
        """[n] -> [time, env], with 0 on filler rows."""
        grid = np.zeros(self.packed.valid.shape, values.dtype)
        grid[self.packed.valid] = values
        return grid
