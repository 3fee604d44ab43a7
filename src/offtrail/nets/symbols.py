"""The first layer for symbolic grids."""

from typing import Any

import numpy as np
import torch
from torch import nn

from offtrail.kernels.compiling import compiled
from offtrail.nets.init import orthogonal

CELL_FEATURES = 8
CELLS_PER_PLACE = 64  # with more different cells than this at the average place, the dense form is used
_SPREAD = np.uint64(0x9E3779B97F4A7C15)


class GridLinear(nn.Module):
    """uint8 [n, height, width, channels] -> [n, features].

    A cell becomes 8 numbers, the sum of one learned vector for each channel's symbol, and a linear
    layer reads all cells. `dense` says just that. A batch holds few different cells at each place,
    though, so on the CPU each (place, cell) pair is multiplied out once and a grid is a sum of those
    products, which is several times faster.
    """

    def __init__(self, shape: tuple[int, ...], features: int, weight_init: str) -> None:
        super().__init__()
        height, width, channels = shape
        self.table = nn.Parameter(torch.randn(channels, 256, CELL_FEATURES) / channels**0.5)
        linear = nn.Linear(height * width * CELL_FEATURES, features)
        if weight_init == "orthogonal":
            orthogonal(linear)
        self.weight = nn.Parameter(
            linear.weight.detach().t().reshape(-1, CELL_FEATURES, features).contiguous()
        )
        self.bias = linear.bias

    def forward(self, grids: torch.Tensor) -> torch.Tensor:
        if not grids.is_cpu or self.weight.dtype != torch.float32:
            return self.dense(grids)
        table, weight, bias = self.table, self.weight, self.bias
        cells = grids.contiguous().numpy().reshape(-1, len(weight), len(table))
        pairs = _find_pairs(cells)
        if not len(pairs[0]):
            return self.dense(grids)
        if torch.is_grad_enabled():
            return _Sum.apply(table, weight, bias, pairs)
        return _Sum.forward(None, table, weight, bias, pairs)

    def dense(self, grids: torch.Tensor) -> torch.Tensor:
        codes = grids.long() + 256 * torch.arange(len(self.table), device=grids.device)
        cells = nn.functional.embedding(codes, self.table.flatten(0, 1)).sum(-2)
        return torch.addmm(self.bias, cells.flatten(1), self.weight.flatten(0, 1))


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
    bits = int(np.log2(most)) + 2
    slots = np.zeros(1 << bits, np.uint32)
    keys = np.empty(most, np.uint64)
    places = np.arange(most)
    symbols = np.zeros((most, channels), np.uint8)
    members = np.empty(count * size, np.uint32)
    ends = np.zeros(count + 1, np.int64)
    found, used = size, 0
    for i in range(count):
        for place in range(size):
            key, anything = np.uint64(place + 1) * _SPREAD, 0
            for channel in range(channels):
                key = (key ^ np.uint64(cells[i, place, channel])) * _SPREAD
                anything |= cells[i, place, channel]
            if not anything:
                continue
            slot = key >> np.uint64(64 - bits)
            while slots[slot] and keys[slots[slot]] != key:
                slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
            if not slots[slot]:
                if found == most:
                    return places[:0], symbols, members, ends
                slots[slot], keys[found], places[found] = found, key, place
                for channel in range(channels):
                    symbols[found, channel] = cells[i, place, channel]
                found += 1
            members[used] = slots[slot]
            used += 1
        ends[i + 1] = used
    return places[:found], symbols[:found], members, ends


@compiled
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
    empty = bias.copy()
    for pair in range(size):
        for f in range(features):
            empty[f] += products[pair, f]
    out = np.empty((len(ends) - 1, features), np.float32)
    for i in range(len(out)):
        for f in range(features):
            out[i, f] = empty[f]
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
    by_table, by_weight = np.zeros_like(table), np.zeros_like(weight)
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
