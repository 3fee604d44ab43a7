"""Learned vectors for the cells of a symbolic grid."""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import nn

CELL_FEATURES = 8


class CellEmbedding(nn.Module):
    """uint8 [n, height, width, channels] -> [n, height * width * 8].

    A cell's vector is the sum of one learned vector for each channel's symbol, which equals a linear
    map of its one-hot codes. On the CPU compiled loops do it, as PyTorch's backward pass for
    embeddings would take longer than the rest of the network.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(channels, 256, CELL_FEATURES) / channels**0.5)

    def forward(self, grids: torch.Tensor) -> torch.Tensor:
        cells = grids.reshape(-1, grids.shape[-1])
        if cells.is_cuda:
            vectors = self.table[torch.arange(cells.shape[1], device=cells.device), cells.long()].sum(1)
        elif torch.is_grad_enabled():
            vectors = _Lookup.apply(self.table, cells.contiguous().numpy())
        else:
            vectors = torch.from_numpy(_gather(self.table.detach().numpy(), cells.contiguous().numpy()))
        return vectors.view(len(grids), grids.shape[1] * grids.shape[2] * CELL_FEATURES)


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: torch.Tensor, cells: np.ndarray) -> torch.Tensor:
        ctx.cells = cells
        return torch.from_numpy(_gather(table.detach().numpy(), cells))

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        return torch.from_numpy(_scatter(grad.contiguous().numpy(), ctx.cells)), None


@njit(cache=True)
def _gather(table: np.ndarray, cells: np.ndarray) -> np.ndarray:
    vectors = np.zeros((len(cells), CELL_FEATURES), np.float32)
    for i in range(len(cells)):
        for channel in range(cells.shape[1]):
            symbol = cells[i, channel]
            for k in range(CELL_FEATURES):
                vectors[i, k] += table[channel, symbol, k]
    return vectors


@njit(cache=True)
def _scatter(grad: np.ndarray, cells: np.ndarray) -> np.ndarray:
    table = np.zeros((cells.shape[1], 256, CELL_FEATURES), np.float32)
    for i in range(len(cells)):
        for channel in range(cells.shape[1]):
            symbol = cells[i, channel]
            for k in range(CELL_FEATURES):
                table[channel, symbol, k] += grad[i, k]
    return table
