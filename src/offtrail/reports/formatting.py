"""Numbers and users' text as they appear in tables, notes and figures."""

import math
import zlib
from collections.abc import Sequence
from typing import Any


def show(value: Any) -> str:
    """A setting's value, unrounded, so that two values never look the same."""
    if isinstance(value, str) and "\n" in value:  # the text of a maze
        return f"text {zlib.crc32(value.encode()):08x}"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "unset" if value is None else str(value)


def number(value: float) -> str:
    """A measurement, to about three digits: 0.953, 41.2, 6,577, 250k, 1.25M."""
    if not math.isfinite(value):
        return "unsolved" if math.isinf(value) else "-"
    if abs(value) >= 999_500:
        return f"{value / 1e6:.3g}M" if abs(value) < 999.5e6 else f"{value / 1e6:,.0f}M"
    if abs(value) >= 10_000:
        return f"{value / 1e3:.3g}k"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 9) + 0.0:.3g}"


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few of `names`, and how many more there are."""
    return "; ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
