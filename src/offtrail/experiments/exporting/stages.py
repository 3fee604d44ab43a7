"""Following PotER's goals inside an exported policy."""

import numpy as np
import torch
from torch import nn

from offtrail.cells.base import Cells
from offtrail.core.errors import InputError
from offtrail.experiments.guidance import StageKeeper
from offtrail.kernels.hashing_torch import hash_words
from offtrail.poter.cells import CoordinateCells

Tensor = torch.Tensor


class StageGraph(nn.Module):
    """Counts the goals reached. Its state is that count, and whether the episode has begun."""

    STATE_SIZE = 2

    def __init__(self, keeper: StageKeeper) -> None:
        super().__init__()
        codec, cells, goals = keeper.codec, keeper.cells, keeper.goals
        self._codec, self._cells, self._count = codec, cells, len(goals)
        self._goals = np.append(goals, 0).astype(np.int64)
        whole = type(cells) is Cells and all(part.kind in ("categories", "grid") for part in codec.parts)
        if len(goals) and not (whole or isinstance(cells, CoordinateCells)):
            raise InputError(
                f"This policy follows PotER's goals by {cells.name!r} cells, which a file cannot compute. "
                "Only cells that are coordinates, or observations of categories or grids, can be exported. "
                "Use offtrail.load instead."
            )

    def forward(self, parts: list[Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
        """The stage [n, 1] as the agent reads it, and the next state."""
        stage = state[:, 0].long()
        if self._count:
            reached = hash_words(self._words(parts)) == torch.tensor(self._goals)[stage]
            stage = stage + (reached & (state[:, 1] > 0) & (stage < self._count)).long()
        return stage.int()[:, None], torch.stack([stage.float(), torch.ones_like(state[:, 1])], 1)

    def _words(self, parts: list[Tensor]) -> Tensor:
        """The 64-bit words that `hash_rows` would make of the cell's bytes."""
        if isinstance(cells := self._cells, CoordinateCells):
            vectors = [
                x.double() for x, part in zip(parts, self._codec.parts, strict=True) if part.kind == "vector"
            ]
            low, high = torch.tensor(cells.bounds.T.copy())
            bins = (torch.cat(vectors, 1)[:, cells.coordinates] - low) / (high - low) * cells.bins
            return nn.functional.pad(bins.clamp(0, cells.bins - 1).long(), (0, 1))
        data = torch.cat([_bytes(part.reshape(part.shape[0], -1)) for part in parts], 1)
        tail = data.shape[1] % 8
        order = [*range(data.shape[1] - tail), *range(data.shape[1] - 1, data.shape[1] - tail - 1, -1)]
        data = nn.functional.pad(data[:, order], (0, 8 - tail)).unflatten(1, (-1, 8))
        return sum((data[..., i] * 256**i for i in range(1, 8)), data[..., 0])


def _bytes(numbers: Tensor) -> Tensor:
    """The little-endian bytes of whole numbers [n, k] that are not negative, as int64."""
    places = 256 ** torch.arange(numbers.element_size())
    return (numbers.long()[..., None] // places % 256).flatten(1)
