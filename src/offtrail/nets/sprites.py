"""The encoder for games in which a pixel matters: small patches of the whole picture."""

import math

import torch
from torch import nn

from offtrail.kernels.placed_patches import placed_patches

PATCHES_A_SIDE, PATCH_FEATURES = 14, 32


class Sprites(nn.Module):
    """One layer and a ReLU on each of 14 x 14 patches, then a linear map of them all to `features`.

    Of a stack of grey frames it reads the newest, and the others' differences from that. It takes 8-bit
    pictures as bytes.
    """

    def __init__(self, shape: tuple[int, ...], features: int) -> None:
        super().__init__()
        patch = [math.ceil(side / PATCHES_A_SIDE) for side in shape[1:]]
        places = math.prod(math.ceil(side / size) for side, size in zip(shape[1:], patch, strict=True))
        self._stacked = shape[0] % 3 != 0
        self.filters = nn.Parameter(nn.init.orthogonal_(torch.empty(PATCH_FEATURES, shape[0], *patch), 2.0))
        self.bias = nn.Parameter(torch.zeros(PATCH_FEATURES))
        size = places * PATCH_FEATURES
        self.weight = nn.Parameter(torch.randn(places, PATCH_FEATURES, features) / math.sqrt(size))

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        earlier, newest = self.filters[:, :-1], self.filters[:, -1:]
        filters = torch.cat([earlier, newest - self._stacked * earlier.sum(1, keepdim=True)], 1)
        return placed_patches(pictures, filters, self.bias, self.weight)
