"""Timing a piece of work, counting its arithmetic, and the rate at which the machine could do that."""

import time
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode


def seconds(work: Callable[[], Any], device: str = "cpu") -> float:
    """CPU seconds, or wall seconds on a GPU."""
    clock = (
        time.process_time if device == "cpu" else lambda: (torch.cuda.synchronize(), time.perf_counter())[1]
    )
    start = clock()
    work()
    return clock() - start


def peak_flops(device: str) -> float:
    """On some AMD processors oneDNN, which runs the convolutions, is far faster than the default library."""
    side = 1024 if device == "cpu" else 4096
    matrix = torch.rand(side, side, device=device)
    forms = [matrix, matrix.to_mkldnn()] if device == "cpu" else [matrix]
    return 2 * side**3 / min(seconds(lambda m=m: torch.nn.functional.linear(m, m), device) for m in forms * 8)


def count_flops(work: Callable[[], Any]) -> int:
    """Those of the matrix products and convolutions that `work` runs."""
    onednn = {torch.ops.mkldnn._linear_pointwise: lambda x, weight, *_, **__: 2 * x[0] * x[1] * weight[0]}
    with FlopCounterMode(display=False, custom_mapping=onednn) as counter:
        work()
    return counter.get_total_flops()
