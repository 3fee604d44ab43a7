"""Numbers that stay on their device until somebody reads them."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import repeat

import numpy as np
import torch

from offtrail.core.numeric import Array, Scalar, maximum, total
from offtrail.rewards.faults import fetch


def read(numbers: dict[str, Scalar]) -> dict[str, float]:
    """Turn the tensors among `numbers` into floats, in place, with one wait. "meta" tensors give NaN."""
    if tensors := {name: value for name, value in numbers.items() if isinstance(value, torch.Tensor)}:
        values = fetch([value.detach().double() for value in tensors.values()])
        numbers.update(
            zip(tensors, map(np.ndarray.item, values) if values else repeat(math.nan), strict=False)
        )
    return numbers


def mean(values: Array, count: Scalar) -> Scalar:
    """The mean over `count` real transitions, of values that are 0 for the others."""
    return total(values) / maximum(count, 1)


class Metrics:
    """The latest value of each metric. One that is given as a function is worked out only if it is read."""

    def __init__(self) -> None:
        self.floats: dict[str, float] = {}
        self.pending: dict[str, Scalar | Callable[[], Scalar]] = {}

    def get(self, name: str) -> Scalar | Callable[[], Scalar] | None:
        return self.pending.get(name, self.floats.get(name))

    def drop(self, name: str) -> None:
        self.pending.pop(name, None)
        self.floats.pop(name, None)

    def read(self) -> dict[str, float]:
        pending, self.pending = self.pending, {}
        self.floats.update(
            read({name: value() if callable(value) else value for name, value in pending.items()})
        )
        return self.floats


class LazyFloats(Mapping[str, float]):
    """A mapping to floats, which are read from the device when the first is asked for."""

    def __init__(self, numbers: dict[str, Scalar]) -> None:
        self.numbers = numbers

    def __getitem__(self, name: str) -> float:
        return read(self.numbers)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.numbers)

    def __len__(self) -> int:
        return len(self.numbers)

    def __repr__(self) -> str:
        return repr(read(self.numbers))


def unread(losses: Mapping[str, Scalar]) -> dict[str, Scalar]:
    """What `update` returned, without reading it."""
    return losses.numbers if isinstance(losses, LazyFloats) else dict(losses)
