"""Format 1 of the loops, agents and strategies."""

from typing import Any


def from_format_1(checkpoint: dict[str, Any]) -> None:
    pass
