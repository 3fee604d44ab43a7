"""Compiling functions with Numba.

Numba counts references to every array that is passed on, which costs more than a small function's work.
`kernel`, `helper` and `inlined` leave that out, and so are only for functions that allocate nothing.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from numba import njit
from numba.core import event
from numba.extending import register_jitable

ANNOUNCEMENT = "Compiling offtrail's kernels for this machine. This takes some seconds, the first time only."


def compiled(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Numba's `njit`, cached on the disk if the install or the user's home can be written to."""
    if function is None:
        return partial(compiled, **options)
    options["no_cfunc_wrapper"] = True  # an entry point for C, which only lengthens compiling
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # no folder for the cache, so each process compiles for itself
        return njit(**options)(function)


def callee(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """For a function that compiled code calls. Called from Python, it runs as plain Python.

    It compiles in a fraction of the time of `njit`, which builds a Python entry point, and another version
    for each constant that is passed.
    """
    if function is None:
        return partial(callee, **options)
    return register_jitable(no_cfunc_wrapper=True, **options)(function)


kernel: Any = compiled(_nrt=False)
helper: Any = callee(_nrt=False)
inlined: Any = callee(_nrt=False, forceinline=True)


@contextmanager
def announcing_compilation(enabled: bool = True) -> Iterator[None]:
    """Say on stderr, once, if the block has to compile a kernel that is not in the cache."""
    with event.install_listener("numba:compile", _Announcer(enabled)):
        yield


class _Announcer(event.Listener):
    def __init__(self, due: bool) -> None:
        self._due = due

    def on_start(self, compiling: event.Event) -> None:
        if self._due and compiling.data["dispatcher"].py_func.__module__.startswith("offtrail."):
            self._due = False
            print(ANNOUNCEMENT, file=sys.stderr, flush=True)

    def on_end(self, compiling: event.Event) -> None:
        pass
