"""Choosing a device and moving arrays to it and back."""

import warnings

import numpy as np
import torch

from offtrail.core.errors import InputError
from offtrail.core.numeric import placed


def choose_device(name: str | torch.device) -> torch.device:
    """The device called `name`; "auto" is CUDA where there is one. "meta" holds shapes and no values.

    "cuda" gets its index now, since each thread has a current GPU of its own.
    """
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda", "meta"):
        raise InputError(f"Unknown device {name!r}. Valid values: auto, cpu, cuda, cuda:N.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"PyTorch finds no device {str(name)!r} on this machine. Use 'cpu' or 'auto'.")
    if device == torch.device("cuda") and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return device


def to_tensor(array: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    """A tensor for reading only. On the CPU it shares the array's memory, and a GPU is not waited for."""
    if isinstance(array, torch.Tensor):
        return array.to(device)
    if array.flags.writeable:
        tensor = torch.from_numpy(array)
    else:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else placed(tensor, device)


def to_array(values: torch.Tensor | np.ndarray) -> np.ndarray:
    """The values as a contiguous array on the host."""
    return np.ascontiguousarray(values.numpy(force=True) if isinstance(values, torch.Tensor) else values)
