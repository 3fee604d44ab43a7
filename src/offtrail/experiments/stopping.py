"""Turning Ctrl-C and SIGTERM into a request to stop at the next point where a run can be saved."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from offtrail.core.signals import catching


class Interrupted(BaseException):
    """The run was asked to stop, and is saved. Like `KeyboardInterrupt`, it passes `except Exception`."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


@contextmanager
def stop_requests() -> Iterator[list[int]]:
    """A list that gains the number of each signal. A second Ctrl-C stops at once."""
    received: list[int] = []

    def note(number: int, frame: Any) -> None:
        if number == signal.SIGINT and signal.SIGINT in received:
            raise KeyboardInterrupt
        received.append(number)

    with catching(note):
        yield received
