"""The named networks for planes. Each maps [n, channels, height, width] to a flat vector."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import nn

from offtrail.kernels.dispatch import has_bfloat16, runs_compiled
from offtrail.kernels.patch_embedding import embed_patches
from offtrail.kernels.small_convolution import convolve

SMALL_PLANE = 144  # up to this many cells, PyTorch's convolution spends more on set-up than on arithmetic
LARGEST_SIDE = 64  # `patches` shrinks a picture to this
PATCHES_A_SIDE = 8
PATCH_FEATURES = 16

Shape = tuple[int, ...]


class Convolutions(nn.Sequential):
    """Layers on planes, then flattening in channels-last order, which needs no copy.

    Attributes:
        use_bfloat16: Whether large planes are computed in 16 bits on hardware that has them. The weights
            and the output stay float32.
    """

    use_bfloat16 = False

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.shape[2] * x.shape[3] <= SMALL_PLANE and runs_compiled(x) and self._only_convolves():
            return self._small_forward(x)
        halved = self.use_bfloat16 and has_bfloat16(x.device) and not torch.compiler.is_compiling()
        with torch.autocast(x.device.type, torch.bfloat16) if halved else nullcontext():
            features = super().forward(x).permute(0, 2, 3, 1).flatten(1)
        return features.float() if halved else features

    def _only_convolves(self) -> bool:
        return all(isinstance(layer, nn.Conv2d | nn.ReLU | nn.ELU) for layer in self)

    def _small_forward(self, x: torch.Tensor) -> torch.Tensor:
        count, channels, height, width = x.shape
        x = x.permute(0, 2, 3, 1).reshape(-1, channels)
        for layer in self:
            if isinstance(layer, nn.Conv2d):
                x, height, width = convolve(layer, x, height, width)
            else:
                x = layer(x)
        return x.view(count, height * width * x.shape[1])


class Patches(nn.Module):
    """A picture shrunk to at most 64 pixels a side and cut into 8 x 8 patches, each mapped to 16 features.

    It takes 8-bit pictures as bytes.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shrink = min(math.ceil(max(shape[1:]) / LARGEST_SIDE), *shape[1:])
        patch: Any = [math.ceil(side // self.shrink / PATCHES_A_SIDE) for side in shape[1:]]
        self.layer = nn.Conv2d(shape[0], PATCH_FEATURES, patch, patch)

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        return embed_patches(pictures, self.shrink, self.layer.weight, self.layer.bias)  # type: ignore[arg-type]


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        first, second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        self.block = nn.Sequential(nn.ReLU(), first, nn.ReLU(inplace=True), second)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.block(x)


def _stack(shape: Shape, layers: list[tuple[int, int, int, int]], activation: type[nn.Module]) -> nn.Module:
    """Layers given as (channels, kernel, stride, padding), each followed by the activation."""
    channels, modules = shape[0], []
    for out, kernel, stride, padding in layers:
        modules += [nn.Conv2d(channels, out, kernel, stride, padding), activation(inplace=True)]
        channels = out
    return Convolutions(*modules).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _resnet(shape: Shape) -> nn.Module:
    """The deep network of IMPALA (Espeholt et al. 2018)."""
    channels, modules = shape[0], []
    for out in (16, 32, 32):
        modules += [nn.Conv2d(channels, out, 3, padding=1), nn.MaxPool2d(3, 2, 1)]
        modules += [_Residual(out), _Residual(out)]
        channels = out
    return Convolutions(*modules, nn.ReLU()).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class Network(NamedTuple):
    """A named network: the smallest picture that it takes, and what builds it for a shape."""

    smallest_side: int
    build: Callable[[Shape], nn.Module]


CONVOLUTIONS = {
    "patches": Network(1, Patches),
    "mnih": Network(36, lambda shape: _stack(shape, [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)], nn.ReLU)),
    "espeholt": Network(1, lambda shape: _stack(shape, [(32, 3, 2, 1)] * 4, nn.ELU)),
    "resnet": Network(1, _resnet),
    "minigrid": Network(4, lambda shape: _stack(shape, [(n, 2, 1, 0) for n in (16, 32, 64)], nn.ReLU)),
}
