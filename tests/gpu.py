"""What the CUDA tests share."""

import warnings

import pytest
import torch

ON_GPU = [pytest.mark.cuda]  # `emulated_cuda` skips these, or emulates a GPU, where there is none


def waits(work):
    """How often `work()` makes the host wait for the GPU."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in caught)
