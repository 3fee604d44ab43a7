"""Holding back small batches, for statistics that cost as much for one step as for many."""

from typing import Any

import numpy as np

from offtrail.core.state import Stateful, snapshot, state_keys

ROWS = 64


class Backlog(Stateful):
    """Copies of arrays [time, env, ...], until they have `ROWS` rows together."""

    saved = state_keys(held="_held")

    def __init__(self) -> None:
        self._held: list[tuple[Any, ...]] = []

    def __len__(self) -> int:
        return len(self._held)

    def hold(self, *arrays: Any) -> bool:
        """Keep the arrays if there is room. If not, the caller deals with `release()` and then with them."""
        first = arrays[0]
        if (
            not isinstance(first, np.ndarray)
            or (len(self._held) + 1) * first.shape[0] * first.shape[1] >= ROWS
        ):
            return False
        if self._held and self._held[0][0].shape != first.shape:
            return False
        self._held.append(tuple([None if array is None else array.copy() for array in arrays]))
        return True

    def release(self) -> list[Any]:
        """What was held, joined in time, or an empty list."""
        held, self._held = self._held, []
        return [None if parts[0] is None else np.concatenate(parts) for parts in zip(*held, strict=True)]

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._held = snapshot(state["held"])
