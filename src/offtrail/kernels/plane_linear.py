"""A linear layer on Boolean planes, and on the views from their lone cells.

A *lone* cell is the only one that is set in its plane. Its *view* has `bins` x `bins` entries for every
plane, each of which tells whether that plane has a cell at some range of offsets. Few entries are set,
so the compiled version adds up only their rows of the table.
"""

from typing import Any

import numpy as np
import torch

from offtrail.core.errors import InputError
from offtrail.kernels.compiling import compiled
from offtrail.kernels.dispatch import runs_compiled


def plain_plane_linear(
    planes: torch.Tensor, table: torch.Tensor, bin_of: torch.Tensor, bins: int
) -> torch.Tensor:
    """Planes [n, height, width, channels] -> [n, features].

    `table` has a row for each entry of the planes, then for each of the views [lone cell's channel, bin down,
    bin across, channel]. `bin_of` gives the bin of each offset, with that of 0 in its middle.
    A plane of k cells counts 1 / sqrt(k) in each, so that a full one does not drown the others.
    """
    x = planes.to(table.dtype)
    counts = x.sum((1, 2), keepdim=True)
    entries = (x * counts.clamp(min=1).rsqrt()).flatten(1)
    if bins:
        lone = x * (counts == 1)
        down, across = _in_bins(lone.sum(2), bin_of, bins), _in_bins(lone.sum(1), bin_of, bins)
        views = torch.einsum("naxd,nabxc->nabdc", across, torch.einsum("nayb,nyxc->nabxc", down, x))
        entries = torch.cat([entries, views.clamp(max=1).flatten(1)], 1)
    return entries @ table


def _in_bins(lone: torch.Tensor, bin_of: torch.Tensor, bins: int) -> torch.Tensor:
    """Lone cells along one axis [n, side, channels] -> each place's one-hot bin [n, channels, side, bins]."""
    places = torch.arange(lone.shape[1], device=lone.device)
    offsets = places - lone.argmax(1)[..., None] + len(bin_of) // 2
    one_hot = bin_of[offsets][..., None] == torch.arange(bins, device=lone.device)
    return one_hot.to(lone.dtype) * lone.sum(1)[..., None, None]


def plane_linear(planes: torch.Tensor, table: torch.Tensor, bin_of: torch.Tensor, bins: int) -> torch.Tensor:
    if not (runs_compiled(planes) and table.dtype == torch.float32):
        return plain_plane_linear(planes, table, bin_of, bins)
    if (largest := (array := planes.contiguous().numpy()).max(initial=0)) > 1:
        raise InputError(
            f"The 'planes' encoder reads 0s and 1s, but an observation holds {largest}. Declare the true "
            "bounds in the observation space, and train with those."
        )
    entries = _set_entries(array, bin_of.numpy(), bins)
    return _Sum.apply(table, entries) if torch.is_grad_enabled() else _Sum.forward(None, table, entries)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: torch.Tensor, entries: tuple[np.ndarray, ...]) -> torch.Tensor:
        if ctx is not None:
            ctx.entries, ctx.size = entries, len(table)
        return torch.from_numpy(_forward(table.detach().numpy(), *entries))

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        return torch.from_numpy(_backward(grad.contiguous().numpy(), ctx.size, *ctx.entries)), None


@compiled
def _set_entries(
    planes: np.ndarray, bin_of: np.ndarray, bins: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows of the table and their factors. Those of observation i are at ends[i] : ends[i + 1]."""
    count, height, width, channels = planes.shape
    size, view = height * width * channels, bins * bins * channels
    flat, zero = planes.reshape(count, size), len(bin_of) // 2
    rows, factors = np.empty(0, np.uint32), np.empty(0, np.float32)
    ends, used = np.zeros(count + 1, np.int64), 0
    found, counts = np.empty(size + 1, np.uint32), np.empty(channels, np.int64)
    ys, xs, cs = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size, np.int64)
    seen_by = np.full(channels * view, -1, np.int32)  # the last observation that had each entry of the views
    for i in range(count):
        if used + size + channels * view > len(rows):
            rows = np.concatenate((rows, np.empty(used + size + channels * view, np.uint32)))
            factors = np.concatenate((factors, np.empty(len(rows) - len(factors), np.float32)))
        cells = 0
        for entry in range(size):  # with no branch to mispredict
            found[cells] = entry
            cells += flat[i, entry] != 0
        counts[:] = 0
        for k in range(cells):
            place, cs[k] = divmod(found[k], np.uint32(channels))
            ys[k], xs[k] = divmod(place, np.uint32(width))
            counts[cs[k]] += 1
        for k in range(cells):
            rows[used], factors[used] = found[k], 1 / np.sqrt(counts[cs[k]])
            used += 1
            for other in range(cells if bins and counts[cs[k]] == 1 else 0):
                place = bin_of[zero + ys[other] - ys[k]] * bins + bin_of[zero + xs[other] - xs[k]]
                entry = cs[k] * view + place * channels + cs[other]
                if seen_by[entry] != i:
                    seen_by[entry], rows[used], factors[used] = i, size + entry, 1
                    used += 1
        ends[i + 1] = used
    return rows, factors, ends


@compiled(fastmath=True)
def _forward(table: np.ndarray, rows: np.ndarray, factors: np.ndarray, ends: np.ndarray) -> np.ndarray:
    out = np.zeros((len(ends) - 1, table.shape[1]), np.float32)
    for i in range(len(out)):
        for j in range(ends[i], ends[i + 1]):
            row, factor = rows[j], factors[j]
            for f in range(table.shape[1]):
                out[i, f] += factor * table[row, f]
    return out


@compiled(fastmath=True)
def _backward(
    grad: np.ndarray, size: int, rows: np.ndarray, factors: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    by_table = np.zeros((size, grad.shape[1]), np.float32)
    for i in range(len(grad)):
        for j in range(ends[i], ends[i + 1]):
            row, factor = rows[j], factors[j]
            for f in range(grad.shape[1]):
                by_table[row, f] += factor * grad[i, f]
    return by_table
