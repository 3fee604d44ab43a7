"""Compiled passes over 8-bit pictures on the CPU, where PyTorch would take a pass for each operation."""

import numpy as np
import torch
from numba import njit

from offtrail.kernels.compiling import compiled
from offtrail.kernels.dispatch import runs_compiled


def plain_standardise(pictures: torch.Tensor, mean: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    """clip((pictures - mean) * scale, -5, 5) for uint8 [n, channels, height, width], with the channels last.

    `mean` and `scale` are float32 [1, channels, height, width], also with the channels last.
    """
    return (pictures.contiguous(memory_format=torch.channels_last) - mean).mul_(scale).clamp_(-5, 5)


def standardise(pictures: torch.Tensor, mean: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    if not runs_compiled(pictures) or mean.dtype != torch.float32:
        return plain_standardise(pictures, mean, scale)
    count, channels, height, width = pictures.shape
    floats = torch.empty(count, height, width, channels, dtype=torch.float32, device="cpu")
    planes = pictures.contiguous().numpy().reshape(count, channels, height * width)
    planes.flags.writeable = False  # of this view only: one compiled signature then serves every input
    means, scales = (tensor.permute(0, 2, 3, 1).numpy().ravel() for tensor in (mean, scale))
    _standardise(planes, means, scales, floats.numpy().reshape(count, height * width * channels))
    return floats.permute(0, 3, 1, 2)


def byte_moments(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance over the first axis of uint8 samples, from exact sums."""
    flat = np.ascontiguousarray(samples).reshape(len(samples), -1)
    flat.flags.writeable = False
    mean, square = _sums(flat).reshape(2, *samples.shape[1:]) / len(samples)
    return mean, np.maximum(square - mean * mean, 0)


@njit(inline="always")
def _interleave(planes: np.ndarray, pixels: np.ndarray, channels: int) -> None:
    for pixel in range(planes.shape[1]):
        for channel in range(channels):
            pixels[pixel * channels + channel] = planes[channel, pixel]


@compiled(fastmath=True)
def _standardise(pictures: np.ndarray, mean: np.ndarray, scale: np.ndarray, floats: np.ndarray) -> None:
    pixels, limit = np.empty(floats.shape[1], np.uint8), np.float32(5)
    for i in range(len(pictures)):
        if pictures.shape[1] == 4:  # with a constant count of channels the loop compiles to vector shuffles
            _interleave(pictures[i], pixels, 4)
        elif pictures.shape[1] == 3:
            _interleave(pictures[i], pixels, 3)
        else:
            _interleave(pictures[i], pixels, pictures.shape[1])
        for j in range(len(pixels)):
            floats[i, j] = min(max((np.float32(pixels[j]) - mean[j]) * scale[j], -limit), limit)


@compiled
def _sums(rows: np.ndarray) -> np.ndarray:
    sums = np.zeros((2, rows.shape[1]), np.int64)
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            value = np.int64(rows[i, j])
            sums[0, j] += value
            sums[1, j] += value * value
    return sums
