"""Encoders: one branch for each part of the observation, then a linear map to the features."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from offtrail.core.errors import InputError
from offtrail.core.parts import Part, picture_shape, split_axes
from offtrail.kernels.linear import linear
from offtrail.nets.convolutions import CONVOLUTIONS, Convolutions
from offtrail.nets.init import orthogonal
from offtrail.nets.inputs import EncoderModel, Inputs, has_plane
from offtrail.nets.sprites import Sprites
from offtrail.nets.symbols import CategoryLinear, GridLinear, PlaneLinear


class Encoder(nn.Module):
    """The output of `inputs` -> [n, features], ending in a linear layer.

    Vectors and categories pass through one layer of `hidden` units and a ReLU first. A user's
    module keeps its own initial weights, and gets float tensors with the channels first.
    """

    def __init__(
        self,
        inputs: Inputs,
        features: int,
        *,
        weight_init: str = "orthogonal",
        hidden: int = 256,
    ) -> None:
        super().__init__()
        branches: list[nn.Module] = []
        total = 0
        for part, model in zip(inputs.codec.parts, inputs.models, strict=True):
            if inputs.use_views and part.boolean_planes:
                branches.append(PlaneLinear(part.shape, features))
                continue
            if model == "grid":
                branches.append(GridLinear(part.shape, features, weight_init, part.sizes, part.background))
                continue
            if model == "sprites":
                branches.append(Sprites(part.shape, features))
                continue
            branch, width = _branch(part, model, hidden)
            ours = weight_init == "orthogonal" and not callable(model)
            branches.append(orthogonal(branch) if ours else branch)
            total += width
        self.branches = nn.ModuleList(branches)
        for module in self.modules():
            if isinstance(module, Convolutions):
                module.use_bfloat16 = inputs.use_bfloat16
        self._bfloat16 = inputs.use_bfloat16
        self._whole = [model in ("grid", "sprites") for model in inputs.models]
        if total:
            self.linear = nn.Linear(total, features)
            if weight_init == "orthogonal":
                orthogonal(self.linear)

    def forward(self, parts: Sequence[torch.Tensor]) -> torch.Tensor:
        terms: list[torch.Tensor] = []  # such a branch holds its own share of the last layer
        others: list[torch.Tensor] = []
        for branch, part, whole in zip(self.branches, parts, self._whole, strict=True):
            (terms if whole else others).append(branch(part))
        if others:
            joined = others[0] if len(others) == 1 else torch.cat(others, 1)
            terms.append(linear(joined, self.linear.weight, self.linear.bias, self._bfloat16))
        return sum(terms[1:], terms[0])


class _Floats(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.float().contiguous()


class _AsPicture(nn.Module):
    """A planar vector [n, size] -> [n, channels, height, width]."""

    def __init__(self, given_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.given_shape = given_shape
        self.order = [0, *(1 + axis for axes in split_axes(given_shape) for axis in axes)]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.unflatten(1, self.given_shape).permute(self.order)
        return x.reshape(x.shape[0], *picture_shape(self.given_shape))


def _branch(part: Part, model: EncoderModel, hidden: int) -> tuple[nn.Module, int]:
    """The network for one part, and the width of its output."""
    if model == "mlp" and part.kind == "categories":
        sizes = np.ravel(part.sizes).tolist()
        return nn.Sequential(CategoryLinear(sizes, hidden, part.digits), nn.ReLU()), hidden
    if model == "mlp":
        flatten = [nn.Flatten()] if len(part.shape) > 1 else []
        return nn.Sequential(*flatten, nn.Linear(math.prod(part.shape), hidden), nn.ReLU()), hidden
    shape = picture_shape(part.given_shape) if has_plane(part) else part.shape
    if callable(model):
        branch, width = _users_branch(model, shape)
    else:
        branch = CONVOLUTIONS[model].build(shape)
        width = _output_width(branch, shape)
    return nn.Sequential(_AsPicture(part.given_shape), branch) if part.planar else branch, width


def _users_branch(make: Callable[..., Any], shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    module = make(gym.spaces.Box(-np.inf, np.inf, shape, np.float32))
    if not isinstance(module, nn.Module):
        raise InputError(f"The encoder must return a torch.nn.Module, but gave {type(module).__name__}.")
    branch = nn.Sequential(_Floats(), module, nn.Flatten())
    try:
        return branch, _output_width(branch, shape)
    except (RuntimeError, IndexError, AttributeError) as error:
        raise InputError(
            f"The encoder's module must map a float tensor of shape {(2, *shape)} to one with a row for "
            f"each observation, but failed: {error}"
        ) from error


def _output_width(branch: nn.Module, shape: tuple[int, ...]) -> int:
    with torch.no_grad():
        width = branch.eval()(torch.zeros(2, *shape)).shape[1]
    branch.train()
    return width
