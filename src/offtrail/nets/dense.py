"""Linear layers with ReLUs between them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from offtrail.kernels.linear import linear


class Linear(nn.Linear):
    """`nn.Linear` on the fastest product."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return linear(x, self.weight, self.bias)


def mlp(*sizes: int, layer_norm: bool = False) -> nn.Sequential:
    """Linear layers of these sizes, the input's first, with ReLUs between them, each after any LayerNorm."""
    layers: list[nn.Module] = []
    for before, after in pairwise(sizes):
        layers += [*([nn.LayerNorm(before)] * layer_norm), nn.ReLU()] if layers else []
        layers.append(Linear(before, after))
    return nn.Sequential(*layers)


def through(layers: Sequence[Any], x: torch.Tensor, bfloat16: bool = False) -> torch.Tensor:
    """`x` through linear layers, with ReLUs between."""
    for i, layer in enumerate(layers):
        x = linear(x.relu_() if i else x, layer.weight, layer.bias, bfloat16)
    return x
