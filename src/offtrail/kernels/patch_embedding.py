"""One linear layer and a ReLU on each patch of a shrunk picture.

Games draw few different patches. So the compiled version finds the distinct ones of a batch, as bytes,
and only those become floats and pass through the layer.
"""

import numpy as np
import torch
from numba import njit
from torch import nn

from offtrail.kernels.compiling import compiled
from offtrail.kernels.dispatch import runs_compiled
from offtrail.kernels.hashing import absorb, distinct, load_word
from offtrail.kernels.splitmix import GOLDEN


def plain_embed_patches(
    pictures: torch.Tensor, shrink: int, weight: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    """[n, channels, height, width] -> [n, patches * features], for weight [features, channels, down, across].

    Blocks of `shrink` x `shrink` pixels are averaged first, and zeros fill up the last patches.
    Bytes stay whole numbers when they are averaged, and then count in [0, 1].
    """
    x = pictures.to(weight.dtype)
    x = nn.functional.avg_pool2d(x, shrink) if shrink > 1 else x
    x = (x + 0.5).floor() / 255 if pictures.dtype == torch.uint8 else x
    down, across = weight.shape[2:]
    x = nn.functional.pad(x, (0, -x.shape[3] % across, 0, -x.shape[2] % down))
    return nn.functional.conv2d(x, weight, bias, (down, across)).relu().permute(0, 2, 3, 1).flatten(1)


def embed_patches(
    pictures: torch.Tensor, shrink: int, weight: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    if (
        (pictures.dtype, weight.dtype) != (torch.uint8, torch.float32)
        or not runs_compiled(pictures)
        or not len(pictures)
    ):
        return plain_embed_patches(pictures, shrink, weight, bias)
    planes = pictures.contiguous().numpy()
    planes = _shrink(planes, shrink) if shrink > 1 else planes
    first, inverse = distinct(_hash_patches(planes, *weight.shape[2:]).view(np.int64))
    x = torch.from_numpy(cut_patches(planes, *weight.shape[2:], first))
    features = nn.functional.linear(x, weight.flatten(1) / 255, bias).relu_()
    return features.index_select(0, torch.from_numpy(inverse)).view(len(pictures), -1)


@njit(inline="always")
def _average(plane: np.ndarray, small: np.ndarray, factor: int) -> None:
    for y in range(small.shape[0]):
        for x in range(small.shape[1]):
            total = factor * factor // 2
            for row in range(factor):
                for k in range(factor):
                    total += plane[np.uint64(y * factor + row), np.uint64(x * factor + k)]
            small[y, x] = np.uint32(total) // np.uint32(factor * factor)


@compiled(error_model="numpy")
def _shrink(pictures: np.ndarray, factor: int) -> np.ndarray:
    count, channels, height, width = pictures.shape
    small = np.empty((count, channels, height // factor, width // factor), np.uint8)
    for i in range(count):
        for channel in range(channels):
            if factor == 2:  # with a constant factor the loop compiles to vector instructions
                _average(pictures[i, channel], small[i, channel], 2)
            else:
                _average(pictures[i, channel], small[i, channel], factor)
    return small


@compiled
def _hash_patches(pictures: np.ndarray, down: int, across: int) -> np.ndarray:
    """A key for each patch, [n * rows * columns]. It reads a patch's lines 8 bytes at a time."""
    count, channels, height, width = pictures.shape
    rows, columns = -(-height // down), -(-width // across)
    keys = np.full(count * rows * columns, GOLDEN)
    pixels = np.zeros((1, channels * height * width + 8), np.uint8)  # one picture, with room to read past it
    flat, masks = pictures.reshape(count, -1), np.empty(columns, np.uint64)
    for start in range(0, across, 8):
        for column in range(columns):
            size = max(0, min(8, across - start, width - column * across - start))
            masks[column] = ~np.uint64(0) >> np.uint64(64 - 8 * size) if size else np.uint64(0)
        for i in range(count):
            for j in range(flat.shape[1]):
                pixels[0, j] = flat[i, j]
            for row in range(rows):
                first = np.uint64((i * rows + row) * columns)
                for channel in range(channels):
                    for y in range(row * down, min((row + 1) * down, height)):
                        line = (channel * height + y) * width
                        for k in range(np.uint64(columns)):
                            word = load_word(pixels, 0, line + min(np.int64(k) * across + start, width))
                            keys[first + k] = absorb(keys[first + k], word & masks[k])
    return keys


@compiled
def cut_patches(pictures: np.ndarray, down: int, across: int, which: np.ndarray) -> np.ndarray:
    """The patches numbered `which`, as float32 [n, channels * down * across]."""
    _, channels, height, width = pictures.shape
    rows, columns = -(-height // down), -(-width // across)
    patches = np.zeros((len(which), channels, down, across), np.float32)
    for n, patch in enumerate(which):
        i, top, left = patch // (rows * columns), patch // columns % rows * down, patch % columns * across
        for channel in range(channels):
            for y in range(min(down, height - top)):
                for x in range(min(across, width - left)):
                    patches[n, channel, y, x] = pictures[i, channel, np.uint64(top + y), np.uint64(left + x)]
    return patches.reshape(len(which), -1)
