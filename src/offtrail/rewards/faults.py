"""What the host needs of a device: the faults that it found, and some values. They are read in one wait."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from offtrail.core.arrays import check_all
from offtrail.core.errors import InputError, RunError
from offtrail.core.numeric import Array, is_tensor


class Fault(NamedTuple):
    """Where the field `name` holds `what`. Without a name it is a failure of the run, and `what` says it."""

    name: str
    what: str
    bad: torch.Tensor  # [time, env], [env], or a single flag
    note: str = ""


def fetch(tensors: Sequence[torch.Tensor]) -> list[np.ndarray] | None:
    """Float64, int64 and Boolean tensors as arrays, in one wait. The "meta" device gives None."""
    if not tensors or any(x.is_meta for x in tensors):
        return None
    words = [(x.view(torch.int64) if x.is_floating_point() else x.long()).reshape(-1) for x in tensors]
    joined = torch.cat([x.to(words[0].device) for x in words]).numpy(force=True)
    pieces = np.split(joined, np.cumsum([len(x) for x in words])[:-1])
    arrays = []
    for x, piece in zip(tensors, pieces, strict=True):
        piece = piece.view(np.float64) if x.is_floating_point() else piece
        arrays.append((piece != 0 if x.dtype == torch.bool else piece).reshape(x.shape))
    return arrays


def wait(faults: Sequence[Fault], tensors: Sequence[torch.Tensor] = ()) -> list[np.ndarray] | None:
    """`fetch` the tensors, but raise the first fault that the device has found."""
    if (values := fetch([*(fault.bad.any() for fault in faults), *tensors])) is None:
        return None
    for fault, found in zip(faults, values, strict=False):
        if found and not fault.name:
            raise RunError(fault.what)
        if found:
            try:
                check_all(np.asarray(~fault.bad.cpu()), tuple(fault.bad.shape), fault.name, fault.what)
            except InputError as error:
                raise InputError(f"{error} {fault.note}".strip()) from None
    return values[len(faults) :]


class Deferred:
    """What waits for the next check: faults, merged so that they take bounded room, and calls on the host."""

    def __init__(self) -> None:
        self._faults: dict[tuple[object, ...], Fault] = {}
        self.calls: list[tuple[Callable[..., None], tuple[torch.Tensor, ...]]] = []

    def add(self, fault: Fault) -> None:
        key = fault.name, fault.what, fault.bad.shape, fault.bad.device
        earlier = self._faults.get(key)
        self._faults[key] = fault if earlier is None else fault._replace(bad=fault.bad | earlier.bad)

    def take(self) -> list[Fault]:
        faults, self._faults = list(self._faults.values()), {}
        return faults

    def call(self, function: Callable[..., None], *values: Array) -> None:
        """Give `function` the values as arrays: at once if they are, and else after the next wait."""
        if is_tensor(values[0]):
            self.calls.append((function, values))
        else:
            function(*values)
