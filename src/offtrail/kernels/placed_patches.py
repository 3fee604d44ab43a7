"""A linear layer over the features of a picture's patches, computed once for each distinct patch at a place.

A batch of a game's frames has some tens of different patches at each place, so that is a tenth of the work.
"""

from typing import Any

import numpy as np
import torch
from torch import nn

from offtrail.kernels.compiling import callee, compiled
from offtrail.kernels.dispatch import runs_compiled
from offtrail.kernels.hash_table import add, slot_count
from offtrail.kernels.hashing import absorb
from offtrail.kernels.patch_embedding import cut_patches, plain_embed_patches
from offtrail.kernels.products import product
from offtrail.kernels.splitmix import GOLDEN

Tensor = torch.Tensor


def plain_placed_patches(pictures: Tensor, filters: Tensor, bias: Tensor, weight: Tensor) -> Tensor:
    """[n, channels, height, width] -> [n, outputs].

    `filters` is [features, channels, down, across], and `weight` [places, features, outputs].
    """
    return plain_embed_patches(pictures, 1, filters, bias) @ weight.flatten(0, 1)


def placed_patches(pictures: Tensor, filters: Tensor, bias: Tensor, weight: Tensor) -> Tensor:
    exact = (pictures.dtype, weight.dtype) == (torch.uint8, torch.float32)
    if not (exact and runs_compiled(pictures) and len(pictures)):
        return plain_placed_patches(pictures, filters, bias, weight)
    planes, (down, across) = pictures.contiguous().numpy(), filters.shape[2:]
    first, inverse, offsets = _distinct_by_place(_keys(planes, down, across))
    x = torch.from_numpy(cut_patches(planes, down, across, first))
    features = nn.functional.linear(x, filters.flatten(1) / 255, bias).relu_()
    return _Sum.apply(features, weight, inverse, offsets)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, inverse: np.ndarray, offsets: np.ndarray
    ) -> Tensor:
        ctx.arrays = features.detach().numpy(), weight.detach().numpy(), inverse, offsets
        return torch.from_numpy(_forward(*ctx.arrays))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *map(torch.from_numpy, _backward(grad.contiguous().numpy(), *ctx.arrays)), None, None


@compiled
def _keys(pictures: np.ndarray, down: int, across: int) -> np.ndarray:
    """A key for each patch, [places, n]. Sums with random factors over its columns compile to vector code."""
    count, channels, height, width = pictures.shape
    rows, columns = -(-height // down), -(-width // across)
    keys, planes = np.empty((rows * columns, count), np.int64), pictures.reshape(count, channels, -1)
    factors = np.array(
        [np.uint32(absorb(GOLDEN, np.uint64(i))) | np.uint32(1) for i in range(channels + down)]
    )
    pixels, sums = np.empty(height * width, np.uint32), np.empty(width, np.uint32)
    for i in range(count):
        pixels[:] = 0
        for channel in range(channels):
            plane, factor = planes[i, channel], np.uint32(factors[channel])
            for j in range(len(pixels)):
                pixels[j] += np.uint32(factor * plane[j])
        for row in range(rows):
            sums[:] = 0
            for y in range(min(down, height - row * down)):
                line, factor = pixels[(row * down + y) * width :], np.uint32(factors[channels + y])
                for x in range(width):
                    sums[x] += np.uint32(factor * line[x])
            for column in range(columns):
                key = GOLDEN
                for x in range(column * across, min((column + 1) * across, width)):
                    key = (key + sums[np.uint64(x)]) * GOLDEN
                keys[row * columns + column, i] = absorb(key, GOLDEN)
    return keys


@compiled
def _distinct_by_place(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct patches' numbers, each patch's index among its place's, and where each place begins."""
    places, count = keys.shape
    slots, entries = np.zeros(slot_count(count), np.int32), np.empty(count, np.int64)
    first, inverse = np.empty(keys.size, np.int64), np.empty(keys.shape, np.int32)
    offsets = np.zeros(places + 1, np.int64)
    for place in range(places):
        slots[:], size = 0, 0
        for i in range(count):
            inverse[place, i] = add(slots, entries, keys[place, i], size)
            if inverse[place, i] == size:
                first[offsets[place] + size] = i * places + place
                size += 1
        offsets[place + 1] = offsets[place] + size
    return first[: offsets[-1]], inverse, offsets


@compiled
def _forward(
    features: np.ndarray, weight: np.ndarray, inverse: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    outputs = np.zeros((inverse.shape[1], weight.shape[2]), np.float32)
    for place in range(len(weight)):
        terms = product(features[offsets[place] : offsets[place + 1]], weight[place], False)
        for i in range(len(outputs)):
            output, term = outputs[i], terms[inverse[place, i]]
            for j in range(len(output)):
                output[j] += term[j]
    return outputs


@compiled
def _backward(
    grad: np.ndarray, features: np.ndarray, weight: np.ndarray, inverse: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    by_features, by_weight = np.empty_like(features), np.empty_like(weight)
    for place in range(len(weight)):
        start, stop = offsets[place], offsets[place + 1]
        sums = np.zeros((stop - start, grad.shape[1]), np.float32)
        for i in range(len(grad)):
            total, own = sums[inverse[place, i]], grad[i]
            for j in range(len(own)):
                total[j] += own[j]
        _copy(product(features[start:stop].T, sums, False), by_weight[place])
        _copy(product(sums, weight[place].T, False), by_features[start:stop])
    return by_features, by_weight


@callee
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    """Several times as quick as assigning to a slice."""
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]
