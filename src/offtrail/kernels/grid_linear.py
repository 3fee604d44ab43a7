"""A linear layer on the embedded cells of symbolic grids.

A batch holds few different cells at each place. So the compiled version multiplies out each
(place, cell) pair once, and a grid is a sum of those products.
"""

from typing import Any

import numpy as np
import torch
from torch import nn

from offtrail.kernels.compiling import callee, compiled
from offtrail.kernels.dispatch import runs_compiled
from offtrail.kernels.hash_table import add, slot_count
from offtrail.kernels.splitmix import GOLDEN

CELL_FEATURES = 8
CELLS_PER_PLACE = 64  # with more different cells than this at the average place, the plain version is used


def plain_grid_linear(
    grids: torch.Tensor, table: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    """Symbols [n, height, width, channels] -> [n, features].

    `table` is [channels, symbols, 8], and `weight` is [height * width, 8, features].
    """
    codes = grids.long() + table.shape[1] * torch.arange(table.shape[0], device=grids.device)
    cells = nn.functional.embedding(codes, table.flatten(0, 1)).sum(-2)
    return torch.addmm(bias, cells.flatten(1), weight.flatten(0, 1))


def grid_linear(
    grids: torch.Tensor, table: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    if runs_compiled(grids) and weight.dtype == torch.float32:
        pairs = _find_pairs(grids.contiguous().numpy().reshape(-1, weight.shape[0], table.shape[0]))
        if len(pairs[0]):
            arguments = table, weight, bias, pairs
            return _Sum.apply(*arguments) if torch.is_grad_enabled() else _Sum.forward(None, *arguments)
    return plain_grid_linear(grids, table, weight, bias)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, table: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, pairs: tuple[np.ndarray, ...]
    ) -> torch.Tensor:
        if ctx is not None:
            ctx.save_for_backward(table, weight)
            ctx.pairs = pairs
        arrays = table.detach().numpy(), weight.detach().numpy(), bias.detach().numpy()
        return torch.from_numpy(_forward(*arrays, *pairs))

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        table, weight = (tensor.detach().numpy() for tensor in ctx.saved_tensors)
        return *map(torch.from_numpy, _backward(table, weight, grad.contiguous().numpy(), *ctx.pairs)), None


@compiled
def _find_pairs(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The distinct pairs' places and symbols, and the pairs of grid i as members[ends[i] : ends[i + 1]].

    Pair p < places is the all-zero cell at place p. Grids leave those out, and the others count as
    differences from them. No pairs are returned if there are too many.
    """
    count, size, channels = cells.shape
    most = size * (min(count, CELLS_PER_PLACE) + 1)
    slots, keys = np.zeros(slot_count(most), np.int32), np.empty(most, np.int64)
    places = np.empty(most, np.int64)
    for place in range(size):
        places[place] = place
    symbols = np.zeros((most, channels), cells.dtype)
    members = np.empty(count * size, np.uint32)
    ends = np.zeros(count + 1, np.int64)
    found, used = size, 0
    for i in range(count):
        for place in range(size):
            key, anything = np.uint64(place + 1), 0
            for channel in range(channels):
                key = (key * GOLDEN) ^ np.uint64(cells[i, place, channel])
                anything |= cells[i, place, channel]
            if not anything:
                continue
            pair = add(slots, keys, np.int64(key), found)
            if pair < 0:
                return places[:0], symbols, members, ends
            if pair == found:
                places[found] = place
                for channel in range(channels):
                    symbols[found, channel] = cells[i, place, channel]
                found += 1
            members[used] = pair
            used += 1
        ends[i + 1] = used
    return places[:found], symbols[:found], members, ends


@callee
def _embed(table: np.ndarray, symbols: np.ndarray, size: int) -> np.ndarray:
    """Each pair's 8 numbers; for all but the zero cells, less those of a zero cell."""
    vectors = np.zeros((len(symbols), CELL_FEATURES), np.float32)
    for pair in range(len(symbols)):
        for channel in range(len(table)):
            for k in range(CELL_FEATURES):
                zero = table[channel, 0, k]
                vectors[pair, k] += zero if pair < size else table[channel, symbols[pair, channel], k] - zero
    return vectors


@compiled(fastmath=True)
def _forward(
    table: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    places: np.ndarray,
    symbols: np.ndarray,
    members: np.ndarray,
    ends: np.ndarray,
) -> np.ndarray:
    size, _, features = weight.shape
    vectors = _embed(table, symbols, size)
    products = np.empty((len(places), features), np.float32)
    for pair in range(len(places)):
        place = np.uint64(places[pair])
        for f in range(features):
            total = np.float32(0)
            for k in range(CELL_FEATURES):
                total += vectors[pair, k] * weight[place, k, f]
            products[pair, f] = total
    empty = np.zeros(features, np.float32)
    for pair in range(size):
        for f in range(features):
            empty[f] += products[pair, f]
    out = np.empty((len(ends) - 1, features), np.float32)
    for i in range(len(out)):
        for f in range(features):
            out[i, f] = empty[f] + bias[f]
        rest = ends[i + 1] - (ends[i + 1] - ends[i]) % 4
        for j in range(ends[i], rest, 4):  # four at a time, to write the sum less often
            a, b, c, d = members[j], members[j + 1], members[j + 2], members[j + 3]
            for f in range(features):
                out[i, f] += (products[a, f] + products[b, f]) + (products[c, f] + products[d, f])
        for j in range(rest, ends[i + 1]):
            a = members[j]
            for f in range(features):
                out[i, f] += products[a, f]
    return out


@compiled(fastmath=True)
def _backward(
    table: np.ndarray,
    weight: np.ndarray,
    grad: np.ndarray,
    places: np.ndarray,
    symbols: np.ndarray,
    members: np.ndarray,
    ends: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    size, _, features = weight.shape
    by_product = np.zeros((len(places), features), np.float32)
    by_bias = np.zeros(features, np.float32)
    for i in range(len(grad)):
        for f in range(features):
            by_bias[f] += grad[i, f]
        for j in range(ends[i], ends[i + 1]):
            pair = members[j]
            for f in range(features):
                by_product[pair, f] += grad[i, f]
    for zero in range(size):
        for f in range(features):
            by_product[zero, f] = by_bias[f]
    vectors = _embed(table, symbols, size)
    by_table, by_weight = np.zeros(table.shape, np.float32), np.zeros(weight.shape, np.float32)
    for pair in range(len(places)):
        place = np.uint64(places[pair])
        for k in range(CELL_FEATURES):
            total, factor = np.float32(0), vectors[pair, k]
            for f in range(features):
                by_weight[place, k, f] += factor * by_product[pair, f]
                total += by_product[pair, f] * weight[place, k, f]
            for channel in range(len(table)):
                by_table[channel, symbols[pair, channel], k] += total
                if pair >= size:
                    by_table[channel, 0, k] -= total
    return by_table, by_weight, by_bias
