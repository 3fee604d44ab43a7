"""PyTorch's process-wide settings, changed for a block of code and then put back."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def computing(threads: int) -> Iterator[None]:
    """Compute in float32 with gradients on this many threads, whatever the calling program has set."""
    earlier_threads, earlier_dtype = torch.get_num_threads(), torch.get_default_dtype()
    torch.set_num_threads(threads)
    torch.set_default_dtype(torch.float32)
    if threads > 1:
        torch.zeros(threads << 16)  # starts the pool now: a thread inherits its creator's denormal mode
    try:
        with torch.enable_grad(), torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.set_num_threads(earlier_threads)
        torch.set_default_dtype(earlier_dtype)


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """Round subnormal numbers to 0 on this thread. An optimiser's decaying moments are far slower without.

    This affects all arithmetic, so the block should not step the user's env.
    """
    earlier = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(earlier)
