"""A convolution of small planes on the CPU, as one matrix product of their patches.

Its plain version, `nn.Conv2d`, generates code for each new batch size, which costs more than the arithmetic.
"""

import functools
from typing import Any

import numpy as np
import torch
from torch import nn

from offtrail.kernels.compiling import compiled


def convolve(layer: nn.Conv2d, cells: torch.Tensor, height: int, width: int) -> tuple[torch.Tensor, int, int]:
    """`layer` (square) on cells [n * height * width, channels], and the new height and width."""
    kernel, stride, padding = layer.kernel_size[0], layer.stride[0], int(layer.padding[0])
    taps, down, across, (top, bottom, left, right) = _taps(height, width, kernel, stride, padding)
    weight = layer.weight.permute(0, 2, 3, 1)
    if (bottom - top, right - left) != (kernel, kernel):
        weight = weight[:, top:bottom, left:right]
    if taps.shape == (1, height * width):  # one patch, which is the whole plane
        patches = cells.reshape(-1, height * width * cells.shape[1])
    else:
        patches = _Patches.apply(cells, taps, height * width)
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


class _Patches(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cells: torch.Tensor, taps: np.ndarray, plane: int) -> torch.Tensor:
        ctx.taps, ctx.plane = taps, plane
        return torch.from_numpy(_gather(cells.detach().contiguous().numpy(), taps, plane))

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return torch.from_numpy(_scatter(grad.contiguous().numpy(), ctx.taps, ctx.plane)), None, None


@compiled
def _gather(cells: np.ndarray, taps: np.ndarray, plane: int) -> np.ndarray:
    count, channels = len(cells) // plane, np.uint64(cells.shape[1])  # unsigned indices need no wrapping
    patches = np.zeros((count * len(taps), taps.shape[1] * cells.shape[1]), cells.dtype)
    for i in range(count):
        for patch in range(len(taps)):
            for tap in range(taps.shape[1]):
                if taps[patch, tap] >= 0:
                    row, cell = np.uint64(i * len(taps) + patch), np.uint64(i * plane + taps[patch, tap])
                    for channel in range(channels):
                        patches[row, np.uint64(tap) * channels + channel] = cells[cell, channel]
    return patches


@compiled
def _scatter(grad: np.ndarray, taps: np.ndarray, plane: int) -> np.ndarray:
    count, channels = len(grad) // len(taps), np.uint64(grad.shape[1] // taps.shape[1])
    cells = np.zeros((count * plane, grad.shape[1] // taps.shape[1]), grad.dtype)
    for i in range(count):
        for patch in range(len(taps)):
            for tap in range(taps.shape[1]):
                if taps[patch, tap] >= 0:
                    row, cell = np.uint64(i * len(taps) + patch), np.uint64(i * plane + taps[patch, tap])
                    for channel in range(channels):
                        cells[cell, channel] += grad[row, np.uint64(tap) * channels + channel]
    return cells
