"""Linear layers with ReLUs between them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from offtrail.kernels.linear import linear


def mlp(*sizes: int) -> nn.Sequential:
    """Linear layers of these sizes, the input's first, with ReLUs between them."""
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class Dense(nn.Sequential):
    """An `mlp` for batches [n, size], whose weights can be frozen for one call."""

    def __init__(self, *sizes: int, bfloat16: bool = False) -> None:
        super().__init__(*mlp(*sizes))
        self._layers, self._bfloat16 = list(self)[::2], bfloat16

    def forward(self, x: torch.Tensor, frozen: bool = False) -> torch.Tensor:  # type: ignore[override]
        return through(self._layers, x, frozen, self._bfloat16)


def through(
    layers: Sequence[Any], x: torch.Tensor, frozen: bool = False, bfloat16: bool = False
) -> torch.Tensor:
    """`x` through linear layers, with ReLUs between. If `frozen`, gradients reach `x` alone.

    The last layer stays in float32, as values need its precision.
    """
    for i, layer in enumerate(layers):
        weight, bias = (layer.weight.detach(), layer.bias.detach()) if frozen else (layer.weight, layer.bias)
        x = linear(x.relu_() if i else x, weight, bias, bfloat16 and i < len(layers) - 1)
    return x
