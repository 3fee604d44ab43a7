"""Format 1 of PotER and the Q-table."""

from typing import Any


def from_format_1(checkpoint: dict[str, Any]) -> None:
    pass
