"""Decorators for compiled functions that allocate nothing.

Numba counts references to every array that is passed on, which costs more than such small functions' work.
"""

from typing import Any

from numba import njit

from offtrail.kernels.compiling import compiled

kernel: Any = compiled(_nrt=False)  # called from Python
helper: Any = njit(_nrt=False)  # called from compiled code
inlined: Any = njit(_nrt=False, forceinline=True)
