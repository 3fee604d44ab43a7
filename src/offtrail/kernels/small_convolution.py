"""A convolution of small planes on the CPU, as one matrix product of their patches.

Its plain version, `nn.Conv2d`, generates code for each new batch size, which costs more than the arithmetic.
"""

import functools
from typing import Any

import numpy as np
import torch
from torch import nn


def convolve(layer: nn.Conv2d, cells: torch.Tensor, height: int, width: int) -> tuple[torch.Tensor, int, int]:
    """`layer` (square) on cells [n * height * width, channels], and the new height and width."""
    kernel, stride, padding = layer.kernel_size[0], layer.stride[0], int(layer.padding[0])
    taps, down, across, (top, bottom, left, right) = _taps(height, width, kernel, stride, padding)
    weight = layer.weight.permute(0, 2, 3, 1)
    if (bottom - top, right - left) != (kernel, kernel):
        weight = weight[:, top:bottom, left:right]
    patches = cells.reshape(-1, height * width, cells.shape[1])
    if taps.shape != (1, height * width):  # else there is one patch, which is the whole plane
        patches = nn.functional.pad(patches, (0, 0, 1, 0)).index_select(1, torch.from_numpy(taps.ravel() + 1))
    patches = patches.reshape(-1, taps.shape[1] * cells.shape[1])
    return nn.functional.linear(patches, weight.flatten(1), layer.bias), down, across


@functools.cache
def _taps(height: int, width: int, kernel: int, stride: int, padding: int) -> tuple[Any, ...]:
    """The cell under each tap of each patch (-1 for padding), leaving out taps that only ever see padding."""
    axes, used = [], []
    for side in (height, width):
        places = np.arange(-padding, side + padding - kernel + 1, stride)[:, None] + np.arange(kernel)
        places[(places < 0) | (places >= side)] = -1
        first, last = np.flatnonzero((places >= 0).any(0))[[0, -1]].tolist()
        axes.append(places[:, first : last + 1])
        used += [first, last + 1]
    rows, columns = axes[0][:, None, :, None], axes[1][None, :, None, :]
    taps = np.where((rows >= 0) & (columns >= 0), rows * width + columns, -1)
    return taps.reshape(len(axes[0]) * len(axes[1]), -1), len(axes[0]), len(axes[1]), used
