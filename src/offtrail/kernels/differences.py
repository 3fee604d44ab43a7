"""In which entry each of some vectors most exceeds each of some others."""

import numpy as np
import torch

from offtrail.kernels.compiling import compiled
from offtrail.kernels.dispatch import runs_compiled


def plain_largest_difference(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """argmax over k of x[i, k] - y[j, k], as [i, j]."""
    return (x.detach()[:, None] - y.detach()).argmax(2)


def largest_difference(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    if not runs_compiled(x):
        return plain_largest_difference(x, y)
    return torch.from_numpy(_argmax(*(z.detach().contiguous().numpy() for z in (x, y.T))))


@compiled
def _argmax(ux: np.ndarray, uy_columns: np.ndarray) -> np.ndarray:
    count = uy_columns.shape[1]
    found = np.empty((len(ux), count), np.int64)
    best, where = np.empty(count, np.float32), np.zeros(count, np.int32)
    for i in range(len(ux)):
        best[:] = -np.inf
        for k in range(ux.shape[1]):
            mine, index = ux[i, k], np.int32(k)
            for j in range(count):
                difference = mine - uy_columns[k, j]
                larger = difference > best[j]
                where[j] = index if larger else where[j]
                best[j] = difference if larger else best[j]
        found[i] = where
    return found
