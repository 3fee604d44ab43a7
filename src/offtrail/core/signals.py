"""Catching Ctrl-C and SIGTERM in this process alone."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_forking = threading.local()
_before_catching: list[Any] = []  # SIGTERM's handler before each open `catching`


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


@contextmanager
def catching(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Handle both signals in a block of the main thread. An env can still end its children by SIGTERM.

    A program that it starts would inherit an ignored signal, and a fork would inherit the handler.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)}
    _before_catching.append(earlier[signal.SIGTERM])
    try:
        yield
    finally:
        del _before_catching[-1:]
        for number, former in earlier.items():
            signal.signal(number, former)


def _before_fork() -> None:
    """A signal that reached the child before its handler is put back would be lost, so it has to wait."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM] if _before_catching else [])


def _after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _in_child() -> None:
    if _before_catching:
        former = _before_catching[0]
        signal.signal(signal.SIGTERM, former if callable(former) else signal.SIG_DFL)
        _before_catching.clear()
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
