"""Saving and restoring an object by naming the attributes that change."""

import copy
from typing import Any, ClassVar

import numpy as np


class Stateful:
    """Gives `state_dict` and `load_state_dict` for the attributes named in `saved`.

    An attribute may be plain data, an array, a tensor, a NumPy generator, None, or anything that
    has a `state_dict` itself. The state is a snapshot: later steps do not change it.
    """

    saved: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> dict[str, Any]:
        return {name: _snapshot(getattr(self, name)) for name in self.saved}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self.saved:
            current, value = getattr(self, name), state[name]
            if hasattr(current, "load_state_dict"):
                current.load_state_dict(value)
            elif isinstance(current, np.random.Generator):
                current.bit_generator.state = value
            elif isinstance(current, np.ndarray):
                setattr(self, name, np.asarray(value.cpu() if hasattr(value, "cpu") else value).copy())
            elif hasattr(current, "new_tensor"):
                setattr(self, name, value.to(current.device, copy=True))
            else:
                setattr(self, name, copy.deepcopy(value))


def _snapshot(value: Any) -> Any:
    if isinstance(value, Stateful):
        return value.state_dict()
    if hasattr(value, "state_dict"):
        state = value.state_dict()
        return copy.deepcopy(state) if hasattr(value, "parameters") else state  # a module's shares memory
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, np.generic):
        return value.item()
    return copy.deepcopy(value)
