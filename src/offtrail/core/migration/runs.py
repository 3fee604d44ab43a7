"""Format 1 of the trainer's record and the episodes."""

from typing import Any


def from_format_1(checkpoint: dict[str, Any]) -> None:
    pass
