"""Arithmetic that is written once for NumPy arrays and for tensors, and reads no value from a device.

`namespace` gives the array API standard's functions for either. The rest is what the standard lacks: moving
between the two, and scalars, which are Python numbers on the host and tensors of no axes on a device.
"""

import math
from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_torch_array

from offtrail.core.state import Stateful, snapshot

Array = Any  # a NumPy array or a tensor
Scalar = Any  # a number or a tensor of no axes
_NUMBERS = (float, int, np.generic)


def is_tensor(value: Any) -> Any:
    """Whether it is a tensor, found without importing PyTorch. The common case, an array, is asked first."""
    return type(value) is not np.ndarray and is_torch_array(value)


def namespace(values: Any) -> Any:
    """The standard's functions for `values`. NumPy's own are standard, and quicker than their wrappers."""
    return array_namespace(values) if is_tensor(values) else np


def device_of(value: Any) -> Any:
    """A tensor's device, or None for what NumPy holds."""
    return value.device if is_tensor(value) else None


def placed(values: Any, device: Any) -> Array:
    """The values as a tensor on `device`, or as an array if that is None. Only the latter waits for a GPU."""
    if device is None:
        return values.numpy(force=True) if is_tensor(values) else values
    if not is_tensor(values):
        import torch

        values = torch.from_numpy(np.require(values, requirements=["C", "W"]))
    if device.type == "cuda" and values.is_cpu and values.is_pinned():
        values = values.clone()  # the GPU would read pinned memory later, when its owner may have reused it
    return values.to(device, non_blocking=device.type != "cpu")


def like(values: Any, other: Array) -> Array:
    """The values where `other` is, and of its kind."""
    return placed(values, device_of(other))


def cast(values: Array, dtype: str) -> Array:
    """The values as "float64", "int64" and so on; a copy only if they are something else."""
    if not is_tensor(values):
        return values.astype(dtype, copy=False)  # a fifth of the time of `np.astype` on a few entries
    xp = namespace(values)
    return xp.astype(values, getattr(xp, dtype), copy=False)


def zeros(shape: int | tuple[int, ...], other: Array, dtype: str = "float64") -> Array:
    """Zeros where `other` is."""
    xp = namespace(other)
    return xp.zeros(shape, dtype=getattr(xp, dtype), device=other.device)


def arange(stop: int, other: Array) -> Array:
    """0, 1 ... stop - 1 where `other` is."""
    return namespace(other).arange(stop, device=other.device)


def where(condition: Any, a: Any, b: Any) -> Any:
    """`a` where the condition holds, else `b`. Use it in place of an `if` on a value."""
    if isinstance(condition, bool | np.bool_):
        return a if condition else b
    xp = namespace(condition)
    if xp is not np and isinstance(a, float) and not is_tensor(b):  # two numbers would give float32
        a = xp.full((), a, dtype=xp.float64, device=condition.device)
    return xp.where(condition, a, b)


def maximum(a: Any, b: Any) -> Any:
    """The larger of two arrays or scalars. The standard's would upload a number, and wait for that."""
    if isinstance(a, _NUMBERS) and isinstance(b, _NUMBERS):
        return max(a, b)  # type: ignore[type-var]
    if is_tensor(a) or is_tensor(b):
        return a.clamp(min=b) if is_tensor(a) else b.clamp(min=a)
    return np.maximum(a, b)


def minimum(a: Any, b: Any) -> Any:
    """The smaller of two arrays or scalars, entry by entry."""
    return -maximum(-a, -b)


def exp(values: Any) -> Any:
    return math.exp(values) if isinstance(values, float | int) else namespace(values).exp(values)


def total(values: Array) -> Scalar:
    """The sum of all entries: a Python number on the host, else float64, also for a count."""
    if is_tensor(values):
        return values.sum(dtype=namespace(values).float64)
    return int(np.count_nonzero(values)) if values.dtype == bool else values.sum().item()


def add_at(array: Array, places: Array, amount: float) -> None:
    """Add to the array at each of `places`, once for each time that it is named."""
    if is_tensor(array):
        array.index_add_(0, places, array.new_full(places.shape, amount))
    else:
        np.add.at(array, places, amount)


def padded(array: Array, size: int, axis: int = 0) -> Array:
    """A copy that is `size` long on `axis`, with zeros at the end."""
    shape = (*array.shape[:axis], size, *array.shape[axis + 1 :])
    longer = namespace(array).zeros(shape, dtype=array.dtype, device=array.device)
    longer[(slice(None),) * axis + (slice(array.shape[axis]),)] = array
    return longer


class Portable(Stateful):
    """State whose arrays follow the data: NumPy arrays on the host, tensors on a device.

    Call `follow` before using them. They are saved as NumPy arrays and numbers, and load onto the host.
    """

    _device: Any = None

    def follow(self, data: Array) -> None:
        """Move the saved attributes to where `data` is."""
        if (device := device_of(data)) != self._device:
            self.move(device)

    def move(self, device: Any) -> None:
        self._device = device
        for name in self.saved.values():
            setattr(self, name, _moved(getattr(self, name), device))

    def state_dict(self) -> dict[str, Any]:
        values = {key: getattr(self, name) for key, name in self.saved.items()}
        return snapshot({k: v if isinstance(v, Portable) else _moved(v, None) for k, v in values.items()})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.move(None)
        super().load_state_dict(state)


def _moved(value: Any, device: Any) -> Any:
    if isinstance(value, Portable):
        value.move(device)
    elif isinstance(value, dict):
        return {key: _moved(child, device) for key, child in value.items()}
    elif is_tensor(value) or isinstance(value, np.ndarray):
        return value.item() if device is None and not value.ndim else placed(value, device)
    return value
