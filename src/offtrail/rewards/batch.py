"""Experience as a method sees it: one flat list of transitions over a table of states.

On the host a batch holds NumPy arrays, filler rows are left out, and the table holds each state once. On a
device it holds tensors of fixed shapes: filler rows stay and are masked, and repeated states are not sought.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import torch

from offtrail.core.numeric import Array, Scalar, arange, cast, device_of, namespace, placed, total
from offtrail.core.transitions import Step
from offtrail.kernels.hashing import distinct, hash_rows
from offtrail.kernels.row_keys import WIDEST, row_keys
from offtrail.nets.devices import to_tensor
from offtrail.rewards.faults import Fault

Merge = Literal["states", "transitions"]
PIECE = 4096
TINY = 4096  # bytes of observations on which it is quicker to repeat work than to look it up
_NO_STARTS, _NO_EPISODES = np.zeros(0, bool), np.zeros(0, np.int64)


class StateTable:
    """Packed observations, with their keys and the outputs of frozen networks on them."""

    def __init__(self, rows: Array, keys: Array | None = None) -> None:
        self.rows, self._keys = rows, keys
        self.widest: float = WIDEST
        self.on_host = isinstance(rows, np.ndarray)
        self.tiny = rows.nbytes <= TINY
        self.outputs: dict[object, tuple[torch.Tensor, np.ndarray]] = {}
        self.uploaded: torch.Tensor | None = None

    @property
    def keys(self) -> Array:
        if self._keys is None:
            self._keys = row_keys(self.rows, widest=self.widest)
        return self._keys

    def key_as(self, widest: float) -> None:
        """Make keys with another setting of `row_keys`."""
        if widest != self.widest:
            self.widest, self._keys = widest, None


@dataclass(slots=True)
class States:
    """A list of observations, as places in a table. Encoders take it."""

    table: StateTable
    index: Array
    unique: bool = False  # known to hold no state twice

    @classmethod
    def of(cls, *blocks: Array) -> list["States"]:
        """Equally long blocks of packed rows as lists over one table, which holds its own copy of them."""
        count = len(blocks[0])
        if not isinstance(blocks[0], np.ndarray):
            table = StateTable(torch.cat(blocks))
            inverse = arange(len(table.rows), table.rows)
        elif blocks[0].nbytes <= 16 * TINY:
            rows = np.concatenate(blocks)
            first, inverse = distinct(keys := row_keys(rows))
            table = (
                StateTable(rows, keys) if len(first) == len(rows) else StateTable(rows[first], keys[first])
            )
        else:  # only the distinct rows are copied
            first, inverse = distinct(keys := np.concatenate([row_keys(block) for block in blocks]))
            table = StateTable(np.empty((len(first), blocks[0].shape[1]), np.uint8), keys[first])
            for i, block in enumerate(blocks):
                own = slice(*first.searchsorted([i * count, (i + 1) * count]))
                block.take(first[own] - i * count, 0, table.rows[own], "clip")
        return [cls(table, inverse[i * count : (i + 1) * count]) for i in range(len(blocks))]

    def join(self, *others: "States") -> "States":
        """This list followed by others over the same table."""
        return States(self.table, namespace(self.index).concatenate([self.index, *(x.index for x in others)]))

    @property
    def keys(self) -> Array:
        """An int64 for each observation, equal for equal observations."""
        return self.table.keys[self.index]

    @property
    def rows(self) -> Array:
        rows = self.table.rows
        return rows.take(self.index, 0) if self.table.on_host else rows.index_select(0, self.index)

    def on(self, device: torch.device) -> torch.Tensor:
        """The rows as a tensor. A table on the host crosses to a GPU once, as uint8."""
        if device.type == "cpu" or not self.table.on_host:
            return to_tensor(self.rows, device)
        if self.table.uploaded is None:
            self.table.uploaded = to_tensor(self.table.rows, device)
        return self.table.uploaded.index_select(0, to_tensor(self.index, device))

    def once(self, function: Callable[["States"], torch.Tensor]) -> torch.Tensor:
        """`function` of the list; on the host, worked out for its distinct states only."""
        table = self.table
        if self.unique or not table.on_host or (table.tiny and len(self.index) <= len(table.rows)):
            return function(self)
        first, inverse = distinct(self.index)
        values = function(States(table, self.index[first], unique=True))
        return (
            values
            if len(first) == len(inverse)
            else values.index_select(0, to_tensor(inverse, values.device))
        )

    def in_pieces(self, function: Callable[["States"], torch.Tensor], size: int) -> torch.Tensor:
        """`function` of the list; without gradients, of `size` states at a time."""
        if len(self.index) <= size or torch.is_grad_enabled():
            return function(self)
        first = function(self[:size])
        values = first.new_empty(len(self), *first.shape[1:])
        values[:size] = first
        for start in range(size, len(self), size):
            values[start : start + size] = function(self[start : start + size])
        return values

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, chosen: Any) -> "States":
        return States(self.table, self.index[chosen], self.unique and isinstance(chosen, slice))


@dataclass(slots=True, eq=False)
class Batch:
    """n transitions. Those of `compute` are in order of time, then of env.

    A reward gets NumPy arrays of the real transitions, unless it `takes_tensors` and is on a device.

    Attributes:
        observations: The states acted in.
        next_observations: The states reached.
        actions: [n, width]: a Box's entries, or choices counted from 0.
        rewards: [n], the task's own.
        step: [n], each transition's place in time.
        env: [n], and its env.
        packed: The samples [time, env, ...] that it was read from.
        valid: With tensors, [n], false for filler rows. None if there are none.
        most: There are at most this many real transitions.
        starts: [n], whether it is the first of its episode; set by `compute` only.
        episode: [n], a number that no other episode has; set by `compute` only.
        longest: No episode in it has more steps than this; set by `compute` for tensors only.
        extra: More columns, for a method that trains on experience of its own.
    """

    observations: States
    next_observations: States
    actions: Array
    rewards: Array
    step: Array
    env: Array
    packed: Step
    valid: Any = None
    most: int = 0
    starts: Array = field(default_factory=lambda: _NO_STARTS)
    episode: Array = field(default_factory=lambda: _NO_EPISODES)
    longest: int = 0
    extra: dict[str, Any] = field(default_factory=dict)
    faults: list[Fault] | None = None  # what a device found wrong; None once it needs no check
    fetched: list[np.ndarray] | None = None  # the `outcomes`, once a check has brought them to the host
    observer: Any = None  # what `observe` applied to the samples
    source: Step | None = None  # the samples before that
    views: dict[Any, "Batch"] = field(default_factory=dict)  # the same samples, as other rewards read them

    @classmethod
    def of(cls, packed: Step) -> "Batch":
        """The batch of packed samples [time, env, ...], which are all arrays or all tensors."""
        steps, envs = packed.valid.shape
        columns = packed.observations, packed.next_observations, packed.actions
        before, after, actions = (rows.reshape(steps * envs, -1) for rows in columns)
        rewards, valid = packed.rewards.reshape(-1), None
        if isinstance(packed.valid, np.ndarray):
            step, env = packed.valid.nonzero()
            step, env = step.copy(), env.copy()  # so that they are contiguous
            if len(step) < len(rewards):
                before, after, actions, rewards = (
                    x[packed.valid.ravel()] for x in (before, after, actions, rewards)
                )
        else:
            places, valid = arange(len(rewards), rewards), packed.valid.reshape(-1)
            step, env = places // envs, places % envs
        reached, left = States.of(after, before)
        faults: list[Fault] | None = None if valid is None else []
        return cls(left, reached, actions, rewards, step, env, packed, valid, len(step), faults=faults)

    @property
    def num_envs(self) -> int:
        return self.packed.valid.shape[1]

    @property
    def on_device(self) -> bool:
        """Whether it holds tensors."""
        return not self.observations.table.on_host

    @property
    def count(self) -> Scalar:
        """The number of real transitions."""
        return len(self.step) if self.valid is None else total(self.valid)

    @property
    def outcomes(self) -> list[Array]:
        """The rewards, the episodes' ends and `valid` [time, env]; on the host if a check has read them."""
        return self.fetched or [cast(self.packed.rewards, "float64"), self.packed.ends, self.packed.valid]

    @property
    def first_step(self) -> Array:
        """[n]: true for the real transitions of the earliest vector step that has any."""
        if self.valid is None:
            return self.step == self.step.min()
        return self.valid & (self.step == self.step.where(self.valid, len(self.packed.valid)).min())

    def __len__(self) -> int:
        return len(self.step)

    def __getitem__(self, chosen: Any) -> "Batch":
        """Some of the transitions. The result is no longer whole episodes, so it has no `starts`."""
        step = self.step[chosen]
        return Batch(
            self.observations[chosen], self.next_observations[chosen], self.actions[chosen],
            self.rewards[chosen], step, self.env[chosen], self.packed,
            None if self.valid is None else self.valid[chosen], min(self.most, len(step)),
            extra={name: column[chosen] for name, column in self.extra.items()},
        )  # fmt: skip

    def array(self, values: Array) -> Array:
        """An array or a tensor as what this batch holds."""
        if (device := device_of(self.step)) is None:
            return np.ascontiguousarray(placed(values, None))
        return placed(values, device)

    def between(self, observations: States, next_observations: States, **columns: Any) -> "Batch":
        """A batch of the same length with other experience in it, all of it real."""
        return replace(
            self, observations=observations, next_observations=next_observations, valid=None, **columns
        )

    def distinct(self, merge: Merge) -> tuple[np.ndarray, np.ndarray]:
        """On the host: `first` and `inverse` over equal states reached, or over equal transitions."""
        if merge == "states":
            return distinct(self.next_observations.index)
        columns = self.observations.index[:, None], self.next_observations.index[:, None], self.actions
        rows = np.concatenate([np.ascontiguousarray(column).view(np.uint8) for column in columns], 1)
        return distinct(hash_rows(rows))

    def once(self, function: Callable[["Batch"], torch.Tensor]) -> torch.Tensor:
        """`function` of the batch; on the host, for its distinct transitions only and a piece at a time."""
        if self.on_device or len(self) == 1:
            return function(self)
        first, inverse = self.distinct("transitions")
        values = torch.cat(
            [function(self[piece]) for piece in np.array_split(first, -(-len(first) // PIECE))]
        )
        return values.index_select(0, to_tensor(inverse, values.device))

    def only(self, mask: Array, function: Callable[["Batch"], Array], other: Array) -> Array:
        """`function` of the batch where `mask` [n] holds, and `other` elsewhere, which may be written to.

        On the host the rest is not worked out.
        """
        if self.on_device:
            return function(self).where(mask.view(-1, *[1] * (other.ndim - 1)), other)
        if len(places := mask.nonzero()[0]):
            other[places] = function(self if len(places) == len(self) else self[places])
        return other

    def spread(self, values: Array) -> Array:
        """[n, ...] -> [time, env, ...], with 0 on filler rows."""
        valid = self.packed.valid
        shape = *valid.shape, *values.shape[1:]
        if self.valid is not None:
            return values.masked_fill(~self.valid.view(-1, *[1] * (values.ndim - 1)), 0).reshape(shape)
        if len(values) == valid.size:
            return values.reshape(shape)
        grid = namespace(values).zeros(shape, dtype=values.dtype, device=values.device)
        grid[self.step, self.env] = values
        return grid

    def gather(self, grid: Array) -> Array:
        """[time, env, ...] -> [n, ...], the inverse of `spread`."""
        flat = grid.reshape(-1, *grid.shape[2:])
        return flat if len(flat) == len(self) else grid[self.step, self.env]

    def interleave(self, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        """Two tensors [n, ...] -> [env, 2 time, ...], taking from each in turn."""
        return torch.stack(
            [x.unflatten(0, self.packed.valid.shape).transpose(0, 1) for x in (first, second)], 2
        ).flatten(1, 2)
