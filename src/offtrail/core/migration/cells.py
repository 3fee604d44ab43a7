"""Format 2 of automatic cells and of the statistics from which Frontier finds noise and clocks."""

from collections.abc import Iterator
from typing import Any

import numpy as np


def upgrade_bins(state: Any) -> None:
    """Bins never grew, so they did not list their continuous entries. `state` is changed in place."""
    for bins in _holding(state, "region_widths"):
        bins.setdefault("continuous", np.zeros(0, np.int64))


def upgrade_statistics(state: Any) -> None:
    """They had no sums for paces or labels, and kept only the sign of the last change."""
    for tiles in _holding(state, "categorical"):
        if "last_signs" in (sums := tiles.get("statistics", {})):
            features, size = sums["by_change"].shape
            sums["last"] = np.pad(sums.pop("last_signs"), ((0, 0), (0, 0), (0, features)))
            sums["pace_features"] = np.zeros((2, 2 * features))
            sums["by_pace"] = np.zeros((2 * features + 1, size))
            sums["by_context"] = np.zeros((np.count_nonzero(tiles["categorical"]), 510, 2))


def _holding(state: Any, key: str) -> Iterator[dict[str, Any]]:
    """The dicts within `state` that have this key."""
    if isinstance(state, dict):
        if key in state:
            yield state
        for child in state.values():
            yield from _holding(child, key)
