"""The one way to save state.

A state is a tree of dicts, lists and tuples whose leaves are None, numbers, text, NumPy arrays and CPU
tensors. `snapshot` makes one and refuses all else, `restore` puts one back, and `encode` turns one into what
`torch.load(weights_only=True)` opens. Older formats are brought up to date in `core.migration`.

A snapshot leaves the types to the object that restores it. An env's state has no such object, so it is kept
as the bytes of `core.values.to_bytes`: they keep every type, their length is their size, and a checkpoint
writes long lists of them quickly and without a copy.
"""

import copy
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from offtrail.core.errors import InputError
from offtrail.core.values import from_bytes, to_bytes

# The keys under which an encoded state holds an array, a value as bytes, and the place of one set aside.
_ARRAY, _VALUE, _ASIDE = "numpy array", "python value", "value set aside"
FRESH = ...  # in a state, it leaves the attribute as a new object has it
_MANY_ITEMS, _MANY_BYTES = 1000, 2**16


def state_keys(*public: str, **renamed: str) -> dict[str, str]:
    """A table from stored key to attribute: `state_keys("network", entropy_boost="_boost")`.

    The keys are the stored format. When an attribute is renamed, its key stays.
    """
    return {name: name for name in public} | renamed


class Stateful:
    """Gives `state_dict` and `load_state_dict` for the attributes in `saved`, a table from `state_keys`."""

    saved: ClassVar[dict[str, str]] = {}

    def state_dict(self) -> dict[str, Any]:
        owner = type(self).__name__
        return {key: snapshot(getattr(self, name), f"{owner}.{name}") for key, name in self.saved.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for key, name in self.saved.items():
            setattr(self, name, restore(getattr(self, name), state[key]))


def snapshot(value: Any, name: str = "state") -> Any:
    """A copy of `value` as a state. An array of records becomes a dict of its fields.

    A `Stateful` is taken at its word, so that a large store can return views in place of copies.
    """
    if isinstance(value, Stateful):
        return value.state_dict()
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return value.item()
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    if isinstance(value, np.ndarray) and value.dtype.names:
        return {field: snapshot(value[field], name) for field in value.dtype.names}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return value.copy()
    if isinstance(value, np.random.Generator):
        return snapshot(value.bit_generator.state, name)
    if _is_torch(value, "Tensor"):
        return value.detach().to("cpu", copy=True)
    if _is_torch(value, "Generator"):
        return value.get_state()
    if hasattr(value, "state_dict") and not isinstance(value, type):
        return snapshot(value.state_dict(), name)
    if isinstance(value, Mapping):
        return {snapshot(key, name): snapshot(child, f"{name}[{key!r}]") for key, child in value.items()}
    if isinstance(value, list | tuple | set | deque):
        return (tuple if isinstance(value, tuple) else list)(snapshot(child, name) for child in value)
    raise InputError(
        f"{name} is a {type(value).__name__}, which cannot be saved. Keep state in numbers, text, arrays, "
        "tensors, lists and dicts, or in objects with state_dict and load_state_dict."
    )


def restore(current: Any, saved: Any) -> Any:
    """What an attribute becomes: `current` loaded in place where it can be, else `saved` in its type."""
    if saved is FRESH:
        return current
    if hasattr(current, "load_state_dict"):
        copies = isinstance(current, Stateful) or hasattr(current, "parameters")
        current.load_state_dict(saved if copies else copy.deepcopy(saved))
    elif isinstance(current, np.random.Generator):
        current.bit_generator.state = saved
    elif isinstance(current, np.ndarray) and current.dtype.names:
        current = np.zeros(len(saved[current.dtype.names[0]]), current.dtype)
        fill(current, saved)
    elif isinstance(current, np.ndarray) and saved is not None:
        return np.asarray(saved.cpu() if _is_torch(saved, "Tensor") else saved).copy()
    elif _is_torch(current, "Generator"):
        current.set_state(saved.cpu())
    elif _is_torch(current, "Tensor") and saved is not None:
        tensor = sys.modules["torch"].as_tensor(saved)
        if not isinstance(current, sys.modules["torch"].nn.Parameter):
            return tensor.to(current.device, copy=True)
        current.data.copy_(tensor)
    elif isinstance(current, dict) and isinstance(saved, Mapping):
        loaded = {key: restore(current.get(key), child) for key, child in saved.items()}
        current.clear()
        dict.update(current, loaded)
    elif isinstance(current, set | deque):
        current.clear()
        (current.update if isinstance(current, set) else current.extend)(copy.deepcopy(saved))
    elif isinstance(current, list | tuple) and isinstance(saved, list | tuple) and len(current) == len(saved):
        return getattr(current, "_make", type(saved))(map(restore, current, saved))
    else:
        return copy.deepcopy(saved)
    return current


def fill(array: np.ndarray, saved: Any) -> None:
    """Write the snapshot of an array, or of its first rows, into `array`."""
    for field in array.dtype.names or ():
        fill(array[field], saved[field])
    if not array.dtype.names:
        array[: len(saved)] = np.asarray(saved)


def encode(state: Any, aside: list[Any] | None = None) -> Any:
    """A state with its arrays as tagged tensors that share their memory, fit for `torch.save`.

    That is slow for many small values, and copies bytes. Long containers and bytes are moved to `aside`.
    """
    import torch

    container = isinstance(state, Mapping | list | tuple)
    many = _MANY_ITEMS if container else _MANY_BYTES if isinstance(state, bytes) else None
    if aside is not None and many and len(state) >= many:
        aside.append(state)
        return {_ASIDE: len(aside) - 1}
    if isinstance(state, np.ndarray) and state.dtype.char in "?bBhHiIlLqQefd" and state.dtype.isnative:
        shareable = state.flags.c_contiguous and state.flags.writeable
        return {_ARRAY: torch.from_numpy(state if shareable else state.copy())}
    if isinstance(state, torch.Tensor):
        return state.detach().cpu()
    if container and (not isinstance(state, Mapping) or all(map(_is_plain, state))):
        return _map(lambda child: encode(child, aside), state)
    if isinstance(state, np.generic) and state.dtype.kind in "biufU":
        state = state.item()
    return state if _is_plain(state) else {_VALUE: to_bytes(state)}


def decode(state: Any, aside: Sequence[Any] = ()) -> Any:
    """The inverse of `encode`. A state that is not encoded passes unchanged."""
    if isinstance(state, dict) and len(state) == 1:
        if _ARRAY in state:
            return state[_ARRAY].cpu().numpy()
        if _VALUE in state:
            return from_bytes(state[_VALUE])
        if _ASIDE in state:
            return aside[state[_ASIDE]]
    container = isinstance(state, Mapping | list | tuple)
    return _map(lambda child: decode(child, aside), state) if container else state


def _is_plain(value: Any) -> bool:
    """Whether `torch.load(weights_only=True)` reads this leaf or key back."""
    if type(value) is tuple:
        return all(map(_is_plain, value))
    if type(value) is int:
        return value.bit_length() < 2000
    return value is None or type(value) in (bool, float, str) or (type(value) is bytes and len(value) > 0)


def _map(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: function(child) for key, child in tree.items()}
    return (list if isinstance(tree, list) else tuple)(map(function, tree))


def _is_torch(value: Any, kind: str) -> bool:
    """Without importing PyTorch: if it is not loaded, nothing is of its types."""
    return "torch" in sys.modules and isinstance(value, getattr(sys.modules["torch"], kind))
