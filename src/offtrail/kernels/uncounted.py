"""Decorators for compiled functions that allocate nothing.

Numba counts references to every array that is passed on, which costs more than such small functions' work.
"""

from typing import Any

from numba import njit

from offtrail.kernels.compiling import compiled

_OPTIONS: dict[str, Any] = {"_nrt": False}
kernel: Any = compiled(**_OPTIONS)  # called from Python
helper: Any = njit(**_OPTIONS)  # called from compiled code
inlined: Any = njit(forceinline=True, **_OPTIONS)
