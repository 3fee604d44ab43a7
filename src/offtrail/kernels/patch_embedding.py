"""One linear layer and a ReLU on each patch of a shrunk picture.

Games draw few different patches. So the compiled version finds the distinct ones of a batch, as bytes,
and only those become floats and pass through the layer.
"""

import numpy as np
import torch
from torch import nn

from offtrail.kernels.compiling import compiled
from offtrail.kernels.dispatch import runs_compiled
from offtrail.kernels.hashing import distinct, hash_rows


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
    if pictures.dtype != torch.uint8 or not runs_compiled(pictures) or not len(pictures):
        return plain_embed_patches(pictures, shrink, weight, bias)
    planes = pictures.contiguous().numpy()
    planes = _shrink(planes, shrink) if shrink > 1 else planes
    patches = _cut(planes, *weight.shape[2:])
    first, inverse = distinct(hash_rows(patches))
    x = torch.from_numpy(patches.take(first, 0)).to(weight.dtype)
    features = nn.functional.linear(x, weight.flatten(1) / 255, bias).relu_()
    return features.index_select(0, torch.from_numpy(inverse)).view(len(pictures), -1)


@compiled
def _shrink(pictures: np.ndarray, factor: int) -> np.ndarray:
    count, channels, height, width = pictures.shape
    small = np.empty((count, channels, height // factor, width // factor), np.uint8)
    sums, scale = np.empty(width, np.uint32), 1 / factor**2
    for i in range(count):
        for channel in range(channels):
            for y in range(small.shape[2]):
                sums[:] = 0
                for row in range(y * factor, (y + 1) * factor):
                    for x in range(width):
                        sums[x] += pictures[i, channel, np.uint64(row), x]
                for x in range(small.shape[3]):
                    total = 0
                    for k in range(factor):
                        total += sums[np.uint64(x * factor + k)]
                    small[i, channel, y, x] = np.uint8(total * scale + 0.500001)
    return small


@compiled
def _cut(pictures: np.ndarray, down: int, across: int) -> np.ndarray:
    """uint8 [n * patches, channels * down * across]."""
    count, channels, height, width = pictures.shape
    rows, columns = -(-height // down), -(-width // across)
    patches = np.zeros((count * rows * columns, channels * down * across), np.uint8)
    for i in range(count):
        for channel in range(channels):
            for y in range(height):
                first, start = (
                    (i * rows + y // down) * columns,
                    np.uint64((channel * down + y % down) * across),
                )
                for column in range(columns):
                    patch, left = np.uint64(first + column), np.uint64(column * across)
                    for x in range(np.uint64(min(across, width - column * across))):
                        patches[patch, start + x] = pictures[i, channel, y, left + x]
    return patches
