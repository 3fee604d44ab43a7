"""Float32 matrix products in full, where the caller lets PyTorch round their factors to TF32 or bfloat16.

Many bonuses are small differences between embeddings, which that rounding moves by several percent.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

# PyTorch has one level for all products, and since 2.9 also a switch for each backend.
_BACKENDS: list[Any] = [
    backend
    for backend in (torch.backends.cuda.matmul, getattr(torch.backends.mkldnn, "matmul", None))
    if hasattr(backend, "fp32_precision")
]
# The settings are the process's, so the first block to start changes them and the last to end undoes that.
_lock, _undo, _blocks = threading.Lock(), ExitStack(), 0


def products_may_round() -> bool:
    return _level() != "highest" or _blocks > 0


@contextmanager
def exact_products() -> Iterator[None]:
    global _blocks
    with _lock:
        _blocks += 1
        if _blocks == 1 and (level := _level()) != "highest":
            for backend in _BACKENDS:
                _undo.callback(_switch, backend, backend.fp32_precision)
                backend.fp32_precision = "ieee"
            if level is not None:
                _undo.callback(torch.set_float32_matmul_precision, level)
                torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        with _lock:
            if _blocks == 1:
                _undo.close()
            _blocks -= 1


def _level() -> str | None:
    """None if a switch has overruled it."""
    try:
        return torch.get_float32_matmul_precision()
    except RuntimeError:
        return None


def _switch(backend: Any, precision: str) -> None:
    """A switch that reads the same by following the one above it goes on following that."""
    backend.fp32_precision = "none"
    if backend.fp32_precision != precision:
        backend.fp32_precision = precision
