"""Numbers that stay on their device until somebody reads them."""

import math
from collections.abc import Iterator, Mapping

import torch

from offtrail.core.numeric import Scalar


def read(numbers: dict[str, Scalar]) -> dict[str, float]:
    """Turn the tensors among `numbers` into floats, in place, with one wait. "meta" tensors give NaN."""
    if tensors := {name: value for name, value in numbers.items() if isinstance(value, torch.Tensor)}:
        device = next(iter(tensors.values())).device
        values = torch.stack(
            [value.detach().to(device, torch.float64).reshape(()) for value in tensors.values()]
        )
        numbers.update(
            zip(tensors, [math.nan] * len(values) if values.is_meta else values.tolist(), strict=True)
        )
    return numbers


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
