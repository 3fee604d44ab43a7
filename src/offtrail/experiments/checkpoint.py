"""`checkpoint.pt`: tensors and plain data only, so that opening it runs no code."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from offtrail.core.errors import InputError
from offtrail.core.files import replace
from offtrail.experiments.folder import FORMAT, check_format
from offtrail.nets.devices import to_tensor

_ARRAY = "numpy array"
_CPU = torch.device("cpu")


def write_checkpoint(path: Path, state: Mapping[str, Any]) -> None:
    replace(path, lambda file: torch.save(_encode({"format": FORMAT, **state}), file))


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The saved state, on the CPU. Large arrays stay on the disk until they are used."""
    if not path.exists():
        raise InputError(f"{path.parent} has no {path.name}. `offtrail resume` starts the run again.")
    try:
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except Exception as error:
        raise InputError(f"{path} is cut short, damaged, or not a checkpoint of offtrail.") from error
    check_format(state, path)
    return _decode(state)


@contextmanager
def restoring(path: Path) -> Iterator[None]:
    """Report a state that does not fit what was built from the config as a mistake in the input."""
    try:
        yield
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{path} does not fit the config.toml beside it. Was one of them edited or replaced? "
            f"({type(error).__name__}: {str(error).splitlines()[0]})"
        ) from error


def _encode(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return {_ARRAY: to_tensor(value if value.flags.c_contiguous else value.copy(), _CPU)}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    return _map(_encode, value)


def _decode(value: Any) -> Any:
    if isinstance(value, dict) and _ARRAY in value:
        return value[_ARRAY].numpy()
    return _map(_decode, value)


def _map(function: Any, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: function(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(function(item) for item in value)
    return value
