"""Format 1 of the networks and optimisers."""

from typing import Any


def from_format_1(checkpoint: dict[str, Any]) -> None:
    pass
