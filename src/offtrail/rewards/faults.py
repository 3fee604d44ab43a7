"""Faults that a device finds. Reading them means waiting for it, so they are read together."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from offtrail.core.arrays import check_all
from offtrail.core.errors import InputError, RunError


class Fault(NamedTuple):
    """Where the field `name` holds `what`. Without a name it is a failure of the run, and `what` says it."""

    name: str
    what: str
    bad: torch.Tensor  # [time, env], [env], or a single flag
    note: str = ""


def wait(faults: Sequence[Fault], numbers: Iterable[torch.Tensor] = ()) -> list[int] | None:
    """Wait for the device once, raise the first fault that it found, and give the values of `numbers`.

    The "meta" device holds no values, so there it gives None.
    """
    flags = [fault.bad.any() for fault in faults]
    if not (wanted := [*flags, *numbers]) or any(value.is_meta for value in wanted):
        return None
    values = torch.stack([value.to(wanted[0].device, torch.int64) for value in wanted]).tolist()
    for fault, found in zip(faults, values, strict=False):
        if found and not fault.name:
            raise RunError(fault.what)
        if found:
            try:
                check_all(np.asarray(~fault.bad.cpu()), tuple(fault.bad.shape), fault.name, fault.what)
            except InputError as error:
                raise InputError(f"{error} {fault.note}".strip()) from None
    return values[len(flags) :]


class Deferred:
    """Faults that wait for the next check. Those of one kind are merged, so that they take bounded room."""

    def __init__(self) -> None:
        self._faults: dict[tuple[object, ...], Fault] = {}

    def add(self, fault: Fault) -> None:
        key = fault.name, fault.what, fault.bad.shape, fault.bad.device
        earlier = self._faults.get(key)
        self._faults[key] = fault if earlier is None else fault._replace(bad=fault.bad | earlier.bad)

    def take(self) -> list[Fault]:
        faults, self._faults = list(self._faults.values()), {}
        return faults
