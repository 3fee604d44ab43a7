"""The named convolutional networks. Each maps [n, channels, height, width] to a flat vector."""

from collections.abc import Callable

import torch
from torch import nn

from offtrail.nets.patches import convolve

SMALL_PLANE = 144


def _stack(
    channels: int, layers: list[tuple[int, int, int, int]], activation: Callable[..., nn.Module]
) -> nn.Module:
    """Layers given as (channels, kernel, stride, padding)."""
    modules: list[nn.Module] = []
    for out, kernel, stride, padding in layers:
        modules += [nn.Conv2d(channels, out, kernel, stride, padding), activation(inplace=True)]
        channels = out
    return _Stack(*modules, _Flatten())


class _Stack(nn.Sequential):
    """Convolutions and activations in turn, then flattening.

    On the CPU, PyTorch's convolution generates code for each new batch size, and its set-up outweighs
    the arithmetic of a small plane. Those go through matrix products of patches.
    """

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        count, channels, height, width = x.shape
        if x.is_cuda or height * width > SMALL_PLANE:
            return super().forward(x)
        x = x.permute(0, 2, 3, 1).reshape(-1, channels)
        *layers, _ = self
        for convolution, activation in zip(layers[::2], layers[1::2], strict=True):
            x, height, width = convolve(convolution, x, height, width)  # type: ignore[arg-type]
            x = activation(x)
        return x.view(count, height * width * x.shape[1])


class _Flatten(nn.Module):
    """Flattens in channels-last order, which needs no copy."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        first, second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        self.block = nn.Sequential(nn.ReLU(), first, nn.ReLU(inplace=True), second)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.block(x)


def _resnet(channels: int) -> nn.Module:
    """The deep network of IMPALA (Espeholt et al. 2018)."""
    modules: list[nn.Module] = []
    for out in (16, 32, 32):
        modules += [
            nn.Conv2d(channels, out, 3, padding=1),
            nn.MaxPool2d(3, 2, 1),
            _Residual(out),
            _Residual(out),
        ]
        channels = out
    return nn.Sequential(*modules, nn.ReLU(), _Flatten())


# name: (the smallest side that it takes, a function from the number of channels to the network)
CONVOLUTIONS: dict[str, tuple[int, Callable[[int], nn.Module]]] = {
    "mnih": (36, lambda c: _stack(c, [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)], nn.ReLU)),
    "espeholt": (1, lambda c: _stack(c, [(32, 3, 2, 1)] * 4, nn.ELU)),
    "resnet": (1, _resnet),
    "minigrid": (4, lambda c: _stack(c, [(16, 2, 1, 0), (32, 2, 1, 0), (64, 2, 1, 0)], nn.ReLU)),
}
