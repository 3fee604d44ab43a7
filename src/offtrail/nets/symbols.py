"""The first layers for symbols: grids of them, Boolean planes, and categories."""

import math

import numpy as np
import torch
from torch import nn

from offtrail.core.errors import InputError
from offtrail.kernels.grid_linear import CELL_FEATURES, grid_linear
from offtrail.kernels.plane_linear import plane_linear
from offtrail.nets.init import orthogonal

DIGIT_BASE = 256
MOST_EMBEDDINGS = 2**18
BIN_STARTS = (1, 2, 4)  # the distances at which a view's bins begin, on each side of its centre
MOST_VIEW_ENTRIES = 2**14
PLANE_SCALE = 0.05  # of the first weights


class GridLinear(nn.Module):
    """Symbols [n, height, width, channels] -> [n, features].

    A cell becomes 8 numbers, the sum of one embedding for each channel's symbol, and a linear layer
    reads all cells.

    In a large map, the background would drown the few cells that differ. With `background`, each channel's
    commonest symbol counts as zeros wherever it lies, and is read once, as a cell of its own.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        features: int,
        weight_init: str,
        symbols: int = 256,
        background: bool = False,
    ) -> None:
        super().__init__()
        height, width, channels = shape
        self.background = background
        self.table = nn.Parameter(torch.randn(channels, symbols, CELL_FEATURES) / channels**0.5)
        linear = nn.Linear((height * width + background) * CELL_FEATURES, features)
        if weight_init == "orthogonal":
            orthogonal(linear)
        self.weight = nn.Parameter(
            linear.weight.detach().t().reshape(-1, CELL_FEATURES, features).contiguous()
        )
        self.bias = linear.bias

    def forward(self, grids: torch.Tensor) -> torch.Tensor:
        if not self.background:
            return grid_linear(grids, self.table, self.weight, self.bias)
        cells = grids.flatten(1, 2)
        counts = cells.new_zeros((cells.shape[0], self.table.shape[1], cells.shape[2]), dtype=torch.float32)
        counts = counts.scatter_add(1, cells.long(), torch.ones_like(cells, dtype=torch.float32))
        cells, commonest = cells.short() + 1, counts.argmax(1, keepdim=True).short() + 1
        cells = torch.cat([cells * (cells != commonest), commonest], 1)
        table = nn.functional.pad(self.table, (0, 0, 1, 0))  # symbol 0 is now the background
        return grid_linear(cells[:, :, None], table, self.weight, self.bias)


class PlaneLinear(nn.Module):
    """Boolean planes [n, height, width, channels] -> [n, features].

    A linear layer reads the planes, and also the view from each cell that is alone in its plane, as a
    player or a ball is. So "an enemy to my left" is learned once, and not anew at every place. A view is
    sharp nearby and coarse far off. The views grow with the square of the channels, so many get fewer bins.
    """

    bin_of: torch.Tensor

    def __init__(self, shape: tuple[int, ...], features: int) -> None:
        super().__init__()
        *sides, channels = shape
        widest = math.isqrt(MOST_VIEW_ENTRIES) // channels
        starts = BIN_STARTS[: max(widest - 1, 0) // 2]
        self.bins = 2 * len(starts) + 1 if starts else 0
        offsets = np.arange(1 - max(sides), max(sides))
        bin_of = len(starts) + np.sign(offsets) * np.searchsorted(starts, abs(offsets), "right")
        self.register_buffer("bin_of", torch.as_tensor(bin_of), persistent=False)
        rows = math.prod(shape) + (self.bins * channels) ** 2
        self.table = nn.Parameter(PLANE_SCALE * torch.randn(rows, features))
        self.bias = nn.Parameter(torch.zeros(features))

    def forward(self, planes: torch.Tensor) -> torch.Tensor:
        return plane_linear(planes, self.table, self.bin_of, self.bins) + self.bias


class CategoryLinear(nn.Module):
    """Categories [n, entries] -> [n, features]: a linear layer on one-hot codes, as a sum of embeddings.

    With `digits`, an entry counts as its digits in base 256, so a million categories need 528 embeddings.
    """

    entries: torch.Tensor
    powers: torch.Tensor
    offsets: torch.Tensor

    def __init__(self, sizes: list[int], features: int, digits: bool = False) -> None:
        super().__init__()
        self.digits = digits
        if digits:
            places = [
                (entry, DIGIT_BASE**place)
                for entry, size in enumerate(sizes)
                for place in range(8)
                if place == 0 or DIGIT_BASE**place < size
            ]
            self.register_buffer("entries", torch.tensor([entry for entry, _ in places]), persistent=False)
            self.register_buffer("powers", torch.tensor([power for _, power in places]), persistent=False)
            sizes = [min(-(-sizes[entry] // power), DIGIT_BASE) for entry, power in places]
            if sum(sizes) > MOST_EMBEDDINGS:
                raise InputError(
                    f"These categories need {sum(sizes):,} embeddings, but networks take up to "
                    f"{MOST_EMBEDDINGS:,}. Give them as a Box: a map of symbols, or a vector of numbers."
                )
        self.table = nn.Parameter(torch.randn(sum(sizes), features) / math.sqrt(len(sizes)))
        self.register_buffer("offsets", torch.as_tensor(np.cumsum(sizes) - sizes), persistent=False)

    def forward(self, codes: torch.Tensor) -> torch.Tensor:
        if self.digits:
            codes = codes.index_select(1, self.entries) // self.powers % DIGIT_BASE
        return nn.functional.embedding(codes + self.offsets, self.table).sum(1)
