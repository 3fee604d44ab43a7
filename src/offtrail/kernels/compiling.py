"""Compiling a function with Numba."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba import njit


def compiled(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Numba's `njit`, cached on the disk if the install or the user's home can be written to."""
    if function is None:
        return partial(compiled, **options)
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # no folder for the cache, so each process compiles for itself
        return njit(**options)(function)
