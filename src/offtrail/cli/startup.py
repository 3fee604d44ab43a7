"""Settings of the command's own process. The library never makes them for a program that imports it."""

import ctypes
import gc
import importlib
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def load(module: str) -> None:
    """Import a module of `experiments`, with PyTorch and Numba, and hide their objects from the collector.

    They live as long as the process, and passes over them take a second at its start and its end.
    """
    _keep_freed_memory()
    gc.disable()
    try:
        importlib.import_module(f"offtrail.experiments.{module}")
    finally:
        gc.freeze()
        gc.enable()


def _keep_freed_memory() -> None:
    """glibc returns each minibatch's memory to the system, and faulting it in again costs a twentieth."""
    if platform.system() == "Linux" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, 2**27)
        mallopt(M_MMAP_THRESHOLD, 2**25)
