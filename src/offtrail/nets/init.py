"""Initial weights."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import nn

M = TypeVar("M", bound=nn.Module)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Make float32 weights from `seed` inside the block, and leave PyTorch's global state as it was."""
    dtype = torch.get_default_dtype()
    with torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
        torch.default_generator.manual_seed(seed)
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(dtype)


def orthogonal(module: M, gain: float = math.sqrt(2)) -> M:
    """Give every linear and convolutional layer orthogonal weights and zero biases."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            with torch.no_grad():
                layer.weight.copy_(nn.init.orthogonal_(torch.empty(layer.weight.shape), gain))  # type: ignore[arg-type]
                if layer.bias is not None:
                    layer.bias.zero_()
    return module
