"""Linear layers with ReLUs between them."""

from collections.abc import Iterable
from itertools import pairwise

import torch
from torch import nn

from offtrail.kernels.linear import linear


def mlp(*sizes: int) -> nn.Sequential:
    """Linear layers of these sizes, the input's first, with ReLUs between them."""
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class Dense(nn.Sequential):
    """An `mlp` for batches [n, size], whose weights can be frozen for one call."""

    def __init__(self, *sizes: int) -> None:
        super().__init__(*mlp(*sizes))

    def forward(self, x: torch.Tensor, frozen: bool = False) -> torch.Tensor:  # type: ignore[override]
        return through(self, x, frozen)


def through(layers: Iterable[nn.Module], x: torch.Tensor, frozen: bool = False) -> torch.Tensor:
    """`x` through the linear ones of `layers`, with ReLUs between. If `frozen`, gradients reach `x` alone."""
    for i, layer in enumerate(layer for layer in layers if isinstance(layer, nn.Linear)):
        weight, bias = (layer.weight.detach(), layer.bias.detach()) if frozen else (layer.weight, layer.bias)
        x = linear(x.relu_() if i else x, weight, bias)
    return x
